#include "snugbatch/detail/cached_offsets.hpp"

#include <cstring>
#include <system_error>

#include "common/errors.hpp"

namespace snugbatch::detail {
namespace {

std::string key_of(const std::string& identity, i64 values) {
  return text("offsets up to ", values, " of ", identity);
}

}  // namespace

std::optional<CheckedOffsets> recall_offsets(const ScanCache* cache, const std::string& identity,
                                             i64 values) {
  if (cache == nullptr || identity.empty()) return std::nullopt;
  const auto checksum = cache->find("the checksum of " + key_of(identity, values));
  if (!checksum || checksum->size() != sizeof(Checksum)) return std::nullopt;
  const std::optional<Buffer> buffer = cache->map(key_of(identity, values));
  if (!buffer) return std::nullopt;
  CheckedOffsets offsets{*buffer, {}};
  std::memcpy(&offsets.checksum, checksum->data(), sizeof(Checksum));
  return offsets;
}

CheckedOffsets recall_or_make_offsets(const ScanCache* cache, const std::string& identity, i64 values,
                                      const std::function<CheckedOffsets()>& make) {
  if (const auto known = recall_offsets(cache, identity, values)) return *known;
  CheckedOffsets made = make();
  if (cache == nullptr || identity.empty() || made.buffer.bytes / sizeof(i64) < kFewestCachedOffsets)
    return made;
  try {
    cache->store_to_map(key_of(identity, values),
                        {static_cast<const std::byte*>(made.buffer.data), made.buffer.bytes});
    cache->store("the checksum of " + key_of(identity, values), std::as_bytes(std::span(&made.checksum, 1)));
  } catch (const std::system_error&) {
    return made;  // A cache that release 0.1 filled has no offsets, and may be read-only by now.
  }
  return made;
}

}  // namespace snugbatch::detail

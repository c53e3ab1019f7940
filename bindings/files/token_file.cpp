#include "files/token_file.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

#include "files/formats.hpp"
#include "files/mapped_file.hpp"
#include "snugbatch/detail/cached_offsets.hpp"

namespace snugbatch::detail {
namespace {

namespace fs = std::filesystem;
using Offsets = std::vector<std::int64_t>;

// 0, and then the position after each `end_id`. For example, 5 9 7 7 9 3 with end_id 9 gives {0, 2, 5}.
template <class T>
Offsets offsets_after(const RawArray& tokens, std::int64_t end_id) {
  Offsets offsets{0};
  if (!std::in_range<T>(end_id)) return offsets;
  const T* first = static_cast<const T*>(tokens.memory.data);
  const T* last = first + tokens.shape.front();
  const auto end = static_cast<T>(end_id);
  for (const T* at = std::find(first, last, end); at != last; at = std::find(at + 1, last, end))
    offsets.push_back(at + 1 - first);
  return offsets;
}

Offsets scan_for_ends(const RawArray& tokens, std::int64_t end_id) {
  const std::size_t width = size_of(tokens.dtype);  // Ids are not negative, so signedness does not matter.
  if (width == 1) return offsets_after<std::uint8_t>(tokens, end_id);
  if (width == 2) return offsets_after<std::uint16_t>(tokens, end_id);
  if (width == 4) return offsets_after<std::uint32_t>(tokens, end_id);
  return offsets_after<std::uint64_t>(tokens, end_id);
}

std::string name_ends(const RawArray& tokens, std::int64_t end_id) {
  return "offsets after the id " + std::to_string(end_id) + " among " + std::string(name_of(tokens.dtype)) +
         " in " + tokens.identity;
}

// Few ends can still take a long scan. Many are cached later, when they have been checked.
Offsets find_ends(const RawArray& tokens, std::int64_t end_id, const ScanCache* cache) {
  if (cache == nullptr) return scan_for_ends(tokens, end_id);
  const std::string key = name_ends(tokens, end_id);
  if (const auto found = cache->find(key); found && found->size() >= sizeof(std::int64_t)) {
    Offsets offsets(found->size() / sizeof(std::int64_t));
    std::memcpy(offsets.data(), found->data(), offsets.size() * sizeof(std::int64_t));
    return offsets;
  }
  Offsets offsets = scan_for_ends(tokens, end_id);
  if (offsets.size() < kFewestCachedOffsets) cache->store(key, std::as_bytes(std::span(offsets)));
  return offsets;
}

// One example, as far as the limit on an example's length allows.
Offsets starts_of_stream(std::int64_t count) {
  constexpr std::int64_t kPart = std::int64_t{1} << 30;
  Offsets starts{0};
  while (count - starts.back() >= 2 * kPart) starts.push_back(starts.back() + kPart);
  return starts;
}

RawArray read_tokens(const MappedFile& file, std::optional<DType> dtype) {
  if (is_npy(file)) return read_npy(file);
  if (std::optional<RawArray> tokens = read_llm_c(file)) return *std::move(tokens);
  refuse_other_formats(file);
  if (!dtype) refuse_path(file.path, "does not say what type its tokens have; set dtype");
  return bare_values(file, *dtype);
}

}  // namespace

RawColumn read_token_file(const fs::path& path, std::optional<std::int64_t> end_id,
                          std::optional<DType> dtype, const ScanCache* cache) {
  RawArray tokens = read_tokens(map_file(path), dtype);
  const std::string_view type = name_of(tokens.dtype);
  if (tokens.shape.size() != 1) refuse_path(path, "must have 1 dimension, not ", tokens.shape.size());
  if (dtype && *dtype != tokens.dtype) refuse_path(path, "holds ", type, ", but dtype is ", name_of(*dtype));
  if (!is_integer(tokens.dtype)) refuse_path(path, "is read as ", type, ", but token ids must be integers");

  const std::int64_t count = tokens.shape.front();
  const std::string identity = end_id ? name_ends(tokens, *end_id) : "one stream in " + tokens.identity;
  return token_column(path, tokens, cache, identity, [&] {
    Offsets offsets = end_id ? find_ends(tokens, *end_id, cache) : starts_of_stream(count);
    if (end_id && offsets.size() == 1 && count > 0) {
      refuse_path(path, "never has the end_of_text_id ", *end_id, " among its ", count, " ", type,
                  " tokens; is the id or the dtype wrong? Without the id, the file is one example");
    }
    if (offsets.back() < count) offsets.push_back(count);
    return offsets;
  });
}

}  // namespace snugbatch::detail

// Checked offsets in a corpus's cache. They are the one part of a mapped corpus that a process would
// otherwise have to copy, since they decide where it reads, and the corpus's own file may change after the
// check.
#pragma once

#include <functional>
#include <optional>
#include <string>

#include "snugbatch/detail/corpus_data.hpp"

namespace snugbatch::detail {

/// Fewer take less to copy than to look up.
inline constexpr std::size_t kFewestCachedOffsets = 4096;

struct CheckedOffsets {
  Buffer buffer;
  Checksum checksum;
};

/// `identity` changes if the offsets do, and they end at `values`. Without an identity, nothing is cached.
std::optional<CheckedOffsets> recall_offsets(const ScanCache* cache, const std::string& identity,
                                             std::int64_t values);

/// Calls `make`, unless the cache has them. With an identity, they must be on the host.
CheckedOffsets recall_or_make_offsets(const ScanCache* cache, const std::string& identity,
                                      std::int64_t values, const std::function<CheckedOffsets()>& make);

}  // namespace snugbatch::detail

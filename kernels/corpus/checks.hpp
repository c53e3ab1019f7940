// What can be said of a column on the host, from its name, type and shape.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "common/values.hpp"
#include "snugbatch/detail/corpus_data.hpp"

namespace snugbatch::detail {

inline constexpr std::string_view kIds = "input_ids";

inline bool names_token_ids(std::string_view name) { return name.ends_with(kIds); }

inline std::size_t bytes_of(i64 count, DType dtype) {
  return static_cast<std::size_t>(count) * size_of(dtype);
}

inline Values values_of(const RawArray& array) { return {array.memory.data, array.dtype}; }

// Indexed as the whole column is, but valid only for the shard's own values.
inline Values values_of(const ColumnData& column, std::size_t shard = 0) {
  const Shard& part = column.shards[shard];
  const auto address = reinterpret_cast<std::uintptr_t>(part.values.data);
  // NOLINTNEXTLINE(performance-no-int-to-ptr): as a pointer, the difference would leave its array.
  return {reinterpret_cast<const void*>(address - bytes_of(part.first, part.dtype)), part.dtype};
}

inline u32 shard_of(const CorpusData& corpus, u32 example) {
  return last_starting_by(corpus.shard_starts.data(), static_cast<u32>(corpus.shard_starts.size()), example);
}

inline const i64* offsets_of(const ColumnData& column) {
  return static_cast<const i64*>(column.offsets.data);
}

// "column 'x'", and its file if it has one.
std::string describe(const RawColumn& column);

// The size of `array`, which must be a vector of integers.
i64 integer_vector_size(const RawArray& array, std::string_view what);

// The number of examples, which all columns must agree on.
i64 check_shapes(const std::vector<RawColumn>& columns);

DType narrowest_type(const ColumnData& column);

}  // namespace snugbatch::detail

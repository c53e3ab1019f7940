// What can be said of a column on the host, from its name, type and shape.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "common/values.hpp"
#include "corpus/schema.hpp"

namespace snugbatch::detail {

inline Values values_of(const RawArray& array) { return {array.memory.data, array.dtype}; }

// Takes indices into the whole column, but only those of the shard's own values are valid.
inline Values values_of(const ColumnData& column, std::size_t shard = 0) {
  const Shard& part = column.shards[shard];
  const auto address = reinterpret_cast<std::uintptr_t>(part.values.data);
  // NOLINTNEXTLINE(performance-no-int-to-ptr): as a pointer, the difference would leave its array.
  return {reinterpret_cast<const void*>(address - bytes_of(part.first, part.dtype)), part.dtype};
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

// The corpus with one narrow shard in each column, which has no memory yet.
CorpusData outline_of_copy(CorpusData corpus);

}  // namespace snugbatch::detail

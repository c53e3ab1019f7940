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

inline Values values_of(const RawArray& array) { return {array.memory.data, array.dtype}; }
inline Values values_of(const ColumnData& column) { return {column.values.data, column.dtype}; }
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

#include "corpus/checks.hpp"

#include <algorithm>
#include <limits>
#include <set>

#include "common/errors.hpp"
#include "common/limits.hpp"

namespace snugbatch::detail {
namespace {

i64 count_examples(const RawColumn& column) {
  const std::string what = describe(column);
  const std::vector<i64>& shape = column.values.shape;
  if (is_named_as_ids(column) && !is_integer(column.values.dtype))
    refuse(what, " holds ", name_of(column.values.dtype), ", but token ids must be integers");
  if (is_sequence(column) && !column.bounds &&
      (is_named_as_ids(column) ? shape.size() != 2 : shape.size() < 2)) {
    refuse(what, " must be ragged, but has no offsets",
           column.file.empty() ? "; give it a list for each example"
                               : text(": there is no ", column.name, ".offsets.npy beside it"));
  }
  if (!column.bounds) {
    if (shape.empty()) refuse(what, " is a single number, but needs an entry for each example");
    return shape.front();
  }
  if (shape.empty() || (shape.size() > 1 && is_named_as_ids(column))) {
    refuse("the values of ragged ", what, " must have 1 dimension, not ", shape.size(),
           shape.empty() ? "" : "; for vectors of codes, declare its role to be sequence");
  }
  const i64 frame = ColumnData{.trailing_shape = {shape.begin() + 1, shape.end()}}.entry_size();
  require_within("the number of values in a frame of " + what, frame, 1, kMaxFrameValues);
  if (column.bounds_are_lengths) return integer_vector_size(*column.bounds, "the lengths of " + what);
  const i64 offsets = integer_vector_size(*column.bounds, "the offsets of " + what);
  if (offsets == 0) refuse(what, " has 0 offsets, but needs one more than it has examples, starting with 0");
  return offsets - 1;
}

template <class T>
bool holds(const ColumnData& column) {
  return column.least >= std::numeric_limits<T>::min() && column.greatest <= std::numeric_limits<T>::max();
}

}  // namespace

std::string describe(const RawColumn& column) {
  return text("column '", column.name, "'", column.file.empty() ? "" : text(" (", column.file, ")"));
}

i64 integer_vector_size(const RawArray& array, std::string_view what) {
  if (!is_integer(array.dtype)) refuse(what, " must be integers, not ", name_of(array.dtype));
  if (array.shape.size() != 1) refuse(what, " must have 1 dimension, not ", array.shape.size());
  return array.shape.front();
}

i64 check_shapes(const std::vector<RawColumn>& columns) {
  if (columns.empty()) refuse("a corpus needs at least one column");
  const i64 examples = count_examples(columns.front());
  if (examples > kMaxExamples) refuse("a corpus holds at most ", kMaxExamples, " examples, not ", examples);
  std::set<std::string_view> names;
  for (const RawColumn& column : columns) {
    if (column.name.empty()) refuse("a column's name must not be empty");
    if (!names.insert(column.name).second) refuse("two columns are named '", column.name, "'");
    if (const i64 own = &column == columns.data() ? examples : count_examples(column); own != examples) {
      const bool may_be_ragged = !column.bounds && !column.file.empty() && own > examples;
      refuse(describe(column), " has ", own, " examples but ", describe(columns.front()), " has ", examples,
             may_be_ragged ? text("; if it is ragged, ", column.name, ".offsets.npy is missing") : "");
    }
  }
  return examples;
}

void declare(std::vector<RawColumn>& columns, const Roles& roles) {
  for (const auto& [name, role] : roles) {
    const auto column = std::ranges::find(columns, name, &RawColumn::name);
    if (column == columns.end())
      refuse("roles names the column '", name, "', but the corpus has ", list_names(columns));
    column->declared = role;
  }
}

DType narrowest_type(const ColumnData& column) {
  if (!is_integer(column.dtype())) return column.dtype();
  if (holds<std::uint8_t>(column)) return DType::uint8;
  if (holds<std::int8_t>(column)) return DType::int8;
  if (holds<std::uint16_t>(column)) return DType::uint16;
  if (holds<std::int16_t>(column)) return DType::int16;
  if (holds<i32>(column)) return DType::int32;
  return holds<u32>(column) ? DType::uint32 : DType::int64;
}

}  // namespace snugbatch::detail

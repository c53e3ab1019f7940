// A *layout* decides how pieces lie in a batch's rows. It is one class in this folder, with
//
//   kSharesRows       whether a row of a batch holds several examples
//   kOrdered          whether an epoch is an order of the pieces, so that a plan can list whole examples
//   check             refuses the options that it cannot follow
//   prepare           works out what all epochs share, from the histogram
//   arrange           draws one epoch: its arrangement, the rows and lengths in its table, and any new pieces
//   measure_lengths   fills in the lengths of a table whose rows are given
//   shape             completes a matrix that the table has located
//   keys_per_query    how many keys a query is charged for, with `quadratic_length`
//   largest_batch     bounds the batches of every epoch
//   allow_repeats     widens those bounds for a mix, whose epochs may hold any piece any number of times
//
// The class is passed to kernels by value.
#pragma once

#include <numeric>
#include <variant>

#include "layouts/concatenated.hpp"
#include "layouts/packed.hpp"
#include "layouts/padded.hpp"
#include "plan/batch_table.hpp"

namespace snugbatch::detail {

using AnyLayout = std::variant<PaddedLayout, FlatLayout, PackedLayout, ConcatenatedLayout>;

inline AnyLayout make_layout(Layout layout) {
  if (layout == Layout::flat) return FlatLayout{};
  if (layout == Layout::concatenated) return ConcatenatedLayout{};
  return layout == Layout::packed ? AnyLayout(PackedLayout{}) : PaddedLayout{};
}

inline bool shares_rows(Layout layout) {
  return std::visit([](const auto& own) { return own.kSharesRows; }, make_layout(layout));
}

inline void check_layout(const PlanOptions& options, u32 sequences) {
  std::visit([&](const auto& layout) { layout.check(options, sequences); }, make_layout(options.layout));
  if (options.overlong == Overlong::split)
    require_one_sequence("overlong = split", sequences,
                         "their parts would not pair up; use truncate or drop");
}

// Checks the options as far as no corpus is needed, and fills in those that follow from the layout.
inline PlanOptions resolve_options(PlanOptions options) {
  const bool pads = !shares_rows(options.layout);
  options.group_by_length = options.group_by_length.value_or(pads);
  if (!options.max_tokens_by_sequence.empty()) options.max_tokens = sum_budgets(options);
  check_options(options);
  for (auto& [name, multiple] : options.pad_to_multiple_of_by_sequence) {
    require_within(text("pad_to_multiple_of['", name, "']"), multiple, 1,
                   kMaxCells / context_multiple(options));
    multiple = std::lcm<i64>(multiple, context_multiple(options));
  }
  options.pad_to_multiple_of = std::lcm<i64>(options.pad_to_multiple_of, context_multiple(options));
  require_within("the least common multiple of pad_to_multiple_of and twice context_size",
                 options.pad_to_multiple_of, 1, kMaxCells);
  check_layout(options, /*sequences=*/1);
  options.pad_to_bucket |= pads && options.fixed_shapes;
  return options;
}

// A table on the host, with the layout that gives its batches their shapes.
class HostTable : public BatchTable {
 public:
  HostTable(const PlanSetup& setup, const AnyLayout& layout, const Table& table)
      : BatchTable(setup, table, setup.buckets.data()), layout_(&layout) {}

  [[nodiscard]] Matrix matrix_of(u32 batch, u32 sequence) const {
    return std::visit([&](const auto& layout) { return matrix(layout, batch, sequence); }, *layout_);
  }

  [[nodiscard]] u64 cost_of(u32 batch) const {
    return std::visit([&](const auto& layout) { return cost(layout, batch); }, *layout_);
  }

 private:
  const AnyLayout* layout_;
};

}  // namespace snugbatch::detail

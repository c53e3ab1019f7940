#pragma once

#include <array>
#include <span>
#include <vector>

#include "pieces/piece.hpp"
#include "plan/budget.hpp"
#include "plan/histogram.hpp"

namespace snugbatch::detail {

// A range of sizes that no batch reaches beyond. If the options name none, there is one. Empty ones are left
// out.
struct Bucket {
  u32 start = 0;  // Its first slot in an epoch's order.
  u32 kept = 0;   // Slots: `count`, less what `drop_last` takes.
  u32 first_piece = 0;
  u32 count = 0;
  u32 number = 0;  // Among the loader's buckets.
  u32 first_class = 0;
  u32 classes = 0;
  u32 given_width = 0;  // From `buckets`, or 0.
  u32 rows = kNone;     // The most in a batch.
  u32 least_size = 0;
  u64 largest_sizes = 0;  // The sum of the largest sizes, as many as a batch has rows.
  std::array<u32, kMaxSequences> longest{};
  u32 widths[kMaxSequences] = {};  // The widest that a row can be.

  [[nodiscard]] std::span<const SizeClass> classes_in(const Histogram& histogram) const {
    return std::span(histogram).subspan(first_class, classes);
  }

  // Of the widest row, over all sequences.
  [[nodiscard]] u64 row_cost(const Budget& budget) const;

  // How many such rows the budget has room for.
  [[nodiscard]] u64 rows_within(const Budget& budget) const;
};

// Sets what follows from the histogram alone. No size is above the last of `options.buckets`.
// `widths`, unless empty, are those that `num_buckets` has chosen already.
std::vector<Bucket> make_buckets(const Histogram& histogram, const PlanOptions& options,
                                 std::vector<i64> widths);

// Sets `widths`, from `longest`.
void set_widths(Bucket& bucket, const Sequences& sequences, const Budget& budget, const PlanOptions& options);

}  // namespace snugbatch::detail

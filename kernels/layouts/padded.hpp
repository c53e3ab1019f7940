// One example a row:
//
//     a a a .
//     b b b b
#pragma once

#include "layouts/ordered.hpp"

namespace snugbatch::detail {

class PaddedLayout : public OrderedLayout {
 public:
  static constexpr bool kSharesRows = false;

  static void check(const PlanOptions& options, u32 /*sequences*/) { check_no_packing_options(options); }

  template <class Exec>
  void prepare(Exec& exec, PlanSetup& setup, const Histogram& histogram, const Sequences& /*sequences*/) {
    const Budget& budget = setup.budget;
    fixed_ = setup.options.fixed_shapes;
    to_bucket_ = setup.options.pad_to_bucket;
    require_each_piece_fits(exec, setup);
    bool greedy = false;
    for (const Bucket& bucket : setup.buckets) {
      if (budget.cells == 0) break;
      if (to_bucket_ && bucket.rows_within(budget) == 0) {
        const u32 size = std::ranges::max(bucket.longest);
        refuse(describe_too_long(exec, setup, {}, size, size), " and is padded to its bucket's width of ",
               std::ranges::max(bucket.widths), ", but ", describe_budget(setup.options));
      }
      greedy |= !to_bucket_ && (bucket.rows == kNone || bucket.rows_within(budget) < bucket.rows);
    }
    BatchSizes sizes;
    if (greedy) {
      sizes = make_tiles(setup.buckets, histogram, budget, setup.options, budget.scaled_cells(),
                         [&](u32 size) { return budget.row_cost(budget.width(size)); });
    } else {
      for (Bucket& bucket : setup.buckets) add_rectangles(sizes, bucket, bucket.count, budget, setup.options);
    }
    prepare_order(exec, setup, histogram, sizes);
  }

  template <class Exec>
  void arrange(Exec& exec, const PlanSetup& setup, u64 key, EpochPlan& plan, const Table& table) const {
    order_and_cut(exec, setup, key, plan, table, /*gather=*/false);
  }

  SNUG_HD void shape(Matrix& matrix, const Budget& budget, const Bucket& bucket, u32 rows) const {
    matrix.segments = 0;
    matrix.width =
        to_bucket_ ? bucket.widths[matrix.sequence] : budget.width(matrix.longest_segment, matrix.sequence);
    matrix.longest_segment = matrix.width;
    matrix.example_rows = fixed_ ? bucket.rows : greater(rows, 1U);
    matrix.cells = matrix.example_rows * matrix.width;
  }

  SNUG_HD static u32 keys_per_query(const Matrix& matrix) { return matrix.width; }

  static void allow_repeats(const PlanSetup& setup, u32 /*shortest*/, u32 /*sources*/) {
    for (const Bucket& bucket : setup.buckets) {
      const u64 width = std::accumulate(std::begin(bucket.widths), std::end(bucket.widths), u64{0});
      if (setup.budget.cells == 0) check_cell_limit(bucket, bucket.rows, u128{bucket.rows} * width);
    }
  }

  static BatchBound largest_batch(const PlanSetup& setup) {
    return bound_batches(setup, setup.options.max_tokens.value_or(kMaxCells));
  }

 private:
  bool fixed_ = false;
  bool to_bucket_ = false;
};

}  // namespace snugbatch::detail

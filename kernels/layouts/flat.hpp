// One row, with the examples end to end, and a tail only where the width is rounded up:
//
//     a a a b b b b .
#pragma once

#include "layouts/ordered.hpp"

namespace snugbatch::detail {

// Completes a matrix whose rows are shared. With fixed shapes, `examples` and `bounds` are the most that any
// batch has, and otherwise 0.
SNUG_HD void shape_lists(Matrix& matrix, u32 examples, u32 bounds) {
  const u32 tail = matrix.cells - matrix.covered;
  matrix.example_rows = examples > 0 ? examples : greater(matrix.examples, 1U);
  matrix.bounds = examples > 0 ? bounds : matrix.segments + (tail > 0 ? 2 : 1);
  matrix.longest_segment = examples > 0 ? matrix.width : greater(matrix.longest_segment, tail);
}

class FlatLayout : public OrderedLayout {
 public:
  static constexpr bool kSharesRows = true;

  static void check(const PlanOptions& options, u32 sequences) {
    check_no_packing_options(options);
    if (options.pad_to_bucket) refuse("pad_to_bucket contradicts the flat layout, which has no padding");
    if (options.fixed_shapes && !options.max_tokens)
      refuse("fixed_shapes with the flat layout needs max_tokens, for the width");
    if (options.fixed_shapes)
      require_one_sequence("fixed_shapes with the flat layout", sequences,
                           "its one shape has one width; use the padded layout");
    i64 narrowest = sequences * options.pad_to_multiple_of;
    for (const auto& [name, multiple] : options.pad_to_multiple_of_by_sequence)
      narrowest += multiple - options.pad_to_multiple_of;
    if (options.max_tokens.value_or(narrowest) < narrowest) {
      refuse("max_tokens is ", *options.max_tokens, " but the narrowest flat batch has ", narrowest,
             " cells, with pad_to_multiple_of ", options.pad_to_multiple_of);
    }
  }

  template <class Exec>
  void prepare(Exec& exec, PlanSetup& setup, const Histogram& histogram, const Sequences& /*sequences*/) {
    Budget& budget = setup.budget;
    if (setup.options.fixed_shapes) fixed_width_ = budget.cells - (budget.cells % budget.width_multiple);
    budget = budget.for_sums(setup.sequences);
    require_each_piece_fits(exec, setup);
    BatchSizes sizes = size_batches(setup, histogram);
    if (setup.options.short_segments) shorten_segments(setup, histogram, sizes);
    for (const Bucket& bucket : setup.buckets) {
      if (budget.cells > 0)
        most_examples_ = std::max(most_examples_, most_examples(bucket, histogram, budget));
    }
    prepare_order(exec, setup, histogram, sizes);
  }

  template <class Exec>
  void arrange(Exec& exec, const PlanSetup& setup, u64 key, EpochPlan& plan, const Table& table) const {
    const SlotLengths by_slot = order_and_cut(exec, setup, key, plan, table, /*gather=*/true);
    const i64 stride = by_slot.rule.lengths.stride;
    // One scan serves all sequences, since only differences of its sums are used.
    exec.for_each(setup.sequences, WriteValue{by_slot.lengths.data() + setup.rows, 0, stride});
    exec.scan(by_slot.lengths);
    plan.arrangement.segment_pieces = plan.arrangement.order;
    plan.arrangement.segment_starts = plan.storage.keep(by_slot.lengths);
    plan.arrangement.segment_stride = stride;
    plan.segments = setup.rows;
  }

  SNUG_HD void shape(Matrix& matrix, const Budget& budget, const Bucket& /*bucket*/, u32 /*rows*/) const {
    matrix.covered = matrix.tokens;
    matrix.cells = matrix.width =
        fixed_width_ > 0 ? fixed_width_ : budget.width(matrix.tokens, matrix.sequence);
    shape_lists(matrix, fixed_width_ > 0 ? most_examples_ : 0, most_examples_ + 2);
    if (tail_step_ == 0) return;
    matrix.tail_step = matrix.longest_segment = tail_step_;
    matrix.bounds = most_examples_ + divide_up(fixed_width_, tail_step_) + 1;
  }

  // The table has no sum of squared lengths, so every token is charged as if it were in the longest example.
  SNUG_HD static u32 keys_per_query(const Matrix& matrix) { return matrix.longest_segment; }

  void allow_repeats(const PlanSetup& setup, u32 shortest, u32 /*sources*/) {
    const Budget& budget = setup.budget;
    for (const Bucket& bucket : setup.buckets) {
      const u128 cells = u128{bucket.largest_sizes + budget.width_multiple} * setup.sequences;
      if (budget.cells == 0) check_cell_limit(bucket, bucket.rows, cells);
      most_examples_ = std::max(most_examples_, std::min(bucket.rows, budget.cells / std::max(shortest, 1U)));
    }
  }

  [[nodiscard]] BatchBound largest_batch(const PlanSetup& setup) const {
    const BatchBound most = bound_batches(setup, kMaxExamples);
    const i64 pieces = most_examples_ > 0 ? most_examples_ : most.pieces;
    return {pieces, pieces, most.tokens, most.by_sequence};
  }

 private:
  static BatchSizes size_batches(PlanSetup& setup, const Histogram& histogram) {
    const Budget& budget = setup.budget;
    const auto may_overflow = [&](const Bucket& bucket) {
      u64 cost = 0;
      for (u32 i = 0; i < setup.sequences; ++i) {
        const u64 own = budget.summed_cost(bucket.longest[i], setup.sequences);
        if (budget.by_sequence && own * bucket.rows > budget.own_cells[i]) return true;
        cost += own;
      }
      return bucket.rows == kNone || u128{cost} * bucket.rows > budget.cells;
    };
    if (budget.cells > 0 && std::ranges::any_of(setup.buckets, may_overflow)) {
      return make_tiles(setup.buckets, histogram, budget, setup.options, budget.cells,
                        [&](u32 size) { return budget.summed_cost(size, 1); });
    }
    BatchSizes sizes;
    for (Bucket& bucket : setup.buckets) {
      bucket.rows = budget.preferred_rows(bucket.rows);
      const u128 cells = u128{bucket.largest_sizes + budget.width_multiple} * setup.sequences;
      if (budget.cells == 0) check_cell_limit(bucket, std::min(bucket.rows, bucket.count), cells);
      sizes.add_even(bucket, bucket.count, budget, setup.options.drop_last, /*has_fillers=*/false);
    }
    return sizes;
  }

  // FlashAttention launches thread blocks for every segment, as if each were as long as the longest. So the
  // tail is cut at a whole number of its tiles, and a random batch gets room for twice its usual examples.
  void shorten_segments(PlanSetup& setup, const Histogram& histogram, BatchSizes& sizes) {
    constexpr u32 kTile = 128;
    const Budget& budget = setup.budget;
    tail_step_ = std::min(budget.width(round_up(std::max(histogram.back().size, 1U), kTile)), fixed_width_);
    const PlanOptions& options = setup.options;
    if (options.batch_size || *options.group_by_length || has_buckets(options)) return;
    const i64 mean = setup.known.mean > 0 ? setup.known.mean : total_size(histogram) / setup.pieces.count;
    const auto most =
        static_cast<u32>(std::min<i64>((2 * i64{budget.cells} / std::max<i64>(mean, 1)) + 8, kMaxCells));
    setup.buckets.front().rows = most;
    for (Tile& tile : sizes.tiles) tile.most_rows = most;
  }

  // Fills a batch with the bucket's shortest pieces.
  static u32 most_examples(const Bucket& bucket, const Histogram& histogram, const Budget& budget) {
    u32 examples = 0;
    u32 cells = budget.cells;
    for (const SizeClass& sizes : bucket.classes_in(histogram)) {
      const u32 cost = budget.summed_cost(sizes.size, 1);
      const u32 taken = cost == 0 ? sizes.count : std::min(sizes.count, cells / cost);
      examples += taken;
      cells -= taken * cost;
    }
    return std::min(examples, bucket.rows);
  }

  u32 fixed_width_ = 0;
  u32 tail_step_ = 0;      // With `short_segments`.
  u32 most_examples_ = 0;  // In a batch, if there is a budget.
};

}  // namespace snugbatch::detail

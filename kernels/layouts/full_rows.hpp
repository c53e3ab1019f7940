// What the packed and the concatenated layout share: rows of `max_length`, each with several segments.
#pragma once

#include "layouts/flat.hpp"

namespace snugbatch::detail {

// A tail counts towards the longest segment, but its cells are not tokens.
struct ReadSegment {
  const u32* starts;
  const u32* pieces;
  SNUG_HD Tally operator()(u32 segment) const {
    const u32 length = starts[segment + 1] - starts[segment];
    return {length, pieces[segment] != kNone ? length : 0};
  }
};

class FullRowLayout {
 public:
  static constexpr bool kOrdered = false;
  static constexpr bool kSharesRows = true;

  template <class Exec>
  static void measure_lengths(Exec& exec, const PlanSetup& setup, const EpochPlan& plan, const Table& table) {
    const Fields& fields = setup.fields;
    const u32* first_rows = table.field(fields.first_row);
    exec.for_each(table.stride,
                  Gather<const u32*>{plan.row_slots, first_rows, table.field(fields.first_slot)});
    exec.for_each(table.stride,
                  Gather<const u32*>{plan.row_segments, first_rows, table.field(fields.first_segment)});
    measure(exec, setup, table, ReadSegment{plan.arrangement.segment_starts, plan.arrangement.segment_pieces},
            fields.first_segment, fields.tokens, fields.longest);
  }

  SNUG_HD void shape(Matrix& matrix, const Budget& /*budget*/, const Bucket& bucket, u32 rows) const {
    matrix.width = width_;
    matrix.covered = rows * width_;
    matrix.cells = (fixed_ ? bucket.rows : greater(rows, 1U)) * width_;
    shape_lists(matrix, fixed_ ? most_examples_ : 0, most_bounds_);
  }

  SNUG_HD static u32 keys_per_query(const Matrix& matrix) { return matrix.width; }

  [[nodiscard]] BatchBound largest_batch(const PlanSetup& setup) const {
    const i64 rows =
        setup.buckets.empty() ? 0 : std::min(setup.buckets[0].rows, std::max(rows_, setup.buckets[0].count));
    return {most_examples_, most_bounds_,
            std::min(rows * width_, setup.options.max_tokens.value_or(kMaxCells))};
  }

 protected:
  static void check_rows(const PlanOptions& options, u32 sequences, std::string_view name) {
    const std::string layout = text("the ", name, " layout");
    if (!has_max_length(options)) refuse(layout, " needs max_length, for the width of its rows");
    if (*options.group_by_length)
      refuse("group_by_length contradicts ", layout, ", which mixes lengths to fill rows");
    if (has_buckets(options))
      refuse("buckets and num_buckets contradict ", layout, ", whose rows have one width");
    require_one_sequence(layout, sequences, "rows are filled by one length; use the flat layout");
  }

  // Rows hold up to `capacity` tokens.
  void set_width(PlanSetup& setup, u32 capacity, std::string_view name) {
    Bucket& bucket = setup.buckets.front();
    width_ = bucket.widths[0] = setup.budget.width(capacity);
    fixed_ = setup.options.fixed_shapes;
    setup.last_position = static_cast<i32>(capacity - 1);
    if (setup.budget.cells > 0 && !setup.budget.fits(1, bucket.row_cost(setup.budget)))
      refuse("a ", name, " row is ", width_, " wide, from max_length, but ", describe_budget(setup.options));
  }

  template <class Exec>
  void set_rows(Exec& exec, PlanSetup& setup, u32 rows) {
    BatchSizes sizes;
    add_rectangles(sizes, setup.buckets.front(), rows, setup.budget, setup.options);
    setup.upload_batch_sizes(exec, sizes);
    rows_ = rows;
  }

  void allow_in_each_row(const PlanSetup& setup, u64 pieces) {
    const Bucket& bucket = setup.buckets.front();
    if (setup.budget.cells == 0) check_cell_limit(bucket, bucket.rows, u128{bucket.rows} * width_);
    most_examples_ = static_cast<u32>(std::min<u64>(pieces * bucket.rows, kMaxCells));
    most_bounds_ = most_examples_ + bucket.rows + 1;
  }

  // `drop_last` takes the last rows, so those must be random ones.
  [[nodiscard]] bool shuffles_rows(const PlanSetup& setup) const {
    return setup.options.shuffle || setup.rows < rows_;
  }

  u32 width_ = 0;
  u32 rows_ = 0;           // Of a whole epoch, before `drop_last`.
  u32 most_examples_ = 0;  // These two are of a batch.
  u32 most_bounds_ = 0;

 private:
  bool fixed_ = false;
};

}  // namespace snugbatch::detail

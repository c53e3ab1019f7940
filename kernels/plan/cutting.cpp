#include "plan/cutting.hpp"

#include <algorithm>
#include <utility>

#include "common/errors.hpp"
#include "plan/check_options.hpp"

namespace snugbatch::detail {
namespace {

// The end of a tile costs at most one batch, so tiles add at most 0.4%, and half that on average.
constexpr u64 kBatchesInTile = 256;

u32 rows_that_fit(u64 cells, u64 cost, u32 most) {
  return static_cast<u32>(std::clamp<u64>(cells / std::max<u64>(cost, 1), 1, most));
}

bool budget_can_bind(const Bucket& bucket, const Budget& budget, const PlanOptions& options, u32 sequences) {
  if (budget.cells == 0 || pads_to_bucket(options) || options.layout == Layout::packed) return false;
  if (bucket.rows == kNone) return true;
  if (options.layout == Layout::padded)
    return !budget.fits(bucket.rows, widest_row_cost(bucket, budget, sequences));
  u64 cost = 0;
  for (u32 i = 0; i < sequences; ++i) cost += budget.flat_cost(bucket.longest[i], sequences);
  return u128{cost} * bucket.rows > budget.cells;
}

void check_cell_limit(const Bucket& bucket, u32 rows, const PlanOptions& options, u32 sequences) {
  u64 width = 0;
  for (u32 i = 0; i < sequences; ++i) width += bucket.widths[i];
  u128 cells = u128{rows} * width;
  if (options.layout == Layout::flat) {
    cells = u128{bucket.largest_sizes + static_cast<u64>(options.pad_to_multiple_of)} * sequences;
  }
  if (cells > kMaxCells) {
    refuse("a batch of ", rows, " rows up to ", width, " wide would exceed the limit of ", kMaxCells,
           " cells; lower batch_size or max_length, or set max_tokens");
  }
}

void add_even_batches(Cutting& cutting, u32 batches, u32 rows) {
  if (batches == 0 || rows == 0) return;
  cutting.even.push_back({cutting.batches, cutting.rows, rows});
  cutting.batches += batches;
  cutting.rows += batches * rows;
}

// Returns how many of the `count` rows it kept.
u32 cut_evenly(Cutting& cutting, u32 count, u32 rows, const Budget& budget, const PlanOptions& options) {
  if (options.drop_last) count -= count % rows;
  add_even_batches(cutting, count / rows, rows);
  const u32 rest = count % rows;
  const u32 preferred =
      options.fixed_shapes && options.layout != Layout::flat ? rest : budget.preferred_rows(rest);
  add_even_batches(cutting, 1, preferred);
  add_even_batches(cutting, 1, rest - preferred);
  return count;
}

// Cuts the bucket as if it were sorted exactly, and ends a tile after every kBatchesInTile batches. Where the
// noise leaves a size unmixed, the real cut then falls on the same place, and the tile's end costs nothing.
void cut_into_tiles(Cutting& cutting, const Bucket& bucket, const Histogram& histogram, const Budget& budget,
                    const PlanOptions& options) {
  std::vector<u32> ends;
  u64 batches = 0;
  u64 open = 0;
  for (const SizeClass& sizes : bucket.classes_in(histogram)) {
    const u64 rows = budget.preferred_rows(
        options.layout == Layout::flat
            ? rows_that_fit(budget.cells, budget.flat_cost(sizes.size, 1), bucket.rows)
            : rows_that_fit(budget.scaled_cells(), budget.row_cost(budget.width(sizes.size)), bucket.rows));
    open = std::min(open, rows);
    const u64 closed = (open + sizes.count) / rows;
    for (u64 next = kBatchesInTile - (batches % kBatchesInTile); next <= closed; next += kBatchesInTile) {
      ends.push_back(static_cast<u32>(sizes.start + (next * rows) - open));
    }
    batches += closed;
    open = (open + sizes.count) % rows;
  }
  const u32 end = bucket.first_piece + bucket.count;
  if (!groups_by_length(options) || options.sort_window) {
    // Sizes are mixed evenly then.
    for (std::size_t i = 0; i < ends.size(); ++i) {
      const auto rows = static_cast<u32>(u64{bucket.count} * (i + 1) / (ends.size() + 1));
      ends[i] = bucket.first_piece + rows - (rows % budget.row_multiple);
    }
  }
  ends.push_back(end);
  u32 begin = bucket.first_piece;
  for (const u32 tile_end : ends) {
    if (tile_end > begin) cutting.tiles.push_back({std::exchange(begin, tile_end), tile_end, bucket.rows});
  }
  cutting.batches += static_cast<u32>(batches) + 1;
  cutting.rows += bucket.count;
}

}  // namespace

u64 widest_row_cost(const Bucket& bucket, const Budget& budget, u32 sequences) {
  u128 cost = 0;
  for (u32 i = 0; i < sequences; ++i) cost += budget.row_cost(bucket.widths[i]);
  return static_cast<u64>(std::min<u128>(cost, ~u64{0}));
}

Cutting plan_cutting(std::vector<Bucket>& buckets, const Histogram& histogram, const Budget& budget,
                     const PlanOptions& options, u32 sequences, u32 packed_rows) {
  const bool greedy = std::ranges::any_of(
      buckets, [&](const Bucket& bucket) { return budget_can_bind(bucket, budget, options, sequences); });
  if (greedy && options.drop_last && buckets.front().rows != kNone) {
    refuse("drop_last keeps only batches of batch_size ", buckets.front().rows, ", but max_tokens ",
           options.max_tokens.value_or(0), " cuts some short; leave one of the three out");
  }
  Cutting cutting;
  for (Bucket& bucket : buckets) {
    if (greedy) {
      cut_into_tiles(cutting, bucket, histogram, budget, options);
      continue;
    }
    if (budget.cells > 0 && options.layout != Layout::flat) {
      bucket.rows =
          rows_that_fit(budget.scaled_cells(), widest_row_cost(bucket, budget, sequences), bucket.rows);
    }
    bucket.rows = budget.preferred_rows(bucket.rows);
    const u32 count = options.layout == Layout::packed ? packed_rows : bucket.count;
    if (budget.cells == 0) {
      check_cell_limit(bucket, options.fixed_shapes ? bucket.rows : std::min(bucket.rows, count), options,
                       sequences);
    }
    bucket.start = cutting.rows;
    bucket.kept = cut_evenly(cutting, count, bucket.rows, budget, options);
  }
  return cutting;
}

u32 most_flat_examples(const std::vector<Bucket>& buckets, const Histogram& histogram, const Budget& budget) {
  u32 most = 0;
  for (const Bucket& bucket : buckets) {
    u32 examples = 0;
    u32 cells = budget.cells;
    for (const SizeClass& sizes : bucket.classes_in(histogram)) {
      const u32 cost = budget.flat_cost(sizes.size, 1);
      const u32 taken = cost == 0 ? sizes.count : std::min(sizes.count, cells / cost);
      examples += taken;
      cells -= taken * cost;
    }
    most = std::max(most, std::min(examples, bucket.rows));
  }
  return most;
}

}  // namespace snugbatch::detail

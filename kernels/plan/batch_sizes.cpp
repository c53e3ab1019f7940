#include "plan/batch_sizes.hpp"

#include <algorithm>
#include <numeric>
#include <utility>

#include "common/errors.hpp"

namespace snugbatch::detail {
namespace {

// The end of a tile costs at most one batch, so tiles add at most 0.4%, and half that on average.
constexpr u64 kBatchesInTile = 256;

u32 rows_that_fit(u64 cells, u64 cost, u32 most) {
  return static_cast<u32>(std::clamp<u64>(cells / std::max<u64>(cost, 1), 1, most));
}

u64 row_width(const Bucket& bucket) {
  return std::accumulate(std::begin(bucket.widths), std::end(bucket.widths), u64{0});
}

// Cuts the bucket as if it were sorted exactly, and ends a tile after every kBatchesInTile batches. Where the
// noise leaves a size unmixed, the real cut then falls on the same place, and the tile's end costs nothing.
void add_tiles(BatchSizes& sizes, const Bucket& bucket, const Histogram& histogram, const Budget& budget,
               const PlanOptions& options, const std::function<u32(u32)>& rows_of_size) {
  std::vector<u32> ends;
  u64 batches = 0;
  u64 open = 0;
  for (const SizeClass& same : bucket.classes_in(histogram)) {
    const u64 rows = budget.preferred_rows(rows_of_size(same.size));
    open = std::min(open, rows);
    const u64 closed = (open + same.count) / rows;
    for (u64 next = kBatchesInTile - (batches % kBatchesInTile); next <= closed; next += kBatchesInTile) {
      ends.push_back(static_cast<u32>(same.start + (next * rows) - open));
    }
    batches += closed;
    open = (open + same.count) % rows;
  }
  const u32 end = bucket.first_piece + bucket.count;
  if (!*options.group_by_length || options.sort_window) {
    // The order mixes all sizes evenly, so the tiles are made equal.
    for (std::size_t i = 0; i < ends.size(); ++i) {
      const auto rows = static_cast<u32>(u64{bucket.count} * (i + 1) / (ends.size() + 1));
      ends[i] = bucket.first_piece + rows - (rows % budget.row_multiple);
    }
  }
  ends.push_back(end);
  u32 begin = bucket.first_piece;
  for (const u32 tile_end : ends) {
    if (tile_end > begin) sizes.tiles.push_back({std::exchange(begin, tile_end), tile_end, bucket.rows});
  }
  sizes.batches += static_cast<u32>(batches) + 1;
  sizes.rows += bucket.count;
}

}  // namespace

void BatchSizes::add_even(Bucket& bucket, u32 count, const Budget& budget, bool drop_last, bool has_fillers) {
  const auto add = [&](u32 more_batches, u32 rows_in_each) {
    if (more_batches == 0 || rows_in_each == 0) return;
    even.push_back({batches, rows, rows_in_each});
    batches += more_batches;
    rows += more_batches * rows_in_each;
  };
  const u32 rest = drop_last ? 0 : count % bucket.rows;
  const u32 preferred = has_fillers ? rest : budget.preferred_rows(rest);
  bucket.start = rows;
  add(count / bucket.rows, bucket.rows);
  add(1, preferred);
  add(1, rest - preferred);
  bucket.kept = rows - bucket.start;
}

BatchSizes make_tiles(const std::vector<Bucket>& buckets, const Histogram& histogram, const Budget& budget,
                      const PlanOptions& options, u64 cells, const std::function<u64(u32 size)>& cost) {
  if (options.drop_last && buckets.front().rows != kNone) {
    refuse("drop_last keeps only batches of batch_size ", buckets.front().rows, ", but max_tokens ",
           options.max_tokens.value_or(0), " cuts some short; leave one of the three out");
  }
  BatchSizes sizes;
  for (const Bucket& bucket : buckets) {
    add_tiles(sizes, bucket, histogram, budget, options,
              [&](u32 size) { return rows_that_fit(cells, cost(size), bucket.rows); });
  }
  return sizes;
}

void add_rectangles(BatchSizes& sizes, Bucket& bucket, u32 count, const Budget& budget,
                    const PlanOptions& options) {
  if (budget.cells > 0)
    bucket.rows = static_cast<u32>(std::clamp<u64>(bucket.rows_within(budget), 1, bucket.rows));
  bucket.rows = budget.preferred_rows(bucket.rows);
  const u32 rows = options.fixed_shapes ? bucket.rows : std::min(bucket.rows, count);
  if (budget.cells == 0) check_cell_limit(bucket, rows, u128{rows} * row_width(bucket));
  sizes.add_even(bucket, count, budget, options.drop_last, options.fixed_shapes);
}

void check_cell_limit(const Bucket& bucket, u32 rows, u128 cells) {
  if (cells <= kMaxCells) return;
  refuse("a batch of ", rows, " rows up to ", row_width(bucket), " wide would exceed the limit of ",
         kMaxCells, " cells; lower batch_size or max_length, or set max_tokens");
}

}  // namespace snugbatch::detail

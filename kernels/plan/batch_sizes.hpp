// How an epoch's order will be cut into batches, as far as the histogram tells.
#pragma once

#include <functional>
#include <vector>

#include "plan/bucket.hpp"

namespace snugbatch::detail {

// Consecutive batches with equally many rows. 70 rows in batches of 32 give
//
//     {start 0, first_row 0, rows 32}  {start 2, first_row 64, rows 6}
struct EvenBatches {
  u32 start = 0;  // The first batch.
  u32 first_row = 0;
  u32 rows = 0;
};

// A range of slots that is cut greedily, independently of all others.
struct Tile {
  u32 begin = 0;
  u32 end = 0;
  u32 most_rows = 0;
};

// Either `even` or `tiles` is empty.
struct BatchSizes {
  std::vector<EvenBatches> even{};
  std::vector<Tile> tiles{};
  u32 batches = 0;  // Exact if even. With tiles it is a rough count, until trial plans fix it.
  u32 rows = 0;     // In all batches.

  // Divides `count` rows into batches of `bucket.rows`, and sets the bucket's `start` and `kept`. The last
  // batch is divided again to keep to the row multiple, unless fillers will complete it.
  void add_even(Bucket& bucket, u32 count, const Budget& budget, bool drop_last, bool has_fillers);
};

// For a budget that makes the number of rows depend on the draw. `cost` is that of one row of a size, and
// `cells` is the budget in the same unit. Throws if `drop_last` contradicts the budget.
BatchSizes make_tiles(const std::vector<Bucket>& buckets, const Histogram& histogram, const Budget& budget,
                      const PlanOptions& options, u64 cells, const std::function<u64(u32 size)>& cost);

// For batches of rows × width cells. Lowers `bucket.rows` to what fits, and adds the bucket's `count` rows.
void add_rectangles(BatchSizes& sizes, Bucket& bucket, u32 count, const Budget& budget,
                    const PlanOptions& options);

// Throws if `cells`, which a batch of `rows` from this bucket could have, exceed the limit.
void check_cell_limit(const Bucket& bucket, u32 rows, u128 cells);

}  // namespace snugbatch::detail

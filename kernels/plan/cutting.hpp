// How an epoch's order will be cut into batches, as far as the histogram tells.
#pragma once

#include <vector>

#include "plan/bucket.hpp"

namespace snugbatch::detail {

// Consecutive batches with equally many rows.
struct EvenBatches {
  u32 start = 0;  // The first batch.
  u32 first_row = 0;
  u32 rows = 0;
};

// Slots that are cut greedily, apart from all others.
struct Tile {
  u32 begin = 0;
  u32 end = 0;
  u32 most_rows = 0;
};

// Either `even` or `tiles` is empty.
struct Cutting {
  std::vector<EvenBatches> even{};
  std::vector<Tile> tiles{};
  u32 batches = 0;  // Exact if even. With tiles a rough count, until trial plans fix it.
  u32 rows = 0;     // In all batches. A slot is a row, except when packed.
};

// Also sets each bucket's `rows`, `kept` and `start`. `packed_rows` is 0 for the other layouts.
// Throws if a batch could exceed the limit on cells, or `drop_last` contradicts the budget.
Cutting plan_cutting(std::vector<Bucket>& buckets, const Histogram& histogram, const Budget& budget,
                     const PlanOptions& options, u32 sequences, u32 packed_rows);

// At least as many pieces as any flat batch holds.
u32 most_flat_examples(const std::vector<Bucket>& buckets, const Histogram& histogram, const Budget& budget);

// Of the bucket's widest row.
u64 widest_row_cost(const Bucket& bucket, const Budget& budget, u32 sequences);

}  // namespace snugbatch::detail

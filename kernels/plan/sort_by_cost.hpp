// Lists an epoch's batches by rising cost, so that neighbours can make a round for several ranks.
//
//     costs {96, 32, 96, 64}  ->  batches {1, 3, 0, 2}, with costs {32, 64, 96, 96}
#pragma once

#include <algorithm>

#include "plan/batch_table.hpp"

namespace snugbatch::detail {

// Otherwise batches are dealt in the order in which they were cut. With fixed shapes, that is by shape.
inline bool deals_by_cost(const PlanOptions& options, i64 world_size) {
  return world_size > 1 && options.shuffle && !options.sort_window && !options.fixed_shapes;
}

// The bits of a cost's low half that can be set. Fewer bits are fewer passes of the sort.
inline int low_cost_bits(const Blueprint& blueprint) {
  if (blueprint.budget.quadratic > 0) return 32;
  u64 most_cells = 0;
  for (const Bucket& bucket : blueprint.buckets) {
    u64 width = 0;
    for (u32 i = 0; i < blueprint.sequences; ++i) width += bucket.widths[i];
    most_cells = std::max(most_cells, std::min<u64>(width, kMaxCells) * bucket.rows);
  }
  most_cells = std::min(most_cells, static_cast<u64>(blueprint.options.max_tokens.value_or(kMaxCells)));
  return highest_bit(static_cast<u32>(most_cells) | 1) + 1;
}

struct WriteLowCost {
  BatchTable table;
  u32* keys;
  u32* order;
  SNUG_HD void operator()(i64 i) const {
    order[i] = static_cast<u32>(i);
    keys[i] = low_half(table.cost(static_cast<u32>(i)));
  }
};

struct WriteHighCost {
  BatchTable table;
  u32* keys;
  const u32* order;
  SNUG_HD void operator()(i64 i) const { keys[i] = high_half(table.cost(order[i])); }
};

// Also writes the entry after the last batch, so that all of the table has a value when it is copied.
struct StoreByCost {
  BatchTable table;
  i64 count;
  const u32* keys;
  const u32* order;
  u32* batches;
  u32* low_costs;
  u32* high_costs;  // Null if the keys are the whole costs.

  SNUG_HD void operator()(i64 i) const {
    u64 cost = 0;
    if (i < count) cost = high_costs == nullptr ? keys[i] : table.cost(order[i]);
    batches[i] = i < count ? order[i] : kNone;
    low_costs[i] = low_half(cost);
    if (high_costs != nullptr) high_costs[i] = high_half(cost);
  }
};

// Adds the list to a table that has been measured.
template <class Exec>
void sort_by_cost(Exec& exec, const Blueprint& blueprint, const Table& table) {
  const auto stage = exec.stage("snugbatch sort by cost");
  const Fields& fields = blueprint.fields;
  const BatchTable batches(blueprint, table, blueprint.device_buckets.data());
  const i64 count = blueprint.batches;
  Array<u32> keys = allocate<u32>(exec, count);
  Array<u32> order = allocate<u32>(exec, count);
  exec.for_each(count, WriteLowCost{batches, keys.data(), order.data()});
  exec.sort_pairs(keys, order, count, low_cost_bits(blueprint));
  const bool wide = fields.high_costs != kNone;
  if (wide) {
    exec.for_each(count, WriteHighCost{batches, keys.data(), order.data()});
    exec.sort_pairs(keys, order, count, 32);
  }
  exec.for_each(table.stride,
                StoreByCost{batches, count, keys.data(), order.data(), table.field(fields.by_cost),
                            table.field(fields.low_costs), wide ? table.field(fields.high_costs) : nullptr});
}

}  // namespace snugbatch::detail

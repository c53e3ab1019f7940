// Lists an epoch's batches by rising cost, so that neighbours can make a round for several ranks.
//
//     costs {96, 32, 96, 64}  ->  batches {1, 3, 0, 2}, with costs {32, 64, 96, 96}
#pragma once

#include <algorithm>

#include "plan/batch_table.hpp"

namespace snugbatch::detail {

// Concatenated rows are shuffled already, and the one with padding stays last, unless they are dealt by cost.
inline bool shuffles_batches(const PlanOptions& options) {
  return options.shuffle && (!cuts_afresh(options) || options.attention_break_even);
}

// If not, ranks get the batches in the order in which they were cut. With fixed shapes, that is by shape, and
// only attention tells shared rows of one shape apart.
inline bool deals_by_cost(const PlanOptions& options, i64 world_size) {
  const bool alike =
      options.fixed_shapes && (options.layout == Layout::padded || !options.attention_break_even);
  return world_size > 1 && shuffles_batches(options) && !options.sort_window && !alike;
}

// The bits of a cost's low half that can be set. Fewer bits are fewer passes of the sort.
inline int low_cost_bits(const PlanSetup& setup) {
  if (setup.fields.high_costs != kNone) return 32;
  u64 most_cells = 0;
  for (const Bucket& bucket : setup.buckets) {
    u64 width = 0;
    for (u32 i = 0; i < setup.sequences; ++i) width += bucket.widths[i];
    most_cells = std::max(most_cells, std::min<u64>(width, kMaxCells) * bucket.rows);
  }
  most_cells = std::min(most_cells, static_cast<u64>(setup.options.max_tokens.value_or(kMaxCells)));
  return highest_bit(static_cast<u32>(most_cells) | 1) + 1;
}

template <class Layout>
struct WriteCostHalf {
  BatchTable table;
  Layout layout;
  bool high;  // The high halves are sorted second, in the order that the low halves gave.
  u32* keys;
  u32* order;
  SNUG_HD void operator()(i64 i) const {
    if (!high) order[i] = static_cast<u32>(i);
    const u64 cost = table.cost(layout, order[i]);
    keys[i] = high ? high_half(cost) : low_half(cost);
  }
};

// Also writes the entry after the last batch, so that all of the table has a value when it is copied.
template <class Layout>
struct StoreByCost {
  BatchTable table;
  Layout layout;
  i64 count;
  const u32* keys;
  const u32* order;
  u32* batches;
  u32* low_costs;
  u32* high_costs;  // Null if the keys are the whole costs.

  SNUG_HD void operator()(i64 i) const {
    u64 cost = 0;
    if (i < count) cost = high_costs == nullptr ? keys[i] : table.cost(layout, order[i]);
    batches[i] = i < count ? order[i] : kNone;
    low_costs[i] = low_half(cost);
    if (high_costs != nullptr) high_costs[i] = high_half(cost);
  }
};

// Adds the list to a table that has been measured.
template <class Exec, class Layout>
void sort_by_cost(Exec& exec, const PlanSetup& setup, const Layout& layout, const Table& table) {
  const auto stage = exec.stage("snugbatch sort by cost");
  const Fields& fields = setup.fields;
  const BatchTable batches(setup, table, setup.device_buckets);
  const i64 count = setup.batches;
  Array<u32> keys = allocate<u32>(exec, count);
  Array<u32> order = allocate<u32>(exec, count);
  exec.for_each(count, WriteCostHalf<Layout>{batches, layout, /*high=*/false, keys.data(), order.data()});
  exec.sort_pairs(keys, order, low_cost_bits(setup));
  const bool wide = fields.high_costs != kNone;
  if (wide) {
    exec.for_each(count, WriteCostHalf<Layout>{batches, layout, /*high=*/true, keys.data(), order.data()});
    exec.sort_pairs(keys, order, 32);
  }
  exec.for_each(table.stride, StoreByCost<Layout>{batches, layout, count, keys.data(), order.data(),
                                                  table.field(fields.by_cost), table.field(fields.low_costs),
                                                  wide ? table.field(fields.high_costs) : nullptr});
}

}  // namespace snugbatch::detail

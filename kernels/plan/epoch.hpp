// Plans one epoch: order, cut, measure, and one copy to the host.
#pragma once

#include <algorithm>

#include "plan/cut.hpp"
#include "plan/deal.hpp"
#include "plan/measure.hpp"
#include "plan/order.hpp"
#include "plan/sort_by_cost.hpp"

namespace snugbatch::detail {

// How many of `batches` may come from splitting: 0.55%, which with the tiles' 0.4% stays under 1%. Below a
// thousand batches that would be too few to hit, and does not matter.
inline u32 most_split_batches(u32 batches) {
  return batches < 1000 ? batches : static_cast<u32>(u64{batches} * 55 / 10'000);
}

template <class Exec>
EpochPlan draw_epoch(Exec& exec, const Blueprint& blueprint, u64 key, u64 order_key, bool by_cost) {
  EpochPlan plan{.key = key};
  Table table{.stride = i64{blueprint.batches} + 1};
  const bool greedy = blueprint.tiles.size() > 0;
  const u32 fields = by_cost ? blueprint.fields.count_when_sorted : blueprint.fields.count;
  table.entries = allocate<u32>(exec, (table.stride * fields) + (greedy ? 1 : 0));

  SlotLengths by_slot;
  if (!blueprint.packed()) {
    plan.order = draw_order(exec, blueprint, order_key);
    if (greedy || blueprint.flat()) by_slot = gather_lengths(exec, blueprint, plan.order);
  }
  cut_batches(exec, blueprint, by_slot.rule, table);
  if (blueprint.packed()) deal_rows(exec, blueprint, order_key, plan);
  measure_batches(exec, blueprint, plan, by_slot.rule.lengths, table);
  if (by_cost) sort_by_cost(exec, blueprint, table);
  if (blueprint.flat()) {
    // One scan serves all sequences, since only differences of its sums are used.
    exec.for_each(blueprint.sequences,
                  ZeroEvery{by_slot.lengths.data() + blueprint.rows, by_slot.rule.lengths.stride});
    exec.scan(by_slot.lengths);
    plan.segment_starts = by_slot.lengths;
    plan.segment_pieces = plan.order;
  }
  plan.table = {{exec.fetch(table.entries.buffer)}, table.stride};
  return plan;
}

// With `by_cost` the table also lists the batches by cost.
template <class Exec>
EpochPlan plan_epoch_with(Exec& exec, const Blueprint& blueprint, i64 epoch, bool by_cost) {
  constexpr u64 kMostDraws = 32;
  const auto stage = exec.stage("snugbatch plan");
  const u64 key = epoch_key(blueprint.options.seed, epoch);
  if (blueprint.batches == 0) return {.key = key};
  for (u64 attempt = 0; attempt < kMostDraws; ++attempt) {
    EpochPlan plan = draw_epoch(exec, blueprint, key, draw(key_for(Use::order, key), attempt), by_cost);
    if (blueprint.tiles.size() == 0) return plan;
    const u32 count = *plan.table.greedy_count();
    if (count <= blueprint.batches && blueprint.batches - count <= most_split_batches(blueprint.batches))
      return plan;
  }
  return draw_epoch(exec, blueprint, key, blueprint.proven_key, by_cost);
}

// With a token budget the number of batches depends on the draw, yet a loader has one size. Trials find one
// that nearly every draw can be split to reach.
template <class Exec>
void fix_batch_count(Exec& exec, Blueprint& blueprint) {
  // The larger the corpus, the dearer a trial and the steadier the count.
  const u64 trial_count = order_is_fixed(blueprint) ? 1 : (blueprint.rows < (1U << 18) ? 9 : 3);
  std::vector<std::pair<u32, u64>> trials;
  for (u64 trial = 0; trial < trial_count; ++trial) {
    const u64 key = draw(key_for(Use::trial, blueprint.options.seed), trial);
    const SlotLengths by_slot = gather_lengths(exec, blueprint, draw_order(exec, blueprint, key));
    const GreedyCuts cuts = cut_greedily(exec, blueprint, by_slot.rule);
    trials.emplace_back(download_one(exec, cuts.counts.data() + blueprint.tiles.size()), key);
  }
  std::sort(trials.begin(), trials.end());
  const auto [median, median_key] = trials[trials.size() / 2];
  const u32 most = trials.back().first;
  const u32 margin = trials.front().first == most ? 0 : most / 1000;
  blueprint.batches =
      std::min({most + margin, median + (most_split_batches(median) * 2 / 3), blueprint.rows});
  blueprint.proven_key = median_key;
}

}  // namespace snugbatch::detail

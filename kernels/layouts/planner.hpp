// Sets a plan up once, and then plans each epoch, for any layout.
#pragma once

#include <algorithm>

#include "collate/collator.hpp"
#include "layouts/label_counts.hpp"
#include "pieces/positions.hpp"
#include "plan/fingerprint.hpp"
#include "plan/measure_segments.hpp"
#include "plan/sort_by_cost.hpp"
#include "plan/sort_by_size.hpp"

namespace snugbatch::detail {

inline Fields lay_out_fields(const PlanSetup& setup, bool ordered) {
  Fields fields;
  u32 next = 1;
  const auto claim = [&](u32 count) { return std::exchange(next, next + count); };
  if (!ordered) {
    fields.first_slot = claim(1);
    fields.first_segment = claim(1);
  }
  fields.longest = claim(setup.sequences);
  fields.tokens = claim(setup.sequences);
  if (setup.pieces.labels.size() > 0) fields.labels = claim(1);
  if (setup.pieces.skips.size() > 0 || cuts_afresh(setup.options)) fields.examples = claim(1);
  if (setup.options.attention_break_even && shares_rows(setup.options.layout)) fields.attention = claim(1);
  if (piece_multiple(setup.options) > 1) fields.gaps = claim(setup.sequences);
  fields.count = next;
  fields.by_cost = claim(1);
  fields.low_costs = claim(1);
  if (setup.budget.quadratic > 0 || setup.options.attention_break_even) fields.high_costs = claim(1);
  fields.count_when_sorted = next;
  return fields;
}

// Released recipes, which have only token ids and one budget, keep their order.
inline double scale_of_others(const Schema& schema, const PlanOptions& options) {
  if (options.max_tokens_by_sequence.empty() &&
      std::ranges::none_of(schema.sequences, &SequenceSchema::holds_frames))
    return 0;
  i64 others = 1;
  for (u32 i = 1; i < schema.size(); ++i) others += schema.sequences[i].ids->entries();
  return static_cast<double>(schema.sequences.front().ids->entries() + 1) / static_cast<double>(others);
}

// `options` are from `resolve_options`. Refuses any example that cannot fit.
template <class Exec>
Planner make_planner(Exec& exec, const Collator& collator, PlanOptions options, const KnownSizes& known) {
  const auto stage = exec.stage("snugbatch set-up");
  exec.guard_reads(collator.sources.guarded);
  const Sequences& sequences = collator.sources.sequences;
  Planner planner{{.sequences = sequences.count, .budget = make_budget(options, collator.schema)},
                  make_layout(options.layout),
                  collator.objective,
                  collator.sources,
                  collator.contents->labels,
                  collator.contents->spec.host_lengths};
  PlanSetup& setup = planner.setup;
  if (sequences.count == 1) {  // Layouts that take only one sequence then need not know its name.
    options.pad_to_multiple_of = setup.budget.width_multiple;
    options.pad_to_multiple_of_by_sequence.clear();
  }
  check_layout(options, collator.schema.stored_size());
  setup.others_scale = scale_of_others(collator.schema, options);
  Pieces& pieces = setup.pieces;
  setup.options = std::move(options);
  setup.known = known;
  setup.overlong_choices = overlong_choices(collator.schema);
  pieces = select_pieces(exec, collator.schema, sequences, setup.options, setup.totals);
  const i64 added = count_added_tokens(exec, sequences, pieces.table(), pieces.count);
  setup.totals.tokens += added;
  setup.totals.repeated_tokens = sequences.repeats.any() ? added : 0;
  if (pieces.count > 0 && !collator.contents->labels.empty()) {
    pieces.labels = count_or_recall_labels(exec, collator, setup);
    setup.totals.unlabelled_examples = count_unlabelled(exec, planner);
  }
  setup.totals.cut_positions =
      count_cut_positions(exec, collator.sources, collator.contents->columns, pieces.table(), pieces.count);
  setup.options.indices.reset();
  const auto prepare = [&](auto& layout) {
    setup.input_order = cuts_afresh(setup.options) ||
                        (layout.kOrdered && !*setup.options.group_by_length && !setup.options.shuffle);
    const Histogram histogram = sort_into_buckets(exec, setup, sequences);
    setup.fields = lay_out_fields(setup, layout.kOrdered);
    layout.prepare(exec, setup, histogram, sequences);
  };
  if (pieces.count > 0) std::visit(prepare, planner.layout);
  for (const auto* array : {&pieces.examples, &pieces.skips, &pieces.lengths, &pieces.labels, &pieces.stored})
    setup.storage.keep(*array);
  exec.wait();  // From here on, any stream may read the set-up.
  return planner;
}

inline Arrangement empty_arrangement(const PlanSetup& setup) {
  return {.shares_rows = shares_rows(setup.options.layout), .last_position = setup.last_position};
}

template <class Exec>
EpochPlan draw_epoch(Exec& exec, const Planner& planner, u64 key, u64 order_key, bool by_cost) {
  const PlanSetup& setup = planner.setup;
  EpochPlan plan{key, setup.pieces, empty_arrangement(setup)};
  plan.arrangement.pieces = plan.pieces.table();
  plan.arrangement.key = key_for(Use::objective, key);
  Table table{.stride = i64{setup.batches} + 1};
  const u32 fields = by_cost ? setup.fields.count_when_sorted : setup.fields.count;
  table.entries = allocate<u32>(exec, (table.stride * fields) + (setup.tiles.empty() ? 0 : 1));
  const auto arrange = [&](const auto& layout) {
    layout.arrange(exec, setup, order_key, plan, table);
    sum_up_gaps(exec, setup, planner.sources.sequences, plan);
    measure_segments(exec, setup, plan, table);
    if (by_cost) sort_by_cost(exec, setup, layout, table);
  };
  std::visit(arrange, planner.layout);
  if (counts_each_epoch(planner) && !planner.label_rules.empty()) {
    plan.storage.keep(plan.pieces.labels = allocate<u32>(exec, plan.pieces.count));
    count_epoch_labels(exec, planner, plan);
  }
  measure_counts(exec, setup, planner.objective, plan, table);
  plan.table = {{exec.fetch(table.entries.buffer)}, table.stride};
  return plan;
}

// With `by_cost` the table also lists the batches by cost. `spare` has the last epoch's memory.
template <class Exec>
EpochPlan draw_plan(Exec& exec, const Planner& planner, i64 epoch, bool by_cost, std::vector<Buffer> spare) {
  constexpr u64 kMostDraws = 32;
  const auto stage = exec.stage("snugbatch plan");
  const PlanSetup& setup = planner.setup;
  const u64 key = epoch_key(setup.options.seed, epoch);
  if (setup.batches == 0) return {.key = key};
  exec.reuse(std::move(spare));
  // A token budget's epoch is drawn again until splitting a few batches gives the loader's number.
  for (u64 attempt = 0; attempt < kMostDraws; ++attempt) {
    EpochPlan plan = draw_epoch(exec, planner, key, draw(key_for(Use::order, key), attempt), by_cost);
    if (setup.tiles.empty()) return plan;
    const u32 count = *plan.table.greedy_count();
    if (count <= setup.batches && setup.batches - count <= most_split_batches(setup.batches)) return plan;
  }
  return draw_epoch(exec, planner, key, setup.fallback_key, by_cost);
}

// Completes a plan that the host has arranged and cut, and whose arrays are on the device. `first_rows` is
// the table's first field. It also counts the labels of the pieces, into the array that the plan has for
// them.
template <class Exec>
Table measure_plan(Exec& exec, const Planner& planner, EpochPlan& plan, const Array<u32>& first_rows) {
  const auto stage = exec.stage("snugbatch plan");
  const PlanSetup& setup = planner.setup;
  Table table{.stride = first_rows.size()};
  table.entries = allocate<u32>(exec, table.stride * setup.fields.count);
  exec.for_each(table.stride,
                ConvertValue{{first_rows.data(), DType::uint32}, table.entries.data(), DType::uint32});
  sum_up_gaps(exec, setup, planner.sources.sequences, plan);
  count_epoch_labels(exec, planner, plan);
  std::visit([&](const auto& layout) { layout.measure_lengths(exec, setup, plan, table); }, planner.layout);
  measure_segments(exec, setup, plan, table);
  measure_counts(exec, setup, planner.objective, plan, table);
  return {{exec.fetch(table.entries.buffer)}, table.stride};
}

template <class Exec>
i64 count_plan_positions(Exec& exec, const Collator& collator, const EpochPlan& plan) {
  Sources sources = collator.sources;
  sources.sequences.draw_crops(plan.arrangement.key);
  exec.guard_reads(sources.guarded);
  return count_cut_positions(exec, sources, collator.contents->columns, plan.pieces.table(),
                             plan.pieces.count);
}

// Measures the parts of batches that were split among ranks. `rows` has the first and the end row of each.
template <class Exec>
Table measure_parts(Exec& exec, const Planner& planner, const EpochPlan& plan, const std::vector<u32>& rows) {
  const PlanSetup& setup = planner.setup;
  Table table{.stride = std::ssize(rows), .paired = true};
  table.entries = allocate<u32>(exec, table.stride * setup.fields.count);
  exec.copy(table.field(setup.fields.first_row), rows.data(), rows.size() * sizeof(u32));
  std::visit([&](const auto& layout) { layout.measure_lengths(exec, setup, plan, table); }, planner.layout);
  measure_segments(exec, setup, plan, table);
  measure_counts(exec, setup, planner.objective, plan, table);
  table.entries = {exec.fetch(table.entries.buffer)};
  return table;
}

struct WriteExampleId {
  const u32* first_slots;
  const u32* first_outputs;
  const u32* order;
  const u32* examples;
  i64* ids;
  [[nodiscard]] SNUG_HD static u32 range(u32 batch) { return batch; }
  SNUG_HD void item(u32 batch, u32 row) const {
    ids[first_outputs[batch] + row] = examples[order[first_slots[batch] + row]];
  }
};

// The example ids of the batches that start at `first_slots`, laid end to end as `first_outputs` says.
template <class Exec>
Buffer list_example_ids(Exec& exec, const EpochPlan& plan, const std::vector<u32>& first_slots,
                        const std::vector<u32>& first_outputs) {
  const Array<u32> slots = upload(exec, first_slots);
  const Array<u32> outputs = upload(exec, first_outputs);
  const Array<i64> ids = allocate<i64>(exec, first_outputs.back());
  exec.for_each_in_ranges(outputs.data(), static_cast<u32>(first_slots.size()), first_outputs.back(),
                          WriteExampleId{slots.data(), outputs.data(), plan.arrangement.order,
                                         plan.pieces.examples.data(), ids.data()});
  return ids.buffer;
}

}  // namespace snugbatch::detail

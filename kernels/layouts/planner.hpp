// Sets a plan up once, and then plans each epoch, for any layout.
#pragma once

#include <algorithm>

#include "collate/collator.hpp"
#include "layouts/layout.hpp"
#include "pieces/positions.hpp"
#include "plan/fingerprint.hpp"
#include "plan/measure_segments.hpp"
#include "plan/sort_by_cost.hpp"
#include "plan/sort_by_size.hpp"

namespace snugbatch::detail {

struct Planner {
  PlanSetup setup;
  AnyLayout layout;
  AnyObjective objective;
  Sources sources;  // With these two, the labels of an epoch's own pieces are counted.
  LabelRules label_rules;

  [[nodiscard]] BatchBound largest_batch() const {
    return std::visit([&](const auto& own) { return own.largest_batch(setup); }, layout);
  }
};

// On the host, where tokens may have to come from a disk, the corpus's cache spares later loaders the scan.
template <class Exec>
Array<u32> count_or_recall_labels(Exec& exec, const Collator& collator, const PlanSetup& setup) {
  const Pieces& pieces = setup.pieces;
  const LabelRules& rules = collator.contents->labels;
  const ScanCache* cache = collator.corpus->cache.get();
  const bool cached = cache != nullptr && !collator.corpus->device.cuda &&
                      std::ranges::any_of(rules, &LabelRule::reads_tokens);
  const std::string key = cached ? label_counts_key(collator, setup.options) : "";
  if (const auto found = cached ? cache->find(key) : std::nullopt;
      found && found->size() == pieces.count * sizeof(u32)) {
    const Array<u32> labels = allocate<u32>(exec, pieces.count);
    exec.copy(labels.data(), found->data(), found->size());
    return labels;
  }
  const Array<u32> labels = count_labels(exec, collator.sources, rules, pieces.table(),
                                         allocate<u32>(exec, pieces.count), setup.totals.tokens);
  if (cached) cache->store(key, std::as_bytes(std::span(labels.data(), pieces.count)));
  return labels;
}

// For each example that `options` choose, over all its pieces. Empty if no token has a label.
template <class Exec>
std::vector<u32> count_example_labels(Exec& exec, const Collator& collator, const PlanOptions& options) {
  if (collator.contents->labels.empty()) return {};
  exec.guard_reads(collator.sources.guarded);
  PlanSetup setup{.options = options};
  const Pieces& pieces = setup.pieces =
      select_pieces(exec, collator.schema, collator.sources.sequences, options, setup.totals);
  const Array<u32> labels{exec.fetch(count_or_recall_labels(exec, collator, setup).buffer)};
  const Array<u32> examples{exec.fetch(pieces.examples.buffer)};
  const Array<u32> skips =
      pieces.skips.size() > 0 ? Array<u32>{exec.fetch(pieces.skips.buffer)} : Array<u32>{};
  std::vector<u32> by_example(static_cast<std::size_t>(collator.corpus->size));
  for (u32 i = 0; i < pieces.count; ++i) {
    u32& sum = by_example[examples.data()[i]];
    sum = (skips.size() > 0 && skips.data()[i] > 0 ? sum : 0) + labels.data()[i];
  }
  return by_example;
}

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
  if (piece_multiple(setup.options) > 1) fields.gaps = claim(1);
  fields.count = next;
  fields.by_cost = claim(1);
  fields.low_costs = claim(1);
  if (setup.budget.quadratic > 0 || setup.options.attention_break_even) fields.high_costs = claim(1);
  fields.count_when_sorted = next;
  return fields;
}

// `options` are from `resolve_options`. Refuses any example that cannot fit.
template <class Exec>
Planner make_planner(Exec& exec, const Collator& collator, PlanOptions options, const KnownSizes& known) {
  const auto stage = exec.stage("snugbatch set-up");
  exec.guard_reads(collator.sources.guarded);
  const Sequences& sequences = collator.sources.sequences;
  Planner planner{{.sequences = sequences.count, .budget = make_budget(options)},
                  make_layout(options.layout),
                  collator.objective,
                  collator.sources,
                  collator.contents->labels};
  check_layout(options, sequences.count);
  PlanSetup& setup = planner.setup;
  Pieces& pieces = setup.pieces;
  setup.options = std::move(options);
  setup.known = known;
  setup.overlong_choices = overlong_choices(collator.schema);
  pieces = select_pieces(exec, collator.schema, sequences, setup.options, setup.totals);
  if (pieces.count > 0 && !collator.contents->labels.empty()) {
    pieces.labels = count_or_recall_labels(exec, collator, setup);
    const CountUnlabelled unlabelled{pieces.table(), pieces.labels.data(), pieces.count};
    setup.totals.unlabelled_examples = static_cast<i64>(exec.summarise(pieces.count, unlabelled).sum);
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
  for (const auto* array : {&pieces.examples, &pieces.skips, &pieces.lengths, &pieces.labels})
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
  EpochPlan plan{key, setup.draw_pieces(key), empty_arrangement(setup)};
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
  if (cuts_afresh(setup.options) && !planner.label_rules.empty()) {
    exec.guard_reads(planner.sources.guarded);
    plan.pieces.labels = count_labels(exec, planner.sources, planner.label_rules, plan.pieces.table(),
                                      allocate<u32>(exec, plan.pieces.count), setup.totals.tokens);
    plan.storage.keep(plan.pieces.labels);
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
  exec.guard_reads(planner.sources.guarded);
  count_labels(exec, planner.sources, planner.label_rules, plan.pieces.table(), plan.pieces.labels,
               setup.totals.tokens);
  std::visit([&](const auto& layout) { layout.measure_lengths(exec, setup, plan, table); }, planner.layout);
  measure_segments(exec, setup, plan, table);
  measure_counts(exec, setup, planner.objective, plan, table);
  return {{exec.fetch(table.entries.buffer)}, table.stride};
}

template <class Exec>
i64 count_plan_positions(Exec& exec, const Collator& collator, const Pieces& pieces) {
  exec.guard_reads(collator.sources.guarded);
  return count_cut_positions(exec, collator.sources, collator.contents->columns, pieces.table(),
                             pieces.count);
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

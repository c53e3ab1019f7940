// A planner, and the counts of its pieces' labels: once, or for each epoch where they change.
#pragma once

#include "collate/collator.hpp"
#include "layouts/layout.hpp"
#include "plan/fingerprint.hpp"

namespace snugbatch::detail {

struct Planner {
  PlanSetup setup;
  AnyLayout layout;
  AnyObjective objective;
  Sources sources;  // With these two, the labels of an epoch's own pieces are counted.
  LabelRules label_rules;
  bool host_lengths = false;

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

// The examples of the set-up that can have no label.
template <class Exec>
i64 count_unlabelled(Exec& exec, const Planner& planner) {
  // Under span corruption even an empty example has a label, which ends the target.
  if (planner.sources.sequences.corruption.any()) return 0;
  const Pieces& pieces = planner.setup.pieces;
  Array<u32> counts = pieces.labels;
  if (planner.sources.word_starts != kNoColumn) {  // Tokens can be chosen only where a word starts.
    LabelRule rule = planner.label_rules.front();
    rule.masks[rule.mask_count++] = planner.sources.word_starts;
    counts = count_labels(exec, planner.sources, {rule}, pieces.table(), allocate<u32>(exec, pieces.count),
                          planner.setup.totals.tokens);
  }
  return static_cast<i64>(
      exec.summarise(pieces.count, CountUnlabelled{pieces.table(), counts.data(), pieces.count}).sum);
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

template <class Objective>
struct CountDrawnLabels {
  Sources sources;
  PieceTable pieces;
  Objective objective;
  u64 key;
  u32* counts;
  SNUG_HD void operator()(i64 i) const {
    const Piece piece = pieces[static_cast<u32>(i)];
    counts[i] = objective.count_labels(Tokens::of(sources, 0, piece), piece_key(key, piece));
  }
};

// The CPU has a faster overload with the same result.
template <class Exec, class Objective>
void count_drawn_labels(Exec& exec, u32 count, const CountDrawnLabels<Objective>& drawn) {
  exec.for_each(count, drawn);
}

// Whether the set-up's counts of labels do not hold for every epoch.
inline bool counts_each_epoch(const Planner& planner) {
  const auto draws = []<class Objective>(const Objective& objective) {
    if constexpr (CountsEachEpoch<Objective>) return objective.counts_each_epoch();
    return false;
  };
  return cuts_afresh(planner.setup.options) || crops(planner.setup.options) ||
         std::visit(draws, planner.objective);
}

// Into the array that the plan has for them.
template <class Exec>
void count_epoch_labels(Exec& exec, const Planner& planner, const EpochPlan& plan) {
  Sources sources = planner.sources;
  sources.sequences.draw_crops(plan.arrangement.key);
  exec.guard_reads(sources.guarded);
  const Pieces& pieces = plan.pieces;
  const auto count = [&]<class Objective>(const Objective& objective) {
    if constexpr (CountsEachEpoch<Objective>) {
      const CountDrawnLabels<Objective> drawn{sources, pieces.table(), objective, plan.arrangement.key,
                                              pieces.labels.data()};
      if (objective.counts_each_epoch()) return count_drawn_labels(exec, pieces.count, drawn);
    }
    count_labels(exec, sources, planner.label_rules, pieces.table(), pieces.labels,
                 planner.setup.totals.tokens);
  };
  std::visit(count, planner.objective);
}

}  // namespace snugbatch::detail

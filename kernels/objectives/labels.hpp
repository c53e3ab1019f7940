// Counts each piece's labels once, so that no step has to wait to learn the divisor of its loss.
#pragma once

#include <array>

#include "common/executor.hpp"
#include "pieces/sources.hpp"

namespace snugbatch::detail {

// Which tokens of a sequence carry a label. Each column that is named can only take labels away.
struct LabelRule {
  bool counted = false;         // If false, none of them does.
  u8 first = 0;                 // The first position with a label.
  ColumnId prompt = kNoColumn;  // Counts leading tokens that have none.
  ColumnId labels = kNoColumn;  // None where this is -100.
  ColumnId mask = kNoColumn;    // None where this is 0.
  ColumnId ids = kNoColumn;     // None where this is a special id.

  [[nodiscard]] SNUG_HD bool reads_tokens() const {
    return labels != kNoColumn || mask != kNoColumn || ids != kNoColumn;
  }
};

using LabelRules = std::array<LabelRule, kMaxSequences>;

// Adds one sequence's labels to each piece's count.
struct CountLabels {
  Sources sources;
  PieceTable pieces;
  u32 sequence;
  LabelRule rule;
  bool first_sequence;
  u32* counts;

  struct Range {
    u32 size;   // Tokens that have to be read.
    u32 known;  // Labels that need no reading.
    i32 first;
    Span span;
    Values labels;
    Values mask;
    Values ids;
  };

  [[nodiscard]] SNUG_HD Range range(i64 i) const {
    const Tokens tokens = Tokens::of(sources, sequence, pieces[static_cast<u32>(i)]);
    const i32 first = greater<i32>(tokens.leading(rule.prompt), rule.first);
    const auto candidates = static_cast<u32>(greater(tokens.span.length - first, 0));
    if (!rule.reads_tokens()) return {0, candidates, first, {}, {}, {}, {}};
    const auto values = [&](ColumnId id) {
      return id == kNoColumn ? Values{} : sources.column(id, tokens.shard);
    };
    return {candidates, 0, first, tokens.span, values(rule.labels), values(rule.mask), values(rule.ids)};
  }

  // The tests are multiplied, since a branch on a token's value would often be predicted wrongly.
  [[nodiscard]] SNUG_HD Tally item(const Range& range, u32 k) const {
    const i64 source = range.span.source(range.first + static_cast<i32>(k));
    u32 labelled = 1;
    if (rule.labels != kNoColumn) labelled *= range.labels[source] != kNoLabel ? 1 : 0;
    if (rule.mask != kNoColumn) labelled *= range.mask[source] != 0 ? 1 : 0;
    if (rule.ids != kNoColumn) labelled *= sources.special.contains(range.ids[source]) ? 0 : 1;
    return {0, labelled};
  }

  SNUG_HD void store(i64 i, const Range& range, Tally tally) const {
    counts[i] = (first_sequence ? 0 : counts[i]) + range.known + tally.sum;
  }
};

// `tokens` is about how many the pieces have in all.
template <class Exec>
Array<u32> count_labels(Exec& exec, const Sources& sources, const LabelRules& rules, PieceTable pieces,
                        u32 count, i64 tokens) {
  const Array<u32> counts = allocate<u32>(exec, count);
  bool first = true;
  for (u32 i = 0; i < kMaxSequences; ++i) {
    if (!rules[i].counted) continue;
    exec.tally_ranges(count, rules[i].reads_tokens() ? tokens / greater(count, 1U) : 0,
                      CountLabels{sources, pieces, i, rules[i], std::exchange(first, false), counts.data()});
  }
  return counts;
}

}  // namespace snugbatch::detail

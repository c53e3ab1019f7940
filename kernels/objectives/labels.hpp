// Counts each piece's labels once, so that no step has to wait to learn the divisor of its loss.
#pragma once

#include <vector>

#include "common/executor.hpp"
#include "pieces/sources.hpp"

namespace snugbatch::detail {

// Which tokens of a sequence carry a label. Each column that is named can only take labels away.
struct LabelRule {
  u8 sequence = 0;
  bool per_example = false;  // A piece has at most one label, which is its example's entry in `labels`.
  u8 first = 0;              // The first position with a label.
  bool carries = false;      // The token after a cut has a label too, which the piece's last cell predicts.
  ColumnId prompt = kNoColumn;  // Counts leading tokens that have none.
  ColumnId labels = kNoColumn;  // None where this is -100 or `ignored`.
  ColumnId ids = kNoColumn;     // None where this is a special id.
  u8 mask_count = 0;
  ColumnId masks[kMaxLossMasks] = {};  // None where any of these is 0.
  i64 ignored = kNoLabel;

  [[nodiscard]] SNUG_HD bool reads_tokens() const {
    return labels != kNoColumn || mask_count > 0 || ids != kNoColumn;
  }
};

using LabelRules = std::vector<LabelRule>;

// Adds one rule's labels to each piece's count.
struct CountLabels {
  Sources sources;
  PieceTable pieces;
  LabelRule rule;
  bool first_rule;
  u32* counts;

  struct Range {
    u32 size;   // Values that have to be read.
    u32 known;  // Labels that need no reading.
    i32 first;
    u32 shard;
    Span span;
    Values labels;
    Values ids;
  };

  [[nodiscard]] SNUG_HD Range range(i64 i) const {
    Tokens tokens = Tokens::of(sources, rule.sequence, pieces[static_cast<u32>(i)]);
    if (rule.carries) tokens = tokens.with_next();
    const Span span = rule.per_example ? Span{tokens.piece.example, 1, 1, 0} : tokens.span;
    const i32 first = rule.per_example ? 0
                                       : greater(greater<i32>(tokens.leading(rule.prompt), rule.first),
                                                 tokens.repeated_first);
    const auto candidates =
        static_cast<u32>(greater((rule.per_example ? 1 : tokens.end_of_new()) - first, 0));
    if (!rule.reads_tokens()) return {0, candidates, first, 0, {}, {}, {}};
    const auto values = [&](ColumnId id) {
      return id == kNoColumn ? Values{} : sources.column(id, tokens.shard);
    };
    return {candidates, 0, first, tokens.shard, span, values(rule.labels), values(rule.ids)};
  }

  // The tests are multiplied, since a branch on a token's value would often be predicted wrongly.
  [[nodiscard]] SNUG_HD Tally item(const Range& range, u32 k) const {
    const i64 source = range.span.source(range.first + static_cast<i32>(k));
    u32 labelled = 1;
    if (rule.labels != kNoColumn) {
      const i64 label = range.labels[source];
      labelled *= (label != kNoLabel ? 1 : 0) * (label != rule.ignored ? 1 : 0);
    }
    for (u32 i = 0; i < rule.mask_count; ++i)
      labelled *= sources.column(rule.masks[i], range.shard)[source] != 0 ? 1 : 0;
    if (rule.ids != kNoColumn) labelled *= sources.special.contains(range.ids[source]) ? 0 : 1;
    return {0, labelled};
  }

  SNUG_HD void store(i64 i, const Range& range, Tally tally) const {
    counts[i] = (first_rule ? 0 : counts[i]) + range.known + tally.sum;
  }
};

// Fills and returns `counts`, which has an entry for each piece. `tokens` is about how many they have in all.
template <class Exec>
Array<u32> count_labels(Exec& exec, const Sources& sources, const LabelRules& rules, PieceTable pieces,
                        const Array<u32>& counts, i64 tokens) {
  const auto count = static_cast<u32>(counts.size());
  for (const LabelRule& rule : rules) {
    exec.tally_ranges(count, rule.reads_tokens() && !rule.per_example ? tokens / greater(count, 1U) : 0,
                      CountLabels{sources, pieces, rule, &rule == rules.data(), counts.data()});
  }
  return counts;
}

}  // namespace snugbatch::detail

// Counts each piece's labels once, so that no step has to wait to learn its loss's divisor.
#pragma once

#include "plan/blueprint.hpp"

namespace snugbatch::detail {

// Adds one sequence's labels to each piece's count.
struct CountLabels {
  PieceTable pieces;
  Sequence sequence;
  Goal goal;
  MaskableIndex maskable;
  bool first_sequence;
  u32* labels;

  struct Range {
    u32 size;  // Tokens that have to be read.
    u32 known;
    i32 first;
    Span span;
  };

  [[nodiscard]] SNUG_HD Range range(i64 i) const {
    const Piece piece = pieces[static_cast<u32>(i)];
    const Span span = sequence.span(piece);
    if (goal == Goal::masked) return {0, maskable.in(span), 0, span};
    // Nothing predicts a piece's first token.
    const i32 first = goal == Goal::causal ? greater(sequence.prompt_tokens(piece, span), 1) : 0;
    const auto candidates = static_cast<u32>(greater(span.length - first, 0));
    if (sequence.labels.present() || sequence.loss_mask.present()) return {candidates, 0, first, span};
    return {0, candidates, first, span};
  }

  [[nodiscard]] SNUG_HD Tally item(const Range& range, u32 k) const {
    const i64 source = range.span.source(range.first + static_cast<i32>(k));
    const bool ignored = sequence.labels.present() && sequence.labels[source] == kNoLabel;
    return {0, !ignored && sequence.counts_in_loss(source) ? 1U : 0U};
  }

  SNUG_HD void store(i64 i, const Range& range, Tally tally) const {
    labels[i] = (first_sequence ? 0 : labels[i]) + range.known + tally.sum;
  }
};

// The parts of a split example are still side by side.
struct CountUnlabelled {
  PieceTable pieces;
  const u32* labels;
  u32 count;
  SNUG_HD i64 operator()(i64 i) const {
    auto piece = static_cast<u32>(i);
    if (pieces[piece].skip != 0) return 0;
    while (labels[piece] == 0) {
      if (++piece == count || pieces[piece].skip == 0) return 1;
    }
    return 0;
  }
};

template <class Exec>
Array<u32> count_labels(Exec& exec, PieceTable pieces, u32 count, i64 tokens, const Recipe& recipe,
                        MaskableIndex maskable) {
  const Array<u32> labels = allocate<u32>(exec, count);
  bool first = true;
  for (u32 i = 0; i < recipe.task.sequences.count; ++i) {
    if (((recipe.labelled_sequences >> i) & 1) == 0) continue;
    const Sequence& sequence = recipe.task.sequences.each[i];
    const bool reads_tokens = sequence.labels.present() || sequence.loss_mask.present();
    exec.tally_ranges(count, reads_tokens ? tokens / greater(count, 1U) : 0,
                      CountLabels{pieces, sequence, recipe.task.goal, maskable, first, labels.data()});
    first = false;
  }
  return labels;
}

template <class Exec>
void index_maskable_tokens(Exec& exec, const Recipe& recipe, Blueprint& blueprint) {
  const i64 words = (recipe.tokens / 32) + 1;
  const Array<u32> special_ids = upload(exec, recipe.special_ids);
  blueprint.maskable_bits = allocate<u32>(exec, words, "the index of special tokens");
  blueprint.maskable_counts = allocate<u32>(exec, words, "the index of special tokens");
  exec.for_each(words, IndexMaskable{recipe.ids, recipe.tokens, special_ids.data(),
                                     static_cast<u32>(special_ids.size()), blueprint.maskable_bits.data(),
                                     blueprint.maskable_counts.data()});
  exec.scan(blueprint.maskable_counts);
  blueprint.masking.index = {blueprint.maskable_bits.data(), blueprint.maskable_counts.data()};
}

}  // namespace snugbatch::detail

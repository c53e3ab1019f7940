// Counts each piece's labels once, so that no step has to wait to learn its loss's divisor.
#pragma once

#include <algorithm>

#include "corpus/checks.hpp"
#include "plan/blueprint.hpp"
#include "plan/fingerprint.hpp"

namespace snugbatch::detail {

// Adds one sequence's labels to each piece's count.
struct CountLabels {
  PieceTable pieces;
  const Sequence* shards;  // The sequence, as each shard of the corpus holds it.
  const u32* shard_starts;
  u32 shard_count;
  Goal goal;
  SpecialIds special;
  bool first_sequence;
  u32* labels;

  struct Range {
    u32 size;  // Tokens that have to be read.
    u32 known;
    i32 first;
    Span span;
    const Sequence* sequence;
  };

  [[nodiscard]] SNUG_HD Range range(i64 i) const {
    const Piece piece = pieces[static_cast<u32>(i)];
    const Sequence& sequence = shards[last_starting_by(shard_starts, shard_count, piece.example)];
    const Span span = sequence.span(piece);
    // Nothing predicts a piece's first token.
    const i32 first = goal == Goal::causal ? greater(sequence.prompt_tokens(piece, span), 1) : 0;
    const auto candidates = static_cast<u32>(greater(span.length - first, 0));
    const bool reads = sequence.ids.present() || sequence.labels.present() || sequence.loss_mask.present();
    return {reads ? candidates : 0, reads ? 0 : candidates, first, span, &sequence};
  }

  [[nodiscard]] SNUG_HD Tally item(const Range& range, u32 k) const {
    const Sequence& sequence = *range.sequence;
    const i64 source = range.span.source(range.first + static_cast<i32>(k));
    if (goal == Goal::masked) return {0, special.contains(sequence.ids[source]) ? 0U : 1U};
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
      ++piece;
      if (piece == count || pieces[piece].skip == 0) return 1;
    }
    return 0;
  }
};

inline bool labels_need_tokens(const SequenceSources& sources) {
  return sources.ids != nullptr || sources.labels != nullptr || sources.loss_mask != nullptr;
}

template <class Exec>
Array<u32> count_labels(Exec& exec, PieceTable pieces, u32 count, i64 tokens, const Recipe& recipe) {
  const Array<u32> labels = allocate<u32>(exec, count);
  const Array<u32> special = upload(exec, recipe.special_ids);
  const Array<u32> shard_starts = upload(exec, recipe.corpus->shard_starts);
  bool first = true;
  for (u32 i = 0; i < recipe.task.sequences.count; ++i) {
    if (((recipe.labelled_sequences >> i) & 1) == 0) continue;
    std::vector<Sequence> in_shards(recipe.corpus->shard_starts.size());
    for (std::size_t shard = 0; shard < in_shards.size(); ++shard)
      in_shards[shard] = recipe.sequence_in_shard(i, shard);
    const Array<Sequence> shards = upload(exec, in_shards);
    exec.tally_ranges(count, labels_need_tokens(recipe.sequence_sources[i]) ? tokens / greater(count, 1U) : 0,
                      CountLabels{pieces,
                                  shards.data(),
                                  shard_starts.data(),
                                  static_cast<u32>(shards.size()),
                                  recipe.task.goal,
                                  {special.data(), static_cast<u32>(special.size())},
                                  first,
                                  labels.data()});
    first = false;
  }
  return labels;
}

// On the host, where tokens may have to come from a disk, the corpus's cache spares later loaders the scan.
template <class Exec>
Array<u32> count_or_recall_labels(Exec& exec, const Blueprint& blueprint, const Recipe& recipe,
                                  const PlanOptions& options) {
  const Pieces& pieces = blueprint.pieces;
  const ScanCache* cache = recipe.corpus->cache.get();
  const bool cached =
      cache != nullptr && !recipe.corpus->device.cuda &&
      std::any_of(recipe.sequence_sources.begin(), recipe.sequence_sources.end(), labels_need_tokens);
  const std::string key = cached ? label_counts_key(recipe, options) : "";
  if (const auto found = cached ? cache->find(key) : std::nullopt;
      found && found->size() == pieces.count * sizeof(u32)) {
    const Array<u32> labels = allocate<u32>(exec, pieces.count);
    exec.copy(labels.data(), found->data(), found->size());
    return labels;
  }
  const Array<u32> labels = count_labels(exec, pieces.table(), pieces.count, blueprint.census.tokens, recipe);
  if (cached) cache->store(key, std::as_bytes(std::span(labels.data(), pieces.count)));
  return labels;
}

template <class Exec>
void index_maskable_tokens(Exec& exec, const Recipe& recipe, Blueprint& blueprint) {
  const ColumnData& ids = *recipe.sequence_sources[0].ids;
  const i64 words = (ids.count / 32) + 1;
  const Array<u32> special = upload(exec, recipe.special_ids);
  blueprint.maskable_bits = allocate<u32>(exec, words, "the index of special tokens");
  blueprint.maskable_counts = allocate<u32>(exec, words, "the index of special tokens");
  exec.for_each(words, IndexMaskable{values_of(ids),
                                     ids.count,
                                     {special.data(), static_cast<u32>(special.size())},
                                     blueprint.maskable_bits.data(),
                                     blueprint.maskable_counts.data()});
  exec.scan(blueprint.maskable_counts);
  blueprint.masking.index = {blueprint.maskable_bits.data(), blueprint.maskable_counts.data()};
}

}  // namespace snugbatch::detail

#include "corpus/schema.hpp"

#include <algorithm>

#include "common/errors.hpp"
#include "common/limits.hpp"

namespace snugbatch::detail {
namespace {

SequenceSchema target_sequence(const CorpusData& corpus) {
  const ColumnData& labels = corpus.at("labels", "Seq2Seq");
  if (!labels.ragged || !is_integer(labels.dtype())) refuse("Seq2Seq needs 'labels' to be ragged integers");
  return {.ids = &labels, .prefix = "decoder_", .is_target = true};
}

// The sequence with the longest prefix that the column's name starts with.
SequenceSchema& sequence_for(const ColumnData& column, std::vector<SequenceSchema>& sequences) {
  SequenceSchema* best = nullptr;
  for (SequenceSchema& sequence : sequences) {
    if (!column.name.starts_with(sequence.prefix)) continue;
    if (best == nullptr || sequence.prefix.size() > best->prefix.size()) best = &sequence;
  }
  if (best == nullptr) {
    refuse("ragged column '", column.name, "' carries no sequence's prefix, such as '",
           sequences.front().prefix, "'; rename it, or leave it out with select");
  }
  return *best;
}

}  // namespace

const ColumnData& Schema::column_for(u32 sequence, const std::string& name, std::string_view option,
                                     bool may_share) const {
  const std::string own = sequences[sequence].prefix + name;
  return corpus->at(may_share && corpus->find(own) == nullptr ? name : own, option);
}

Schema make_schema(const CorpusData& corpus, bool labels_are_target, const RefuseLengths& refuse_lengths) {
  std::vector<SequenceSchema> sequences;
  for (const ColumnData& column : corpus.columns) {
    if (!names_token_ids(column.name)) continue;
    sequences.push_back({.ids = &column, .prefix = column.name.substr(0, column.name.size() - kIds.size())});
  }
  // The plan depends on the order of the sequences, and a corpus folder does not keep the order of columns.
  std::ranges::sort(sequences, {}, &SequenceSchema::prefix);
  if (sequences.empty()) {
    refuse("no column is named 'input_ids' or '<prefix>input_ids'; the corpus has ",
           list_names(corpus.columns));
  }
  if (labels_are_target) sequences.push_back(target_sequence(corpus));
  require_within("the number of sequences", std::ssize(sequences), 1, kMaxSequences);

  for (const ColumnData& column : corpus.columns) {
    if (!column.ragged || std::ranges::count(sequences, &column, &SequenceSchema::ids) > 0) continue;
    SequenceSchema& sequence = sequence_for(column, sequences);
    if (column.offsets.data != sequence.ids->offsets.data) refuse_lengths(column, *sequence.ids);
    sequence.aligned.push_back(&column);
    if (column.name == sequence.prefix + "attention_mask") sequence.mask = &column;
    if (name_in_batch(column) == sequence.prefix + "labels") sequence.labels = &column;
  }
  return {&corpus, std::move(sequences)};
}

}  // namespace snugbatch::detail

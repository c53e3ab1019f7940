#include "corpus/schema.hpp"

#include <algorithm>

#include "common/errors.hpp"
#include "common/limits.hpp"

namespace snugbatch::detail {
namespace {

SequenceSchema target_sequence(const CorpusData& corpus) {
  const ColumnData& labels = target_of(corpus);
  if (!labels.ragged || !is_integer(labels.dtype()))
    refuse("Seq2Seq needs '", labels.name, "' to be ragged integers");
  return {.ids = &labels, .prefix = std::string(kDecoderPrefix), .is_target = true};
}

[[noreturn]] void refuse_without_prefix(const Schema& schema, const ColumnData& column) {
  refuse(column.ragged ? "ragged " : "", "column '", column.name, "' carries no sequence's prefix, such as '",
         schema.sequences.front().prefix, "'; rename it, or leave it out with select or columns=");
}

void align(Schema& schema, const ColumnData& column, const RefuseLengths& refuse_lengths) {
  const SequenceSchema& last = schema.sequences.back();
  const bool masks_target = last.is_target && column.name == mask_name_of(*last.ids);
  const std::optional<u32> index = masks_target ? schema.size() - 1 : schema.sequence_named_in(column.name);
  if (!index) refuse_without_prefix(schema, column);
  SequenceSchema& sequence = schema.sequences[*index];
  if (column.offsets.data != sequence.ids->offsets.data) refuse_lengths(column, *sequence.ids);
  sequence.aligned.push_back(&column);
  if (&column == mask_of(*schema.corpus, *sequence.ids)) sequence.mask = &column;
  if (is_labels(*schema.corpus, column)) sequence.labels.push_back(&column);
}

}  // namespace

std::optional<u32> Schema::sequence_named_in(std::string_view name) const {
  std::optional<u32> best;
  for (u32 i = 0; i < size(); ++i) {
    if (!name.starts_with(sequences[i].prefix)) continue;
    if (!best || sequences[i].prefix.size() > sequences[*best].prefix.size()) best = i;
  }
  return best;
}

u32 Schema::sequence_called(const std::string& name, std::string_view option) const {
  for (u32 i = 0; i < size(); ++i) {
    if (sequences[i].ids->name == name) return i;
  }
  refuse(option, " names '", name, "', which is not a sequence",
         name == "labels" ? "; labels with lengths of their own need the Seq2Seq objective" : "");
}

u32 Schema::sequence_indexed_by(const ColumnData& column) const {
  if (const auto named = sequence_named_in(column.name)) return *named;
  if (std::ranges::count(sequences, false, &SequenceSchema::is_target) > 1)
    refuse_without_prefix(*this, column);
  return 0;
}

const SequenceSchema* Schema::stored_decoder_ids() const {
  const auto found = std::ranges::find_if(sequences, [&](const SequenceSchema& each) {
    return each.feeds_decoder() && !each.is_target &&
           each.ids->offsets.data == sequences.back().ids->offsets.data;
  });
  return found == sequences.end() ? nullptr : &*found;
}

const ColumnData& Schema::column_for(u32 sequence, const std::string& name, std::string_view option,
                                     bool may_share) const {
  const std::string own = sequences[sequence].prefix + name;
  return corpus->at(may_share && corpus->find(own) == nullptr ? name : own, option);
}

const ColumnData& target_of(const CorpusData& corpus) {
  const ColumnData* target = corpus.find("labels");
  if (target != nullptr && is_labels(corpus, *target)) return *target;
  target = nullptr;
  for (const ColumnData& column : corpus.columns) {
    if (column.declared != Role::labels || (!column.ragged && column.trailing_shape.empty())) continue;
    if (target != nullptr) {
      refuse("Seq2Seq has one target, but both '", target->name, "' and '", column.name,
             "' have the role labels; rename the target to 'labels'");
    }
    target = &column;
  }
  if (target == nullptr) {
    refuse("Seq2Seq names the column 'labels', but the corpus has ", list_names(corpus.columns),
           "; give the targets the role labels");
  }
  return *target;
}

Schema make_schema(const CorpusData& corpus, bool labels_are_target, const RefuseLengths& refuse_lengths) {
  Schema schema{&corpus};
  std::vector<SequenceSchema>& sequences = schema.sequences;
  for (const ColumnData& column : corpus.columns) {
    if (is_sequence(column)) sequences.push_back({.ids = &column, .prefix = prefix_of(corpus, column)});
  }
  // The plan depends on the order of the sequences, and a corpus folder does not keep the order of columns.
  std::ranges::sort(sequences, {}, &SequenceSchema::prefix);
  if (sequences.empty()) {
    refuse("no column is named 'input_ids' or '<prefix>input_ids', or has the role sequence; the corpus has ",
           list_names(corpus.columns),
           "; give the role sequence to ids of another name, or to frames with time first, such as a "
           "waveform of shape [T], not [1, T]");
  }
  if (labels_are_target) sequences.push_back(target_sequence(corpus));
  require_within("the number of sequences", std::ssize(sequences), 1, kMaxSequences);

  for (const ColumnData& column : corpus.columns) {
    if (column.ragged && std::ranges::count(sequences, &column, &SequenceSchema::ids) == 0)
      align(schema, column, refuse_lengths);
  }
  return schema;
}

}  // namespace snugbatch::detail

// Finds the tokens of data that was stored with padding. The corpus is left as it is: a loader reads each
// example's range of it, at no cost to a step.
//
//     input_ids       0 0 5 6   7 8 9 0
//     attention_mask  0 0 1 1   1 1 1 0      begins {2, 4}, ends {4, 7}
#pragma once

#include <algorithm>

#include "common/fill.hpp"
#include "corpus/shapes.hpp"
#include "corpus/token_ranges.hpp"

namespace snugbatch::detail {

// Finds where each row's tokens end or, in a second pass, where they begin. The second pass also counts the
// ones of a mask, which must fill the range.
struct FindEdge {
  Values values;
  bool is_mask;  // If not, the values are labels, and the negative ones are padding.
  i64 one;
  const i64* offsets;
  i64* ends;
  i64* begins;  // Null in the first pass.
  u32* ones;

  struct Range {
    u32 size;
    i64 first;
  };

  [[nodiscard]] SNUG_HD Range range(i64 i) const {
    return {static_cast<u32>((begins == nullptr ? offsets[i + 1] : ends[i]) - offsets[i]), offsets[i]};
  }
  [[nodiscard]] SNUG_HD Tally item(const Range& range, u32 k) const {
    const i64 value = values[range.first + k];
    const u32 real = (is_mask ? value != 0 : value >= 0) ? 1 : 0;
    return {real * (begins == nullptr ? k + 1 : range.size - k), value == one ? 1U : 0U};
  }
  SNUG_HD void store(i64 i, const Range& range, Tally tally) const {
    if (begins == nullptr) {
      ends[i] = range.first + tally.greatest;
      return;
    }
    begins[i] = ends[i] - tally.greatest;
    ones[i] = tally.sum;
  }
};

struct FindHole {
  TokenRanges ranges;
  const u32* ones;
  SNUG_HD i64 operator()(i64 i) const {
    return i64{ones[i]} != ranges.length(static_cast<u32>(i)) ? i : kNotFound;
  }
};

// The first label in a row's padding that is neither negative nor `other_than`, as its index.
struct FindLabelInPadding {
  Values labels;
  TokenRanges ranges;
  u32 first_example;
  i64 other_than;

  [[nodiscard]] SNUG_HD i64 search(i64 begin, i64 end) const {
    for (i64 k = begin; k < end; ++k) {
      if (labels[k] >= 0 && labels[k] != other_than) return k;
    }
    return kNotFound;
  }
  SNUG_HD i64 operator()(i64 i) const {
    const i64 row = first_example + i;
    return lesser(search(ranges.offsets[row], ranges.begins[row]),
                  search(ranges.ends[row], ranges.offsets[row + 1]));
  }
};

struct WriteLength {
  TokenRanges ranges;
  i64* lengths;
  SNUG_HD void operator()(i64 i) const { lengths[i] = ranges.length(static_cast<u32>(i)); }
};

// Calls `visit(shard, its first example, its examples)`.
template <class Visit>
void for_each_shard(const CorpusData& corpus, const Visit& visit) {
  const std::vector<u32>& starts = corpus.shard_starts;
  for (std::size_t i = 0; i < starts.size(); ++i)
    visit(i, starts[i], (i + 1 < starts.size() ? starts[i + 1] : corpus.size) - starts[i]);
}

// Both passes, over `count` rows of about `width` values.
template <class Exec>
void find_edges(Exec& exec, FindEdge edge, i64 count, i64 width) {
  i64* begins = std::exchange(edge.begins, nullptr);
  exec.tally_ranges(count, width, edge);
  edge.begins = begins;
  exec.tally_ranges(count, width, edge);
}

// The ranges that a mask's ones cover, or that lie between the negative ends of labels.
template <class Exec>
TokenRanges find_ranges(Exec& exec, const CorpusData& corpus, const ColumnData& column, bool is_mask,
                        Storage& storage) {
  if (is_mask && column.least == 0 && column.greatest == 0) {
    refuse("'", column.name,
           "' is 0 throughout, so no example would have a token; a mask is 1 on tokens and 0 on padding. "
           "Mend it, or rename the column to pass it on");
  }
  const i64* offsets = offsets_of(column);
  i64* begins = storage.keep(allocate<i64>(exec, corpus.size, "the ranges of padded examples"));
  i64* ends = storage.keep(allocate<i64>(exec, corpus.size, "the ranges of padded examples"));
  const Array<u32> ones = allocate<u32>(exec, corpus.size);
  const i64 one = bits_of(1, column.dtype(), "a mask");
  for_each_shard(corpus, [&](std::size_t shard, u32 first, i64 count) {
    const FindEdge edge{values_of(column, shard), is_mask, one, offsets + first, ends + first, begins + first,
                        ones.data() + first};
    find_edges(exec, edge, count, column.count / corpus.size);
  });
  const TokenRanges ranges{offsets, begins, ends};
  if (const auto row =
          is_mask ? find_least(exec, corpus.size, FindHole{ranges, ones.data()}) : std::nullopt) {
    refuse("'", column.name, "' has a hole, or a value other than 0 and 1, in example ", *row,
           ", but only zeros at its ends can be padding; mend that row, or rename the column to pass it on");
  }
  return ranges;
}

// Padding may have any negative label, or one pad id throughout. Anything else would be lost with it, as when
// targets were padded to the same width as their inputs.
template <class Exec>
void require_no_labels_in_padding(Exec& exec, const CorpusData& corpus, const ColumnData& labels,
                                  const TokenRanges& ranges, const ColumnData& mask) {
  i64 pad = -1;
  for_each_shard(corpus, [&](std::size_t shard, u32 first, i64 count) {
    const Values values = values_of(labels, shard);
    while (const auto found = find_least(exec, count, FindLabelInPadding{values, ranges, first, pad})) {
      const i64 value = download_value(exec, values, *found);
      if (pad < 0) {
        pad = std::max<i64>(value, 0);
        continue;
      }
      const i64 example = exec.summarise(corpus.size, FindExampleHolding{ranges.offsets, *found}).least;
      refuse("'", labels.name, "' has labels where '", mask.name, "' is 0, such as the value ", value,
             " in example ", example,
             ", and removing the padding would lose them. If they are targets with lengths of their own, as "
             "in translation, use a Loader with the Seq2Seq objective; only if they mean nothing, set them "
             "to -100");
    }
  });
}

// The column that says where a sequence's padding is: a mask, a target itself, or null if there is none.
inline const ColumnData* padding_marker(const Schema& schema, const SequenceSchema& sequence,
                                        bool inputs_are_padded) {
  const SequenceSchema* decoder = sequence.is_target ? schema.stored_decoder_ids() : nullptr;
  const ColumnData* mask = decoder != nullptr ? decoder->mask : sequence.mask;
  if (marks_padding(mask)) return mask;
  // Beside ids without padding, a target keeps its length, on which saved states rest.
  const bool may_be_padded =
      inputs_are_padded || std::ranges::any_of(schema.sequences, &SequenceSchema::holds_frames);
  const bool marks_itself = sequence.is_target && decoder == nullptr && sequence.ids->least < 0;
  return marks_itself && may_be_padded && sequence.ids->count > 0 ? sequence.ids : nullptr;
}

// The labels that would be lost where a sequence's mask is 0.
inline std::vector<const ColumnData*> labels_under_mask(const SequenceSchema& sequence) {
  std::vector<const ColumnData*> labels = sequence.is_target ? std::vector{sequence.ids} : sequence.labels;
  std::erase_if(labels, [](const ColumnData* column) { return !is_integer(column->dtype()); });
  return labels;
}

// One for each sequence. They point into `storage`.
template <class Exec>
std::vector<TokenRanges> find_token_ranges(Exec& exec, const Schema& schema, Storage& storage) {
  const CorpusData& corpus = *schema.corpus;
  std::vector<TokenRanges> all;
  for (const SequenceSchema& sequence : schema.sequences) {
    const ColumnData* marker =
        padding_marker(schema, sequence, std::ranges::any_of(all, &TokenRanges::padded));
    const bool is_mask = marker != nullptr && marker != sequence.ids;
    if (sequence.is_target && schema.makes_target) {
      all.push_back(all.front());
      continue;
    }
    all.push_back(marker != nullptr ? find_ranges(exec, corpus, *marker, is_mask, storage)
                                    : TokenRanges::whole(offsets_of(*sequence.ids)));
    if (!is_mask) continue;
    for (const ColumnData* labels : labels_under_mask(sequence))
      require_no_labels_in_padding(exec, corpus, *labels, all.back(), *marker);
  }
  return all;
}

// Of columns that seem to belong to the tokens, but are not cut or unpadded with them.
template <class Exec>
void warn_of_stray_columns(Exec& exec, const Schema& schema, const std::vector<TokenRanges>& ranges,
                           std::vector<std::string>& warnings) {
  const CorpusData& corpus = *schema.corpus;
  const ColumnData& ids = *schema.sequences.front().ids;
  for (const ColumnData& column : corpus.columns) {
    if (column.declared || column.ragged || column.trailing_shape.size() < 2) continue;
    if (ids.count == 0 || column.trailing_shape.front() * corpus.size != ids.entries()) continue;
    warnings.push_back(text("snugbatch: '", column.name, "' is as wide as ",
                            ranges.front().padded() ? "the padded '" : "'", ids.name,
                            "', but has several values a token, so it is passed on whole and may not line up "
                            "with the batch; give it the role per_token, or the role per_example to end this "
                            "warning"));
  }
  if (std::ranges::none_of(ranges, &TokenRanges::padded)) return;
  const SequenceSchema& last = schema.sequences.back();
  if (last.is_target && last.mask == nullptr && !ranges.back().padded() && corpus.size > 1 &&
      !find_least(exec, corpus.size, FindUnevenLength{ranges.back().offsets})) {
    warnings.push_back(text("snugbatch: the inputs are padded, and every example has ",
                            last.ids->count / corpus.size, " tokens in '", last.ids->name,
                            "', but nothing marks their padding, so it would be trained on; set it to -100, "
                            "or add a decoder_attention_mask"));
  }
}

// Of a ragged column. A sequence's padding is left out.
template <class Exec>
Buffer list_lengths(Exec& exec, const CorpusData& corpus, const ColumnData& column) {
  exec.guard_reads(corpus.if_mapped());
  Storage storage;
  const ColumnData* mask = is_sequence(column) ? mask_of(corpus, column) : nullptr;
  const TokenRanges ranges = marks_padding(mask) && mask->offsets.data == column.offsets.data
                                 ? find_ranges(exec, corpus, *mask, /*is_mask=*/true, storage)
                                 : TokenRanges::whole(offsets_of(column));
  const Array<i64> lengths = allocate<i64>(exec, corpus.size, "lengths");
  exec.for_each(corpus.size, WriteLength{ranges, lengths.data()});
  return lengths.buffer;
}

}  // namespace snugbatch::detail

// From examples to pieces: applies `indices` and `max_length`.
#pragma once

#include <algorithm>
#include <span>

#include "corpus/ingest.hpp"
#include "pieces/piece.hpp"
#include "snugbatch/options.hpp"

namespace snugbatch::detail {

struct Pieces {
  u32 count = 0;
  Array<u32> examples{};
  Array<u32> skips{};    // Absent if every piece is a whole example.
  Array<u32> lengths{};  // After truncation and with their gaps, sequence after sequence.
  Array<u32> labels{};   // How many each piece has. Absent unless tokens have labels.

  [[nodiscard]] PieceTable table() const {
    return {examples.data(), skips.data(), skips.size() > 0 ? lengths.data() : nullptr};
  }
  [[nodiscard]] u32* lengths_of(u32 sequence) const { return lengths.data() + (i64{sequence} * count); }
};

// Of the examples that `indices` names, before any is dropped.
struct Totals {
  i64 examples = 0;
  i64 tokens = 0;
  i64 truncated_tokens = 0;
  i64 unlabelled_examples = 0;
  i64 removed_padding = 0;
  i64 cut_positions = 0;
};

// Whether each epoch cuts the examples anew. `max_length` is then the width of a row, and limits no example.
inline bool cuts_afresh(const PlanOptions& options) { return options.layout == Layout::concatenated; }

// Whether an example may come in several pieces.
inline bool cuts_examples(const PlanOptions& options) {
  return cuts_afresh(options) || options.overlong == Overlong::split;
}

// Context parallelism cuts each segment into this many equal chunks.
inline u32 context_multiple(const PlanOptions& options) {
  return options.context_size > 1 ? 2 * static_cast<u32>(options.context_size) : 1;
}

// A plan counts each piece's length as rounded up to this. The cells that this adds are the piece's *gap*. A
// padded row is rounded up as a whole.
inline u32 piece_multiple(const PlanOptions& options) {
  return options.layout == Layout::padded ? 1 : context_multiple(options);
}

// For advice, which must not be refused in its turn.
inline std::string_view overlong_choices(const Schema& schema) {
  return schema.size() == 1 && !schema.corpus->only_lengths ? "truncate, split or drop" : "truncate or drop";
}

inline Sequences limit_sequences(const Schema& schema, const std::vector<TokenRanges>& ranges,
                                 const PlanOptions& options) {
  const MaxLength& limits = options.max_length;
  const auto name_of_ids = [](const SequenceSchema& each) { return each.ids->name; };
  for (const auto& [name, limit] : limits.by_sequence) {
    if (std::ranges::count(schema.sequences, name, name_of_ids) == 0)
      refuse("max_length names '", name, "', which is not a sequence");
  }
  Sequences sequences;
  for (const SequenceSchema& each : schema.sequences) {
    const auto own = limits.by_sequence.find(each.ids->name);
    const i64 given = own != limits.by_sequence.end() ? own->second : limits.all.value_or(kMaxStoredLength);
    const auto limit = static_cast<i32>(cuts_afresh(options) ? kMaxStoredLength : given);
    const auto keep = static_cast<i32>(options.truncation_keep);
    sequences.each[sequences.count] = {ranges[sequences.count], each.ids->count, limit,
                                       options.truncation_side == Side::left ? keep : limit - keep};
    ++sequences.count;
  }
  return sequences;
}

// The examples that `indices` names.
struct ChosenExamples {
  const u32* examples;
  Sequences sequences;

  [[nodiscard]] SNUG_HD i64 excess(i64 index, u32 sequence) const {
    const Sequence& each = sequences.each[sequence];
    return greater(each.ranges.length(examples[index]) - each.limit, 0);
  }

  [[nodiscard]] SNUG_HD i64 excess(i64 index) const {
    i64 sum = 0;
    for (u32 i = 0; i < sequences.count; ++i) sum += excess(index, i);
    return sum;
  }
};

struct CountTokens {
  ChosenExamples chosen;
  SNUG_HD i64 operator()(i64 i) const {
    i64 sum = 0;
    for (u32 s = 0; s < chosen.sequences.count; ++s)
      sum += chosen.sequences.each[s].ranges.length(chosen.examples[i]);
    return sum;
  }
};

struct CountPadding {
  const u32* examples;
  TokenRanges ranges;
  SNUG_HD i64 operator()(i64 i) const { return ranges.padding(examples[i]); }
};

struct CountExcess {
  ChosenExamples chosen;
  SNUG_HD i64 operator()(i64 i) const { return chosen.excess(i); }
};

struct FindOverlong {
  ChosenExamples chosen;
  u32 sequence;
  SNUG_HD i64 operator()(i64 i) const {
    return chosen.excess(i, sequence) > 0 ? chosen.examples[i] : kNotFound;
  }
};

// Leaves a 0 after the last example, for the scan to turn into the total.
struct CountParts {
  ChosenExamples chosen;
  i64 count;
  bool split;
  u32* parts;
  SNUG_HD i64 operator()(i64 i) const {
    const i64 excess = i < count ? chosen.excess(i) : 0;
    const i64 extra = split ? divide_up<i64>(excess, chosen.sequences.each[0].limit) : (excess > 0 ? -1 : 0);
    parts[i] = i < count ? static_cast<u32>(1 + extra) : 0;
    return parts[i];
  }
};

struct WritePart {
  const u32* chosen;
  Sequence sequence;
  const u32* first_parts;
  u32* examples;
  u32* skips;  // These two are null unless splitting.
  u32* lengths;

  [[nodiscard]] SNUG_HD static u32 range(u32 index) { return index; }
  SNUG_HD void item(u32 index, u32 part) const {
    const u32 piece = first_parts[index] + part;
    examples[piece] = chosen[index];
    if (skips == nullptr) return;
    const i32 skip = static_cast<i32>(part) * sequence.limit;
    skips[piece] = static_cast<u32>(skip);
    lengths[piece] = static_cast<u32>(lesser(sequence.ranges.length(chosen[index]) - skip, sequence.limit));
  }
};

// Needs the parts of a split example to be side by side still.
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

template <class Exec>
void refuse_overlong(Exec& exec, const ChosenExamples& chosen, i64 count, const Schema& schema) {
  for (u32 i = 0; i < chosen.sequences.count; ++i) {
    const Sequence& sequence = chosen.sequences.each[i];
    if (const auto example = find_least(exec, count, FindOverlong{chosen, i})) {
      refuse("example ", *example, " has ",
             download_one(exec, sequence.ranges.ends + *example) -
                 download_one(exec, sequence.ranges.begins + *example),
             " tokens in '", schema.sequences[i].ids->name, "' but max_length is ", sequence.limit,
             "; raise it, or set overlong to ", overlong_choices(schema));
    }
  }
}

template <class Exec>
Pieces drop_or_split(Exec& exec, const ChosenExamples& chosen, i64 count, bool split) {
  const Array<u32> first_parts = allocate<u32>(exec, count + 1);
  const u64 total = exec.summarise(count + 1, CountParts{chosen, count, split, first_parts.data()}).sum;
  if (total > kMaxExamples)
    refuse("splitting at max_length gives ", total, " parts, above the limit of ", kMaxExamples);
  exec.scan(first_parts);
  Pieces pieces{.count = static_cast<u32>(total)};
  pieces.examples = allocate<u32>(exec, pieces.count);
  if (split) pieces.skips = allocate<u32>(exec, pieces.count);
  if (split) pieces.lengths = allocate<u32>(exec, pieces.count);
  exec.for_each_in_ranges(first_parts.data(), static_cast<u32>(count), pieces.count,
                          WritePart{chosen.examples, chosen.sequences.each[0], first_parts.data(),
                                    pieces.examples.data(), pieces.skips.data(), pieces.lengths.data()});
  return pieces;
}

// In input order. The lengths of whole examples and all labels are left for later.
template <class Exec>
Pieces select_pieces(Exec& exec, const Schema& schema, const Sequences& sequences, const PlanOptions& options,
                     Totals& totals) {
  const Array<u32> examples =
      options.indices ? upload(exec, std::vector<u32>(options.indices->begin(), options.indices->end()))
                      : count_up(exec, schema.corpus->size);
  const ChosenExamples chosen{examples.data(), sequences};
  totals.examples = examples.size();
  totals.tokens = static_cast<i64>(exec.summarise(examples.size(), CountTokens{chosen}).sum);
  for (const Sequence& each : std::span(sequences.each).first(sequences.count)) {
    if (!each.ranges.padded()) continue;
    totals.removed_padding +=
        static_cast<i64>(exec.summarise(examples.size(), CountPadding{examples.data(), each.ranges}).sum);
  }
  const auto excess = static_cast<i64>(exec.summarise(examples.size(), CountExcess{chosen}).sum);
  if (excess > 0) {
    if (options.overlong == Overlong::error) refuse_overlong(exec, chosen, examples.size(), schema);
    if (options.overlong != Overlong::truncate) {
      return drop_or_split(exec, chosen, examples.size(), options.overlong == Overlong::split);
    }
    totals.truncated_tokens = excess;
  }
  return {.count = static_cast<u32>(examples.size()), .examples = examples};
}

}  // namespace snugbatch::detail

// From examples to pieces: applies `indices` and `max_length`.
#pragma once

#include <algorithm>
#include <span>

#include "corpus/ingest.hpp"
#include "pieces/added_tokens.hpp"
#include "pieces/limits.hpp"
#include "snugbatch/options.hpp"

namespace snugbatch::detail {

struct Pieces {
  u32 count = 0;
  Array<u32> examples{};
  Array<u32> skips{};    // Absent if every piece is a whole example.
  Array<u32> lengths{};  // After truncation and with their gaps, sequence after sequence.
  Array<u32> labels{};   // How many each piece has. Absent unless tokens have labels.
  Array<u32> stored{};   // The parts' lengths before corruption. Absent if `lengths` has them.

  [[nodiscard]] PieceTable table() const {
    if (stored.size() > 0) return {examples.data(), skips.data(), stored.data()};
    return {examples.data(), skips.data(), skips.size() > 0 ? lengths.data() : nullptr};
  }
  [[nodiscard]] u32* lengths_of(u32 sequence) const { return lengths.data() + (i64{sequence} * count); }
};

// Of the examples that `indices` names, before any is dropped.
struct Totals {
  i64 examples = 0;
  i64 tokens = 0;  // With those that repeats and corruption add.
  i64 repeated_tokens = 0;
  i64 truncated_tokens = 0;
  i64 unlabelled_examples = 0;
  i64 removed_padding = 0;
  i64 cut_positions = 0;
};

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
    i64 extra = excess > 0 ? -1 : 0;
    if (split && excess > 0) {
      const auto limit = static_cast<u32>(chosen.sequences.each[0].limit);
      extra = divide_up<i64>(excess, chosen.sequences.repeats.step(chosen.examples[i], limit));
    }
    parts[i] = i < count ? static_cast<u32>(1 + extra) : 0;
    return parts[i];
  }
};

struct WritePart {
  const u32* chosen;
  Sequence sequence;
  Repeats repeats;
  const u32* first_parts;
  u32* examples;
  u32* skips;  // These two are null unless splitting.
  u32* lengths;

  [[nodiscard]] SNUG_HD static u32 range(u32 index) { return index; }
  SNUG_HD void item(u32 index, u32 part) const {
    const u32 piece = first_parts[index] + part;
    examples[piece] = chosen[index];
    if (skips == nullptr) return;
    const auto skip = static_cast<i32>(part * repeats.step(chosen[index], static_cast<u32>(sequence.limit)));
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
  exec.for_each_in_ranges(
      first_parts.data(), static_cast<u32>(count), pieces.count,
      WritePart{chosen.examples, chosen.sequences.each[0], chosen.sequences.repeats, first_parts.data(),
                pieces.examples.data(), pieces.skips.data(), pieces.lengths.data()});
  return pieces;
}

// In input order. The lengths of whole examples and all labels are left for later.
template <class Exec>
Pieces select_pieces(Exec& exec, const Schema& schema, const Sequences& all, const PlanOptions& options,
                     Totals& totals) {
  const Sequences sequences = all.stored();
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
    if (sequences.repeats.any()) require_room(exec, sequences, examples);
    if (options.overlong != Overlong::truncate) {
      return drop_or_split(exec, chosen, examples.size(), options.overlong == Overlong::split);
    }
    totals.truncated_tokens = excess;
  }
  return {.count = static_cast<u32>(examples.size()), .examples = examples};
}

}  // namespace snugbatch::detail

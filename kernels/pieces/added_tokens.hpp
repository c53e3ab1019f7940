// Checks and counts the tokens that repeats and span corruption add to an example's own.
#pragma once

#include <algorithm>
#include <ranges>

#include "common/errors.hpp"
#include "common/executor.hpp"
#include "pieces/piece.hpp"

namespace snugbatch::detail {

struct FindNoRoom {
  const u32* examples;
  Sequence sequence;
  Repeats repeats;
  SNUG_HD i64 operator()(i64 i) const {
    const u32 example = examples[i];
    const bool is_split = sequence.ranges.length(example) > sequence.limit;
    return is_split && repeats.added(example) >= static_cast<u32>(sequence.limit) ? example : kNotFound;
  }
};

template <class Exec>
void require_room(Exec& exec, const Sequences& sequences, const Array<u32>& examples) {
  const Repeats& repeats = sequences.repeats;
  const auto found =
      find_least(exec, examples.size(), FindNoRoom{examples.data(), sequences.each[0], repeats});
  if (!found) return;
  refuse("example ", *found, " must be split, but its split_prefix of ",
         repeats.prefixes != nullptr ? download_one(exec, repeats.prefixes + *found) : repeats.prefix,
         ", the split_overlap of ", repeats.overlap, " and the split_suffix of ", repeats.suffix,
         " leave no room for a new token in a max_length of ", sequences.each[0].limit,
         "; raise it, or lower them");
}

// The result has the example in its high half, and the piece's length in its low half.
struct FindTooManySpans {
  PieceTable pieces;
  Sequence sequence;
  Corruption corruption;
  SNUG_HD i64 operator()(i64 i) const {
    const Piece piece = pieces[static_cast<u32>(i)];
    const auto tokens = static_cast<u32>(sequence.span(piece).length);
    return corruption.spans(tokens) > corruption.sentinels ? (i64{piece.example} << 32) | tokens : kNotFound;
  }
};

template <class Exec>
void require_sentinels(Exec& exec, const Sequences& sequences, PieceTable pieces, u32 count) {
  const Corruption corruption = sequences.corruption;
  const auto found = find_least(exec, count, FindTooManySpans{pieces, sequences.each[0], corruption});
  if (!found) return;
  const u32 tokens = low_half(static_cast<u64>(*found));
  const u32 too_long = *std::ranges::partition_point(std::views::iota(0U, tokens + 1), [&](u32 length) {
    return corruption.spans(length) <= corruption.sentinels;
  });
  refuse("example ", *found >> 32, " has ", tokens, " tokens in a row, whose ", corruption.spans(tokens),
         " spans need a sentinel each, but num_sentinels is ", corruption.sentinels,
         "; set max_length to at most ", too_long - 1, ", with overlong = split");
}

struct CountAdded {
  PieceTable pieces;
  Sequence sequence;
  Repeats repeats;
  Corruption corruption;
  SNUG_HD i64 operator()(i64 i) const {
    const Piece piece = pieces[static_cast<u32>(i)];
    if (!corruption.any()) return piece.skip > 0 ? repeats.added(piece.example) : 0;
    return 2 * (i64{corruption.spans(static_cast<u32>(sequence.span(piece).length))} + 1);
  }
};

// Also refuses a piece that needs too many sentinels.
template <class Exec>
i64 count_added_tokens(Exec& exec, const Sequences& sequences, PieceTable pieces, u32 count) {
  if (sequences.corruption.any()) require_sentinels(exec, sequences, pieces, count);
  if (!sequences.corruption.any() && !sequences.repeats.any()) return 0;
  const CountAdded added{pieces, sequences.each[0], sequences.repeats, sequences.corruption};
  return static_cast<i64>(exec.summarise(count, added).sum);
}

}  // namespace snugbatch::detail

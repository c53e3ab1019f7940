// Which stored tokens go into a row.
#pragma once

#include "common/limits.hpp"
#include "corpus/token_ranges.hpp"

namespace snugbatch::detail {

// A range of one example's tokens. Example 7 has 10 tokens, and splitting at 4 gives
//
//     {7, skip 0, length 4}  {7, skip 4, length 4}  {7, skip 8, length 2}
struct Piece {
  u32 example = 0;
  u32 skip = 0;
  u32 length = kMaxStoredLength;  // A piece ends with its example at the latest, so the default is all of it.
};

struct PieceTable {
  const u32* examples = nullptr;  // Null: piece i is example i.
  const u32* skips = nullptr;     // Null: every piece starts where its example does.
  const u32* lengths = nullptr;   // Null: every piece ends where its example does.

  SNUG_HD Piece operator[](u32 piece) const {
    return {examples != nullptr ? examples[piece] : piece, skips != nullptr ? skips[piece] : 0,
            lengths != nullptr ? lengths[piece] : Piece{}.length};
  }
};

// Where a piece's tokens lie in a column, after truncation. Ten tokens from index 50, cut to five with the
// last one kept, give
//
//     {begin 50, length 5, head 4, gap 5}, which reads 50 51 52 53 59
struct Span {
  i64 begin = 0;
  i32 length = 0;
  i32 head = 0;  // Tokens before the gap.
  i32 gap = 0;   // Tokens that truncation removed.

  [[nodiscard]] SNUG_HD i64 source(i32 position) const {
    return begin + (position + (position >= head ? gap : 0));
  }

  // How many of the `count` stored tokens from `begin` the span keeps.
  [[nodiscard]] SNUG_HD i32 kept_of_first(i64 count) const {
    const i64 kept = count <= head ? greater<i64>(count, 0) : greater<i64>(head, count - gap);
    return static_cast<i32>(lesser<i64>(kept, length));
  }
};

// Where a sequence's examples lie in its columns, and how `max_length` truncates them.
struct Sequence {
  TokenRanges ranges{};
  i64 tokens = 0;  // In the whole column.
  i32 limit = static_cast<i32>(kMaxStoredLength);
  i32 kept_head = static_cast<i32>(kMaxStoredLength);  // The rest of a truncated piece comes from its end.

  [[nodiscard]] SNUG_HD Span span(Piece piece) const {
    const i64 begin = ranges.begins[piece.example] + piece.skip;
    const auto stored =
        static_cast<i32>(lesser(static_cast<u32>(ranges.ends[piece.example] - begin), piece.length));
    if (stored <= limit) return {begin, stored, stored, 0};
    return {begin, limit, kept_head, stored - limit};
  }

  // How many of its example's tokens come before the piece's first.
  [[nodiscard]] SNUG_HD u32 start(Piece piece) const {
    const Span own = span(piece);
    return piece.skip + static_cast<u32>(own.source(0) - own.begin);
  }
};

// See `piece_multiple`.
SNUG_HD u32 with_gap(i64 length, u32 multiple) {
  return multiple == 1 ? static_cast<u32>(length) : round_up(static_cast<u32>(length), multiple);
}

struct Sequences {
  u32 count = 0;
  Sequence each[kMaxSequences];
};

}  // namespace snugbatch::detail

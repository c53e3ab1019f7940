// Which stored tokens go into a row.
#pragma once

#include "common/limits.hpp"
#include "common/random.hpp"
#include "corpus/token_ranges.hpp"
#include "pieces/corruption.hpp"
#include "pieces/repeats.hpp"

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
//
// A crop, or a part that repeats its example's end, has a second gap. The tuned collators get no such span.
struct Span {
  i64 begin = 0;
  i32 length = 0;
  i32 head = 0;    // Tokens before the gap.
  i32 gap = 0;     // Tokens that truncation removed.
  i32 suffix = 0;  // Tokens after the second gap.
  i32 suffix_gap = 0;

  [[nodiscard]] SNUG_HD i32 body_end() const { return length - suffix; }

  [[nodiscard]] SNUG_HD i64 source(i32 position) const {
    return begin + (position + (position >= head ? gap : 0) + (position >= body_end() ? suffix_gap : 0));
  }

  // The position of the token that is stored `distance` after `begin`, or -1 if the span lacks it.
  [[nodiscard]] SNUG_HD i64 position_of(i64 distance) const {
    if (distance < head) return greater<i64>(distance, -1);
    const i64 position = distance - gap;
    if (position < body_end()) return position >= head ? position : -1;
    return position - suffix_gap >= body_end() && position - suffix_gap < length ? position - suffix_gap : -1;
  }

  // How many of the `count` stored tokens from `begin` the span keeps.
  [[nodiscard]] SNUG_HD i32 kept_of_first(i64 count) const {
    i64 kept = count <= head ? greater<i64>(count, 0) : greater<i64>(head, count - gap);
    if (kept > body_end()) kept = greater<i64>(body_end(), kept - suffix_gap);
    return static_cast<i32>(lesser<i64>(kept, length));
  }

  // The positions at which its three runs of consecutive tokens start, and then its end.
  [[nodiscard]] SNUG_HD i32 run_start(u32 run) const {
    if (run < 2) return run == 0 ? 0 : head;
    return run == 2 ? body_end() : length;
  }
  static constexpr u32 kRuns = 3;
};

// Where a sequence's examples lie in its columns, and how `max_length` truncates them.
struct Sequence {
  TokenRanges ranges{};
  i64 tokens = 0;  // In the whole column.
  i32 limit = static_cast<i32>(kMaxStoredLength);
  i32 kept_head = static_cast<i32>(kMaxStoredLength);  // The rest of a truncated piece comes from its end.
  bool crops = false;  // It then comes from a random place, but for `kept_head` tokens at either end.
  u64 crop_key = 0;    // The epoch's.

  [[nodiscard]] SNUG_HD Span span(Piece piece) const {
    const i64 begin = ranges.begins[piece.example] + piece.skip;
    const auto stored =
        static_cast<i32>(lesser(static_cast<u32>(ranges.ends[piece.example] - begin), piece.length));
    if (stored <= limit) return {begin, stored, stored, 0};
    if (!crops) return {begin, limit, kept_head, stored - limit};
    const auto shift = static_cast<i32>(
        scale(high_half(draw(crop_key, piece.example)), static_cast<u32>(stored - limit) + 1));
    return {begin, limit, kept_head, shift, kept_head, kept_head > 0 ? stored - limit - shift : 0};
  }

  // How many of its example's tokens come before the piece's first. A crop's kept ends do not count.
  [[nodiscard]] SNUG_HD u32 start(Piece piece) const {
    const Span own = span(piece);
    return piece.skip + static_cast<u32>(crops ? own.gap : own.source(0) - own.begin);
  }
};

// See `piece_multiple`.
SNUG_HD u32 with_gap(i64 length, u32 multiple) {
  return multiple == 1 ? static_cast<u32>(length) : round_up(static_cast<u32>(length), multiple);
}

struct Sequences {
  u32 count = 0;
  Sequence each[kMaxSequences];
  Repeats repeats{};
  Corruption corruption{};

  // In a batch.
  [[nodiscard]] SNUG_HD i32 length(u32 sequence, const Span& span) const {
    return corruption.any() ? static_cast<i32>(corruption.length(sequence, static_cast<u32>(span.length)))
                            : span.length;
  }
  [[nodiscard]] SNUG_HD i32 length(u32 sequence, Piece piece) const {
    return length(sequence, each[sequence].span(piece));
  }

  // Without a target that corruption makes.
  [[nodiscard]] Sequences stored() const {
    Sequences own = *this;
    own.count -= corruption.any() ? 1 : 0;
    return own;
  }

  // `key` is the epoch's for its objective.
  void draw_crops(u64 key) {
    for (u32 i = 0; i < count; ++i) each[i].crop_key = key_for(Use::crop, key);
  }
};

}  // namespace snugbatch::detail

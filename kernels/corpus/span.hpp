// Which stored tokens a piece of an example consists of, and which of them carry labels.
#pragma once

#include "common/limits.hpp"
#include "common/values.hpp"

namespace snugbatch::detail {

// `length` tokens from `begin`, jumping over `gap` truncated ones at position `head`.
struct Span {
  i64 begin = 0;
  i32 length = 0;
  i32 head = 0;
  i32 gap = 0;

  [[nodiscard]] SNUG_HD i64 source(i32 position) const {
    return begin + (position + (position >= head ? gap : 0));
  }
};

// An example, or a part of one that starts `skip` tokens in.
struct Piece {
  u32 example = 0;
  u32 skip = 0;
};

struct PieceTable {
  const u32* examples = nullptr;  // Null: piece i is example i.
  const u32* skips = nullptr;     // Null: none is split.

  SNUG_HD Piece operator[](u32 piece) const {
    return {examples != nullptr ? examples[piece] : piece, skips != nullptr ? skips[piece] : 0};
  }
};

struct Sequence {
  const i64* offsets = nullptr;
  i32 limit = static_cast<i32>(kMaxStoredLength);
  i32 kept_head = static_cast<i32>(kMaxStoredLength);  // Of a truncated example; the rest is from its end.

  Values ids{};        // Under MaskedLM only.
  Values labels{};     // Absent: no token is -100.
  Values loss_mask{};  // These two under CausalLM only.
  Values prompt_lengths{};

  [[nodiscard]] SNUG_HD i32 stored_length(u32 example) const {
    return static_cast<i32>(offsets[example + 1] - offsets[example]);
  }

  [[nodiscard]] SNUG_HD Span span(Piece piece) const {
    const i64 begin = offsets[piece.example] + piece.skip;
    const auto available = static_cast<i32>(offsets[piece.example + 1] - begin);
    if (available <= limit) return {begin, available, available, 0};
    return {begin, limit, kept_head, available - limit};
  }

  // How many of the span's first tokens belong to the prompt.
  [[nodiscard]] SNUG_HD i32 prompt_tokens(Piece piece, const Span& span) const {
    if (!prompt_lengths.present()) return 0;
    const i64 stored = greater<i64>(prompt_lengths[piece.example] - piece.skip, 0);
    const i64 kept = stored <= span.head ? stored : greater<i64>(span.head, stored - span.gap);
    return static_cast<i32>(lesser<i64>(kept, span.length));
  }

  [[nodiscard]] SNUG_HD bool counts_in_loss(i64 source) const {
    return !loss_mask.present() || loss_mask[source] != 0;
  }
};

struct Sequences {
  u32 count = 0;
  Sequence each[kMaxSequences];
};

}  // namespace snugbatch::detail

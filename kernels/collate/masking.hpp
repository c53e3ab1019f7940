// The rules of masked language modelling.
//
// A token is chosen if a random permutation of its piece's maskable tokens puts it among the first few. That
// chooses an exact number, and a thread can decide for one cell alone, given the token's rank among the
// maskable.
#pragma once

#include "common/random.hpp"
#include "corpus/span.hpp"

namespace snugbatch::detail {

// Ranks in constant time: a bit for each token of the corpus, and a running count for each 32.
struct MaskableIndex {
  const u32* bits = nullptr;  // Null: there are no special ids.
  const u32* counts = nullptr;

  [[nodiscard]] SNUG_HD bool maskable(i64 token) const {
    return bits == nullptr || ((bits[token >> 5] >> (token & 31)) & 1) != 0;
  }

  // Modulo 2^32, which differences within an example survive.
  [[nodiscard]] SNUG_HD u32 before(i64 token) const {
    if (bits == nullptr) return static_cast<u32>(token);
    return counts[token >> 5] + count_ones(bits[token >> 5] & ((1U << (token & 31)) - 1));
  }

  [[nodiscard]] SNUG_HD u32 in_gap(const Span& span) const {
    return span.gap == 0 ? 0 : before(span.begin + span.head + span.gap) - before(span.begin + span.head);
  }

  [[nodiscard]] SNUG_HD u32 in(const Span& span) const {
    return before(span.begin + span.gap + span.length) - before(span.begin) - in_gap(span);
  }
};

inline constexpr i32 kNotChosen = -1;
inline constexpr i32 kChosenAndKept = -2;

struct Masking {
  MaskableIndex index{};
  u64 key = 0;          // The epoch's.
  u64 probability = 0;  // As a share of 2^32.
  i32 mask_id = 0;
  u32 vocab_size = 0;

  [[nodiscard]] SNUG_HD u64 piece_key(Piece piece) const {
    return draw(key, (u64{piece.skip} << 32) | piece.example);
  }

  [[nodiscard]] SNUG_HD u32 chosen(u64 piece_key, u32 maskable) const {
    if (maskable == 0) return 0;
    return greater(high_half((maskable * probability) + high_half(draw(piece_key, kNone))), 1U);
  }

  // The id that replaces the chosen token of this rank, or kChosenAndKept.
  [[nodiscard]] SNUG_HD i32 replacement(u64 piece_key, u32 rank) const {
    const u64 bits = draw(piece_key, rank);
    const u32 tenth = scale(high_half(bits), 10);
    if (tenth < 8) return mask_id;
    return tenth == 8 ? static_cast<i32>(scale(low_half(bits), vocab_size)) : kChosenAndKept;
  }
};

// A bit for each id up to the greatest special one.
struct SpecialIds {
  const u32* bits = nullptr;
  u32 words = 0;

  [[nodiscard]] SNUG_HD bool contains(i64 id) const {
    return (id >> 5) < words && ((bits[id >> 5] >> (id & 31)) & 1) != 0;
  }
};

// Writes one word of a MaskableIndex, whose counts have yet to be scanned.
struct IndexMaskable {
  Values ids;
  i64 tokens;
  SpecialIds special;
  u32* bits;
  u32* counts;

  SNUG_HD void operator()(i64 word) const {
    const auto size = static_cast<i32>(lesser<i64>(tokens - (word * 32), 32));
    u32 found = 0;
    with_element_type(ids.dtype, [&](auto zero) {
      const auto* own = ids.as<decltype(zero)>() + (word * 32);
      for (i32 i = 0; i < size; ++i) found |= (special.contains(own[i]) ? 0U : 1U) << i;
    });
    bits[word] = found;
    counts[word] = count_ones(found);
  }
};

}  // namespace snugbatch::detail

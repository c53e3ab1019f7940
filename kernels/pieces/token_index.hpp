// Counts the *ordinary* tokens of any range in constant time. A token is ordinary unless its id is special.
// When whole words are masked, the index counts only the ordinary tokens that start a word.
#pragma once

#include "common/values.hpp"
#include "pieces/piece.hpp"

namespace snugbatch::detail {

// A bit for each id, up to the greatest in the set.
struct IdSet {
  const u32* bits = nullptr;
  u32 words = 0;

  [[nodiscard]] SNUG_HD bool contains(i64 id) const {
    // As unsigned, since a mapped file may have gained negative ids since it was checked.
    return (static_cast<u64>(id) >> 5) < words && ((bits[id >> 5] >> (id & 31)) & 1) != 0;
  }
};

// A bit for each token of a column, and a running count for each 32 tokens.
struct TokenIndex {
  const u32* bits = nullptr;  // Null: every token is ordinary.
  const u32* counts = nullptr;

  static i64 words_for(i64 tokens) { return (tokens / 32) + 1; }

  [[nodiscard]] SNUG_HD bool contains(i64 token) const {
    return bits == nullptr || ((bits[token >> 5] >> (token & 31)) & 1) != 0;
  }

  // The count wraps around at 2^32, which leaves differences within an example right.
  [[nodiscard]] SNUG_HD u32 before(i64 token) const {
    if (bits == nullptr) return static_cast<u32>(token);
    return counts[token >> 5] + count_ones(bits[token >> 5] & ((1U << (token & 31)) - 1));
  }

  [[nodiscard]] SNUG_HD u32 in_gap(const Span& span) const {
    return span.gap == 0 ? 0 : before(span.begin + span.head + span.gap) - before(span.begin + span.head);
  }

  // Among the span's first `count` tokens.
  [[nodiscard]] SNUG_HD u32 in_first(const Span& span, i32 count) const {
    const i64 suffix = span.source(span.body_end());
    const bool after_gaps = span.suffix_gap > 0 && count >= span.body_end();
    return before(span.source(count)) - before(span.begin) - (count >= span.head ? in_gap(span) : 0) -
           (after_gaps ? before(suffix) - before(suffix - span.suffix_gap) : 0);
  }
};

// Writes one word of a TokenIndex. The counts must be scanned afterwards.
struct IndexTokens {
  Values ids;
  i64 tokens;
  IdSet special;
  u32* bits;
  u32* counts;
  Values word_starts{};

  SNUG_HD void operator()(i64 word) const {
    const auto size = static_cast<i32>(lesser<i64>(tokens - (word * 32), 32));
    u32 found = 0;
    with_element_type(ids.dtype, [&](auto zero) {
      const auto* own = ids.as<decltype(zero)>() + (word * 32);
      for (i32 i = 0; i < size; ++i) found |= (special.contains(own[i]) ? 0U : 1U) << i;
    });
    for (i32 i = 0; word_starts.data != nullptr && i < size; ++i)
      found &= ~((word_starts[(word * 32) + i] == 0 ? 1U : 0U) << i);
    bits[word] = found;
    counts[word] = count_ones(found);
  }
};

}  // namespace snugbatch::detail

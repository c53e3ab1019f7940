// The tokens that the parts of a split example repeat. With a prefix of 2, an overlap of 1, a suffix of 1 and
// a limit of 6:
//
//     stored  P P a b c d e f S
//     parts   P P a b c S    P P c d e S    P P e f S
//     new     P P a b c            d e            f S
//
// A part is a plain range of the example, whose first and last tokens give way to the example's own. So its
// `skip` is 0, 2 or 4 here, and planning sees nothing new.
#pragma once

#include "common/portable.hpp"

namespace snugbatch::detail {

struct Repeats {
  u32 overlap = 0;
  u32 prefix = 0;
  u32 suffix = 0;
  const u32* prefixes = nullptr;  // For each example, in place of `prefix`.
  // In an excerpt each part is an example. These are its repeated tokens: those at its start, and at its end.
  const u32* of_parts = nullptr;

  [[nodiscard]] SNUG_HD bool any() const { return (overlap | prefix | suffix) != 0 || prefixes != nullptr; }
  [[nodiscard]] SNUG_HD u32 prefix_of(u32 example) const {
    return prefixes != nullptr ? prefixes[example] : prefix;
  }

  // What each part after the first adds to its example's tokens.
  [[nodiscard]] SNUG_HD u32 added(u32 example) const { return prefix_of(example) + overlap + suffix; }

  // From one part's skip to the next. An example that leaves no room is refused, but must not divide by 0.
  [[nodiscard]] SNUG_HD u32 step(u32 example, u32 limit) const {
    return limit - lesser(added(example), limit - 1);
  }
};

}  // namespace snugbatch::detail

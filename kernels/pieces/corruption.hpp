// The lengths that span corruption gives a piece. They depend on its length alone, so a plan can know them.
#pragma once

#include <cmath>

#include "common/portable.hpp"

namespace snugbatch::detail {

// As in T5, 568 tokens have 85 of noise in 28 spans, and give 512 inputs and 114 labels.
struct Corruption {
  double density = 0;  // 0: a sequence has its stored lengths.
  double mean_span = 1;
  u32 sentinels = 0;

  [[nodiscard]] SNUG_HD bool any() const { return density > 0; }

  // One product or quotient, which every processor rounds alike. Halves go to the even number.
  [[nodiscard]] SNUG_HD u32 noise(u32 tokens) const {
    return tokens < 2 ? 0 : lesser(greater(static_cast<u32>(rint(tokens * density)), 1U), tokens - 1);
  }
  [[nodiscard]] SNUG_HD u32 spans(u32 tokens) const {
    const u32 own = noise(tokens);
    return lesser(greater(static_cast<u32>(rint(own / mean_span)), 1U), lesser(own, tokens - own));
  }

  // Of the inputs, which are sequence 0, or of the labels. Each has the sentinels, and an end.
  [[nodiscard]] SNUG_HD u32 length(u32 sequence, u32 tokens) const {
    return (sequence == 0 ? tokens - noise(tokens) : noise(tokens)) + spans(tokens) + 1;
  }
};

}  // namespace snugbatch::detail

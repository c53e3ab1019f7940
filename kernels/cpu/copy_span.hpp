#pragma once

#include <algorithm>

#include "pieces/piece.hpp"

namespace snugbatch::detail {

template <i32 kCount, class From, class To>
void widen_exactly(const From* __restrict from, To* __restrict to) {
  // NOLINTNEXTLINE(bugprone-signed-char-misuse): these are numbers, and labels need their sign.
  for (i32 i = 0; i < kCount; ++i) to[i] = static_cast<To>(from[i]);
}

// A short row would be all scalar epilogue to a plain loop. Here the last step overlaps the one before
// instead.
template <class From, class To>
void widen(const From* __restrict from, i32 count, To* __restrict to) {
  constexpr i32 kLong = 16;
  constexpr i32 kShort = 4;
  if (count >= kLong) {
    for (i32 i = 0; i + kLong < count; i += kLong) widen_exactly<kLong>(from + i, to + i);
    widen_exactly<kLong>(from + count - kLong, to + count - kLong);
  } else if (count >= kShort) {
    for (i32 i = 0; i + kShort < count; i += kShort) widen_exactly<kShort>(from + i, to + i);
    widen_exactly<kShort>(from + count - kShort, to + count - kShort);
  } else {
    for (i32 i = 0; i < kShort - 1 && i < count; ++i) widen_exactly<1>(from + i, to + i);
  }
}

// Few spans have a gap, and each inlined loop adds to the time to compile.
template <class From, class To>
[[gnu::noinline]] void widen_after_gap(const From* from, i32 count, To* to) {
  widen(from, count, to);
}

// Copies the span's positions [first, end) to `to`.
template <class From, class To>
void copy_span(const From* values, const Span& span, i32 first, i32 end, To* to) {
  const i32 middle = std::clamp(span.head, first, end);
  widen(values + span.begin + first, middle - first, to);
  if (middle < end)
    widen_after_gap(values + span.begin + span.gap + middle, end - middle, to + (middle - first));
}

}  // namespace snugbatch::detail

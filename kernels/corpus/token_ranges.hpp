#pragma once

#include "common/portable.hpp"

namespace snugbatch::detail {

// Where each example's tokens lie in the columns of one sequence.
struct TokenRanges {
  const i64* offsets = nullptr;  // Of the stored rows, with their padding.
  const i64* begins = nullptr;
  const i64* ends = nullptr;

  static TokenRanges whole(const i64* offsets) { return {offsets, offsets, offsets + 1}; }

  [[nodiscard]] SNUG_HD i32 length(u32 example) const {
    return static_cast<i32>(ends[example] - begins[example]);
  }
  [[nodiscard]] SNUG_HD i64 padding(u32 example) const {
    return offsets[example + 1] - offsets[example] - length(example);
  }
  [[nodiscard]] bool padded() const { return begins != offsets; }
};

}  // namespace snugbatch::detail

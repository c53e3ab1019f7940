#pragma once

#include "common/values.hpp"

namespace snugbatch::detail {

// A segment always sees itself, tails included, so no query is left without a key and softmax gives no NaN.
struct WriteSegmentMask {
  const u32* bounds;
  u32 bound_count;
  u32 width;
  bool causal;
  void* out;
  DType dtype;
  i64 seen;
  i64 hidden;

  static constexpr u32 kKeysAtOnce = 8;  // They share one search for the query's segment.

  [[nodiscard]] SNUG_HD u32 groups_in_row() const { return divide_up(width, kKeysAtOnce); }

  SNUG_HD void operator()(i64 i) const {
    const auto query = static_cast<u32>(i / groups_in_row());
    const u32 row_start = query - (query % width);
    const u32 segment = last_starting_by(bounds, bound_count - 1, query);
    const u32 begin = bounds[segment] - row_start;
    const u32 end = (causal ? query + 1 : bounds[segment + 1]) - row_start;
    // Strided, so that neighbouring threads write neighbouring keys.
    for (auto key = static_cast<u32>(i % groups_in_row()); key < width; key += groups_in_row()) {
      store_value(out, dtype, (i64{query} * width) + key, key >= begin && key < end ? seen : hidden);
    }
  }
};

}  // namespace snugbatch::detail

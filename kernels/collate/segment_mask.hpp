#pragma once

#include "common/errors.hpp"
#include "common/fill.hpp"
#include "common/limits.hpp"
#include "common/values.hpp"
#include "snugbatch/detail/stages.hpp"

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

template <class Exec>
Buffer write_segment_mask(Exec& exec, const SegmentBounds& segments, bool causal, DType dtype) {
  if (is_integer(dtype)) refuse("segment_mask needs a floating or boolean dtype, not ", name_of(dtype));
  const i64 cells = segments.rows * segments.width;
  require_within("the number of cells", cells, 1, kMaxCells);
  require_within("the size of cu_seq_lens", segments.bound_count, 2, kMaxExamples);
  Buffer mask = exec.allocate(bytes_of(cells * segments.width, dtype), "a segment mask");
  const bool additive = dtype != DType::boolean;
  const WriteSegmentMask write{.bounds = static_cast<const u32*>(segments.bounds),
                               .bound_count = static_cast<u32>(segments.bound_count),
                               .width = static_cast<u32>(segments.width),
                               .causal = causal,
                               .out = mask.data,
                               .dtype = dtype,
                               .seen = additive ? 0 : 1,
                               .hidden = additive ? lowest_bits(dtype) : 0};
  exec.for_each(cells * write.groups_in_row(), write);
  return mask;
}

}  // namespace snugbatch::detail

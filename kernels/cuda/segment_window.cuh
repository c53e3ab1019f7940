// Finds the segments that a warp's cells belong to, one for each lane.
#pragma once

#include "cuda/warp_tables.cuh"

namespace snugbatch::detail {

// A window holds whole groups of segments. A group's int64 lengths, or example ids, fill a sector.
inline constexpr u32 kGroupSegments = 4;

template <class T>
__device__ __forceinline__ T of_first_in_group(T value) {
  return __shfl_sync(kWholeWarp, value, 0, kGroupSegments);
}

struct LaneSegment {
  Span span{};
  Piece piece{};
  i32 first_cell = 0;  // Of the span.
};

// Consecutive cells that one window covers, and this lane's segment of that window. Cells count from `base`.
struct Strip {
  u32 base;  // A multiple of kMatrixAlignment.
  Range cells;

  u32 number;  // Of the segment, in the batch.
  LaneSegment segment;
  Range segment_cells;

  // The cells at these positions of the span.
  [[nodiscard]] __device__ Range cells_at(i32 begin, i32 end) const {
    return {segment.first_cell + begin, segment.first_cell + end};
  }
};

// Moves a window of 32 segments along one matrix, as far as `end_cell`. Every lane must make each call.
class SegmentWindow {
 public:
  __device__ SegmentWindow(const CollateTask& task, const Matrix& matrix, u32 first_cell, u32 end_cell)
      : task_(task), matrix_(matrix), end_cell_(end_cell), first_(segment_holding(first_cell)) {}

  // Ends at most `most_cells` after its base.
  __device__ Strip strip_from(u32 begin, u32 most_cells) {
    const u32 base = begin - (begin % kMatrixAlignment);
    u32 end = lesser(base + most_cells, end_cell_);
    if (window_end_ < end) {
      do {
        // On to the segment that holds `begin`, or as far towards it as this window can tell.
        if (start_ != kNone) first_ += count_ones(__ballot_sync(kWholeWarp, end_ <= begin));
        load(begin);
      } while (window_end_ <= begin);
    }
    if (window_end_ < end) {
      // Cells are left to the next strip where that keeps the two from sharing a sector.
      const u32 aligned = window_end_ - (window_end_ % kMatrixAlignment);
      end = aligned > begin ? aligned : window_end_;
    }
    const auto from_base = [&](u32 cell) { return static_cast<i32>(cell - base); };
    LaneSegment segment = segment_;
    segment.first_cell -= static_cast<i32>(base);
    return {.base = base,
            .cells = {from_base(begin), from_base(end)},
            .number = first_ + lane_id(),
            .segment = segment,
            .segment_cells = {from_base(start_), from_base(end_)}};
  }

 private:
  // The warp searches 32 ways at once: three or four round trips to memory, where halving would take fifteen.
  [[nodiscard]] __device__ u32 segment_holding(u32 cell) const {
    if (cell >= matrix_.covered) return matrix_.segments + ((cell - matrix_.covered) / tail_step(matrix_));
    if (matrix_.segments <= kWarpSize) return 0;
    const u32* starts = task_.arrangement.starts_of(matrix_);
    u32 first = 0;
    for (u32 count = matrix_.segments; count > kWarpSize / 4;) {
      const u32 stride = divide_up(count, kWarpSize);
      const u32 offset = lane_id() * stride;
      const bool reached = offset < count && starts[first + offset] - starts[0] <= cell;
      const u32 skipped = (count_ones(__ballot_sync(kWholeWarp, reached)) - 1) * stride;
      first += skipped;
      count = lesser(stride, count - skipped);
    }
    return first;  // The segment may be one of the next few, which the window takes in as well.
  }

  __device__ void load(u32 begin) {
    first_ -= first_ % kGroupSegments;
    const u32 index = first_ + lane_id();
    start_ = task_.arrangement.segment_start(matrix_, index);
    end_ = task_.arrangement.segment_start(matrix_, index + 1);
    window_end_ = __shfl_sync(kWholeWarp, end_, kWarpSize - 1);
    const bool wanted = of_first_in_group(start_) < end_cell_ && end_ > begin;
    segment_ = {};
    if (const u32 piece = wanted ? task_.arrangement.piece_in_segment(matrix_, index) : kNone;
        piece != kNone) {
      segment_.piece = task_.arrangement.pieces[piece];
      segment_.span = task_.sources.sequences.each[matrix_.sequence].span(segment_.piece);
    }
    segment_.first_cell = static_cast<i32>(start_) + task_.padding_before(matrix_, segment_.span.length);
  }

  const CollateTask& task_;
  const Matrix& matrix_;
  u32 end_cell_;

  u32 first_;           // The window's first segment.
  u32 window_end_ = 0;  // The first cell after the window's segments.

  u32 start_ = kNone;  // These three are of this lane's segment, once there is a window.
  u32 end_ = 0;
  LaneSegment segment_;
};

}  // namespace snugbatch::detail

// Finds, for each cell of a tile, which token it shows.
#pragma once

#include "cuda/exec.cuh"

namespace snugbatch::detail {

// A warp handles a tile of cells. A lane has pairs of neighbours, since two int64 make a 16-byte store.
inline constexpr u32 kCellsPerLane = 8;
inline constexpr u32 kCollateThreads = 4 * kWarpSize;
inline constexpr u32 kTileCells = kWarpSize * kCellsPerLane;

__device__ __forceinline__ u32 lane_id() { return threadIdx.x % kWarpSize; }

// How far a lane's cell i is from its first. Unrolled, this is a constant that folds into an address.
__device__ __forceinline__ i32 cell_step(u32 i) {
  return static_cast<i32>(((i / 2) * kWarpSize * 2) + (i % 2));
}

// What an objective needs to know of a segment.
template <Goal>
struct SegmentExtra {};

template <>
struct SegmentExtra<Goal::causal> {
  i32 unlabelled;
};

template <>
struct SegmentExtra<Goal::masked> {
  u64 key;
  u32 maskable;
  u32 chosen;
  u32 before_head;  // Maskable tokens of the corpus that precede the span, and those and the gap's.
  u32 before_tail;
};

// A segment as a warp keeps it in shared memory. The first 16 bytes are all that most cells need.
template <Goal kGoal>
struct alignas(16) SegmentEntry {
  i64 origin;  // The token that cell 0 would show, if the span reached back so far.
  i32 first_cell;
  i32 length;
  i32 start;
  i32 head;
  i32 gap;
  SegmentExtra<kGoal> extra;

  [[nodiscard]] __device__ bool holds(i32 position) const {
    return static_cast<u32>(position) < static_cast<u32>(length);
  }
};

// Each warp has a window on 32 consecutive segments. `place` counts from the thread block's first.
template <Goal kGoal>
__device__ __forceinline__ SegmentEntry<kGoal>& window_entry(u32 place) {
  __shared__ SegmentEntry<kGoal> entries[kCollateThreads];
  return entries[place];
}

// A tile, or as much of it as one window covers.
struct Stretch {
  u32 tile;
  u32 begin;
  u32 end;
  u32 first_place;  // Of the segments that reach into it.
  u32 segments;
  u32 place_to_segment;  // Added to a place, gives the segment's number in the batch.
};

// Finds the segment of each of a lane's cells. Only those that reach into the stretch are searched.
template <Goal kGoal>
__device__ __forceinline__ void find_places(const Stretch& stretch, i32 first_cell,
                                            u32 (&places)[kCellsPerLane]) {
  if (stretch.segments <= 2) {
    const i32 second = stretch.segments == 2 ? window_entry<kGoal>(stretch.first_place + 1).start
                                             : first_cell + static_cast<i32>(kTileCells);
#pragma unroll
    for (u32 i = 0; i < kCellsPerLane; ++i)
      places[i] = stretch.first_place + (cell_step(i) >= second - first_cell ? 1 : 0);
    return;
  }
#pragma unroll
  for (u32& place : places) place = stretch.first_place;
  for (u32 count = stretch.segments; count > 1; count -= count / 2) {
#pragma unroll
    for (u32 i = 0; i < kCellsPerLane; ++i) {
      if (window_entry<kGoal>(places[i] + (count / 2)).start <= first_cell + cell_step(i))
        places[i] += count / 2;
    }
  }
}

// Whether it is a whole tile from the middle of a span: every cell is real and labelled, and so are its
// neighbours.
template <Goal kGoal>
__device__ __forceinline__ bool is_solid(const Stretch& stretch) {
  const SegmentEntry<kGoal>& segment = window_entry<kGoal>(stretch.first_place);
  constexpr i32 kMargin = kGoal == Goal::causal || kGoal == Goal::seq2seq ? 1 : 0;
  const i32 first = static_cast<i32>(stretch.tile) - segment.first_cell - kMargin;
  const i32 end = first + static_cast<i32>(kTileCells) + (2 * kMargin);
  i32 least = 0;
  if constexpr (kGoal == Goal::causal) least = segment.extra.unlabelled;
  return first >= least && end <= segment.length;
}

// Moves a window along one block's segments, as far as `end_cell`. Every lane must make each call.
template <Goal kGoal>
class SegmentFinder {
 public:
  __device__ SegmentFinder(const CollateTask& task, const Block& block, u32 first_cell, u32 end_cell)
      : task_(task), block_(block), end_cell_(end_cell), first_(segment_holding(first_cell)) {}

  // From `begin` to the end of its tile, unless that takes more than a window of segments.
  __device__ Stretch stretch_from(u32 begin) {
    const u32 tile = begin - (begin % kTileCells);
    const u32 tile_end = lesser(tile + kTileCells, block_.cells);
    if (window_end_ < tile_end) {
      do {
        // On to the segment that holds `begin`, or as far towards it as this window can tell.
        if (start_ != kNone) first_ += window_end_ <= begin ? kWarpSize : last_starting_by(begin);
        load_window();
      } while (window_end_ <= begin);
    }
    const u32 first = last_starting_by(begin);
    const u32 window = threadIdx.x - lane_id();
    return {tile,
            begin,
            lesser(tile_end, window_end_),
            window + first,
            last_starting_by(tile_end - 1) - first + 1,
            first_ - window};
  }

 private:
  [[nodiscard]] __device__ u32 last_starting_by(u32 cell) const {
    return count_ones(__ballot_sync(kWholeWarp, start_ <= cell)) - 1;
  }

  // The warp searches 32 ways at once: three or four round trips to memory, where halving would take fifteen.
  [[nodiscard]] __device__ u32 segment_holding(u32 cell) const {
    if (cell >= block_.covered) return block_.segments + ((cell - block_.covered) / block_.width);
    u32 first = 0;
    for (u32 count = block_.segments; count > kWarpSize / 4;) {
      const u32 stride = divide_up(count, kWarpSize);
      const u32 offset = lane_id() * stride;
      const bool reached = offset < count && task_.segment_start(block_, first + offset) <= cell;
      const u32 skipped = (count_ones(__ballot_sync(kWholeWarp, reached)) - 1) * stride;
      first += skipped;
      count = lesser(stride, count - skipped);
    }
    return first;  // It, or one of the few before it, which the window takes in as well.
  }

  __device__ void load_window() {
    const u32 index = first_ + lane_id();
    start_ = task_.segment_start(block_, index);
    window_end_ = task_.segment_start(block_, first_ + kWarpSize);
    const Segment segment =
        task_.segment(block_, start_ < end_cell_ ? task_.piece_in_segment(block_, index) : kNone, start_);
    const Span& span = segment.span;
    SegmentEntry<kGoal> entry{span.begin - segment.first_cell,
                              segment.first_cell,
                              span.length,
                              static_cast<i32>(start_),
                              span.head,
                              span.gap,
                              {}};
    if constexpr (kGoal == Goal::causal) {
      if (span.length > 0) entry.extra = {task_.unlabelled_tokens(block_, segment)};
    } else if constexpr (kGoal == Goal::masked) {
      if (span.length > 0) {
        const Masking& masking = task_.masking;
        const u64 key = masking.piece_key(task_.origin(segment.piece));
        const u32 maskable = masking.index.in(span);
        const u32 before = masking.index.before(span.begin);
        entry.extra = {key, maskable, masking.chosen(key, maskable), before,
                       before + masking.index.in_gap(span)};
      }
    }
    __syncwarp();
    window_entry<kGoal>(threadIdx.x) = entry;
    __syncwarp();
  }

  const CollateTask& task_;
  const Block& block_;

  u32 end_cell_;
  u32 first_;           // The window's first segment.
  u32 start_ = kNone;   // Of this lane's segment, once there is a window.
  u32 window_end_ = 0;  // The first cell after the window's segments.
};

}  // namespace snugbatch::detail

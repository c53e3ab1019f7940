// Finds, for each cell of a tile, which token it shows.
#pragma once

#include "cuda/exec.cuh"

namespace snugbatch::detail {

// A warp handles a tile of cells. A lane has pairs of neighbours, since two int64 make a 16-byte store.
inline constexpr u32 kCellsPerLane = 8;
inline constexpr u32 kTileCells = kWarpSize * kCellsPerLane;

__device__ __forceinline__ u32 lane_id() { return threadIdx.x % kWarpSize; }

__device__ __forceinline__ u32 cell_in_tile(u32 i) {
  return ((i / 2) * kWarpSize * 2) + (lane_id() * 2) + (i % 2);
}

// What an objective needs to know of a segment.
template <Goal>
struct SegmentExtra {};

template <>
struct SegmentExtra<Goal::causal> {
  i32 unlabelled;
};

template <>
struct SegmentExtra<Goal::seq2seq> {
  i32 start;
};

template <>
struct alignas(16) SegmentExtra<Goal::masked> {
  u64 key;
  u32 maskable;
  u32 chosen;
  u32 before_head;  // Maskable tokens of the corpus that precede the span, and those and the gap's.
  u32 before_tail;
};

struct alignas(16) SegmentPlace {
  i64 begin;
  i32 first_cell;
  i32 length;
};

struct alignas(8) SegmentGap {
  i32 head;
  i32 size;
};

// A warp's window on 32 consecutive segments, in shared memory.
template <Goal kGoal>
struct SegmentWindow {
  u32 starts[2 * kWarpSize];  // The second half is kNone, so that a search may overshoot.
  SegmentPlace places[kWarpSize];
  SegmentGap gaps[kWarpSize];
  SegmentExtra<kGoal> extras[kWarpSize];
};

// Fields that an instantiation does not use cost no register.
struct Cell {
  i64 source;
  i32 position;
  u32 segment;
  bool real;
  bool labelled;  // Causal: past the prompt. Seq2Seq: first in its row.
  // Causal: how far on the next labelled token is, or 0. Seq2Seq: how far back the previous cell's token is,
  // or 0. Masked: the replacement, or kNotChosen.
  i32 extra;
};

// Resolves consecutive tiles of one block, from `first_cell` up to `end_cell`. Every lane must make each
// call.
template <Goal kGoal, bool kGaps>
class CellFinder {
 public:
  __device__ CellFinder(const CollateTask& task, const Block& block, SegmentWindow<kGoal>& window,
                        u32 first_cell, u32 end_cell)
      : task_(task),
        block_(block),
        window_(window),
        end_cell_(end_cell),
        first_(segment_holding(first_cell)) {
    window.starts[kWarpSize + lane_id()] = kNone;
    load_window();
  }

  __device__ void resolve(u32 tile, Cell (&cells)[kCellsPerLane]) {
    const u32 tile_end = lesser(tile + kTileCells, block_.cells);
    // A tile of short segments takes several windows. Each redoes the cells from where the one before ended.
    resolve_from<true>(tile, tile, tile_end, cells);
    while (window_end_ < tile_end) resolve_from<false>(tile, window_end_, tile_end, cells);
  }

 private:
  // The warp searches 32 ways at once: three or four round trips to memory, where halving would take fifteen.
  [[nodiscard]] __device__ u32 segment_holding(u32 cell) const {
    if (cell >= block_.covered) return block_.segments + ((cell - block_.covered) / block_.width);
    u32 first = 0;
    for (u32 count = block_.segments; count > kWarpSize / 2;) {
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
    const u32 lane = lane_id();
    start_ = task_.segment_start(block_, first_ + lane);
    window_end_ = task_.segment_start(block_, first_ + kWarpSize);
    const u32 piece = start_ < end_cell_ ? task_.piece_in_segment(block_, first_ + lane) : kNone;
    const Segment segment = task_.segment(block_, piece, start_);
    const Span& span = segment.span;
    __syncwarp();
    window_.starts[lane] = start_;
    window_.places[lane] = {span.begin, segment.first_cell, span.length};
    if constexpr (kGaps) window_.gaps[lane] = {span.head, span.gap};
    if constexpr (kGoal == Goal::causal) {
      window_.extras[lane] = {span.length > 0 ? task_.unlabelled_tokens(block_, segment) : 0};
    } else if constexpr (kGoal == Goal::seq2seq) {
      window_.extras[lane] = {static_cast<i32>(start_)};
    } else if constexpr (kGoal == Goal::masked) {
      if (span.length > 0) {
        const Masking& masking = task_.masking;
        const u64 key = masking.piece_key(task_.origin(segment.piece));
        const u32 maskable = masking.index.in(span);
        const u32 before = masking.index.before(span.begin);
        window_.extras[lane] = {key, maskable, masking.chosen(key, maskable), before,
                                before + masking.index.in_gap(span)};
      }
    }
    __syncwarp();
  }

  template <bool kWholeTile>
  __device__ void resolve_from(u32 tile, u32 from, u32 tile_end, Cell (&cells)[kCellsPerLane]) {
    while (window_end_ <= from) {
      first_ += kWarpSize;
      load_window();
    }
    // Only the segments that reach into the tile are searched: no step at all within a long row.
    const u32 first = count_ones(__ballot_sync(kWholeWarp, start_ <= from)) - 1;
    const u32 later = count_ones(__ballot_sync(kWholeWarp, start_ < tile_end)) - 1 - first;
    u32 found[kCellsPerLane];
#pragma unroll
    for (u32& index : found) index = first;
    for (u32 step = later == 0 ? 0 : 1U << highest_bit(later); step > 0; step /= 2) {
#pragma unroll
      for (u32 i = 0; i < kCellsPerLane; ++i) {
        if (window_.starts[found[i] + step] <= tile + cell_in_tile(i)) found[i] += step;
      }
    }
#pragma unroll
    for (u32 i = 0; i < kCellsPerLane; ++i) {
      const u32 cell = tile + cell_in_tile(i);
      if (kWholeTile || cell >= from) cells[i] = describe(found[i], static_cast<i32>(cell));
    }
  }

  [[nodiscard]] __device__ Cell describe(u32 index, i32 cell) const {
    const SegmentPlace place = window_.places[index];
    const SegmentGap gap = kGaps ? window_.gaps[index] : SegmentGap{};
    const Span span{place.begin, place.length, gap.head, gap.size};
    const auto holds = [&](i32 position) {
      return static_cast<u32>(position) < static_cast<u32>(span.length);
    };
    const i32 position = cell - place.first_cell;
    Cell result{span.source(position), position, first_ + index, holds(position), false, 0};

    if constexpr (kGoal == Goal::causal) {
      const i32 unlabelled = window_.extras[index].unlabelled;
      result.labelled = result.real && position >= unlabelled;
      const bool next_labelled = result.real && holds(position + 1) && position + 1 >= unlabelled;
      if (next_labelled) result.extra = 1 + (position + 1 == span.head ? span.gap : 0);
    } else if constexpr (kGoal == Goal::seq2seq) {
      result.labelled = cell == window_.extras[index].start;
      if (holds(position - 1)) result.extra = 1 + (position == span.head ? span.gap : 0);
    } else if constexpr (kGoal == Goal::masked) {
      result.extra = kNotChosen;
      if (result.real && task_.masking.index.maskable(result.source)) {
        const SegmentExtra<kGoal> draw = window_.extras[index];
        const u32 rank = task_.masking.index.before(result.source) -
                         (kGaps && position >= span.head ? draw.before_tail : draw.before_head);
        if (Permutation(draw.maskable, draw.key).inverse(rank) < draw.chosen) {
          result.extra = task_.masking.replacement(draw.key, rank);
        }
      }
    }
    return result;
  }

  const CollateTask& task_;
  const Block& block_;
  SegmentWindow<kGoal>& window_;
  u32 end_cell_;
  u32 first_;           // The window's first segment.
  u32 start_ = 0;       // Of this lane's segment.
  u32 window_end_ = 0;  // The first cell after the window's segments.
};

}  // namespace snugbatch::detail

// Decides, for each cell of a strip, whether MaskedLM chooses its token and what replaces it.
#pragma once

#include "cuda/segment_window.cuh"

namespace snugbatch::detail {

inline constexpr u32 kDrawsAtOnce = 2;  // Cells that a lane decides side by side.

// What a cell must know of its segment to decide whether it is masked.
struct alignas(16) MaskedSegment {
  i64 origin = 0;  // The token that cell 0 would show, if the span reached back so far.
  u64 key = 0;
  Range cells{0, 0};  // Those that show a token.
  i32 tail_cell = 0;
  i32 gap = 0;
  u32 before_head = 0;  // The corpus's ordinary tokens before the span. The next adds those in the gap.
  u32 before_tail = 0;
  u32 chosen = 0;
  Permutation permutation{1, 0};

  [[nodiscard]] __device__ i64 token(i32 cell) const { return origin + cell + (cell >= tail_cell ? gap : 0); }

  // Among the span's ordinary tokens.
  [[nodiscard]] __device__ u32 number(const TokenIndex& index, i32 cell) const {
    return index.before(token(cell)) - (cell >= tail_cell ? before_tail : before_head);
  }
};

// Of this lane's segment.
__device__ __forceinline__ MaskedSegment describe_masking(const CollateTask& task, const Masked& masked,
                                                          const Strip& strip) {
  const TokenIndex& index = task.sources.ordinary;
  const Span& span = strip.segment.span;
  MaskedSegment entry{.cells = strip.cells_at(0, span.length).within(strip.cells)};
  if (entry.cells.empty()) return entry;
  entry.origin = span.begin - strip.segment.first_cell;
  entry.key = piece_key(task.arrangement.key, task.arrangement.origin(strip.segment.piece));
  const u32 ordinary = index.in_first(span, span.length);
  entry.chosen = masked.drawn_labels(entry.key, ordinary);
  entry.permutation = Permutation(ordinary, entry.key);
  entry.before_head = index.before(span.begin);
  entry.before_tail = entry.before_head + index.in_gap(span);
  entry.tail_cell = strip.segment.first_cell + span.head;
  entry.gap = span.gap;
  return entry;
}

__device__ __forceinline__ i32 draw_one(const Masked& masked, const TokenIndex& index,
                                        const MaskedSegment& segment, i32 cell) {
  if (!segment.cells.holds(cell) || !index.contains(segment.token(cell))) return Masked::kNotChosen;
  const u32 number = segment.number(index, cell);
  return segment.permutation.inverse(number) < segment.chosen ? masked.replacement(segment.key, number)
                                                              : Masked::kNotChosen;
}

// As `draw_one`, for kCells cells a warp's width apart. A draw is one long chain of dependent instructions,
// so the chains advance side by side, with selections in place of branches.
template <u32 kCells>
__device__ __forceinline__ void draw_several(const Masked& masked, const TokenIndex& index,
                                             const MaskedSegment (&segments)[kCells], i32 first_cell,
                                             i32* replacements) {
  bool candidate[kCells];
  bool walking[kCells];
  u32 numbers[kCells];
  u32 values[kCells];
  u32 most_rounds = 0;
#pragma unroll
  for (u32 i = 0; i < kCells; ++i) {
    const MaskedSegment& segment = segments[i];
    const i32 cell = first_cell + static_cast<i32>(i * kWarpSize);
    const bool real = segment.cells.holds(cell);
    const i32 read = real ? cell : segment.cells.begin;  // Padding reads a token that exists.
    const bool ordinary = index.contains(segment.token(read));
    numbers[i] = segment.number(index, read);
    walking[i] = candidate[i] = real && ordinary;
    values[i] = segment.permutation.unrotate(numbers[i]);
    if (candidate[i]) most_rounds = greater(most_rounds, segment.permutation.rounds());
  }
  for (bool again = most_rounds > 0; again;) {
#pragma unroll 1
    for (u32 end = most_rounds; end > 0; end -= Permutation::kRoundsAtOnce) {
#pragma unroll
      for (u32 i = 0; i < kCells; ++i) {
        const u32 unmixed = segments[i].permutation.unmix(values[i], end);
        values[i] = walking[i] && end <= segments[i].permutation.rounds() ? unmixed : values[i];
      }
    }
    again = false;
#pragma unroll
    for (u32 i = 0; i < kCells; ++i) {
      walking[i] = walking[i] && values[i] >= segments[i].permutation.size();
      again = again || walking[i];
    }
  }
#pragma unroll
  for (u32 i = 0; i < kCells; ++i) {
    const i32 replacement = masked.replacement(segments[i].key, numbers[i]);
    replacements[i] = candidate[i] && values[i] < segments[i].chosen ? replacement : Masked::kNotChosen;
  }
}

// Gives each of the strip's cells its entry of `replacements`. Every lane must make the call.
template <u32 kAtOnce>
__device__ __forceinline__ void draw_replacements(const CollateTask& task, const Masked& masked,
                                                  const Strip& strip, Directory<MaskedSegment>& directory,
                                                  i32* replacements) {
  const MaskedSegment own = describe_masking(task, masked, strip);
  directory.build(own.cells, own);
  // The directory has no answer for the cells before the first token.
  const u32 lanes = __ballot_sync(kWholeWarp, !own.cells.empty());
  const i32 first_real = lanes == 0
                             ? strip.cells.end
                             : __shfl_sync(kWholeWarp, own.cells.begin, __ffs(static_cast<int>(lanes)) - 1);
  const i32 end = strip.cells.end;
  for (i32 cell = strip.cells.begin + lane(); cell < first_real; cell += kWarpSize)
    replacements[cell] = Masked::kNotChosen;

  MaskedSegment segments[kAtOnce];
#pragma unroll 1
  for (i32 first = first_real + lane(); first < end; first += kAtOnce * kWarpSize) {
    if constexpr (kAtOnce == 1) {
      replacements[first] = draw_one(masked, task.sources.ordinary, directory[first], first);
    } else {
      // A lane keeps its segments for as long as its cells stay in them.
#pragma unroll
      for (u32 i = 0; i < kAtOnce; ++i) {
        const i32 cell = lesser(first + static_cast<i32>(i * kWarpSize), end - 1);
        if (cell >= segments[i].cells.end) segments[i] = directory[cell];
      }
      i32 drawn[kAtOnce];
      draw_several(masked, task.sources.ordinary, segments, first, drawn);
#pragma unroll
      for (u32 i = 0; i < kAtOnce; ++i) {
        const i32 cell = first + static_cast<i32>(i * kWarpSize);
        if (cell < end) replacements[cell] = drawn[i];
      }
    }
  }
  __syncwarp();
}

}  // namespace snugbatch::detail

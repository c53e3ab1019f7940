// Decides, for each cell of a stretch, whether MaskedLM chooses its token and what replaces it.
#pragma once

#include "cuda/segment_window.cuh"

namespace snugbatch::detail {

// What a cell must know of its segment to decide whether it is masked.
struct alignas(16) MaskedSegment {
  i64 origin = 0;  // The token that cell 0 would show, if the span reached back so far.
  u64 key = 0;
  Range cells{0, 0};  // Those that show a token.
  i32 tail_cell = 0;
  i32 gap = 0;
  u32 before_head = 0;  // Maskable tokens of the corpus that precede the span, and those and the gap's.
  u32 before_tail = 0;
  u32 chosen = 0;
  Permutation ranks{1, 0};

  [[nodiscard]] __device__ i64 token(i32 cell) const { return origin + cell + (cell >= tail_cell ? gap : 0); }

  // Among the span's maskable tokens.
  [[nodiscard]] __device__ u32 rank(const MaskableIndex& index, i32 cell) const {
    return index.before(token(cell)) - (cell >= tail_cell ? before_tail : before_head);
  }
};

// Of this lane's segment.
__device__ __forceinline__ MaskedSegment describe_masking(const CollateTask& task, const Stretch& stretch) {
  const Masking& masking = task.masking;
  const Span& span = stretch.segment.span;
  MaskedSegment entry{.cells = stretch.cells_at(0, span.length).within(stretch.cells)};
  if (entry.cells.empty()) return entry;
  entry.origin = span.begin - stretch.segment.first_cell;
  entry.key = masking.piece_key(task.origin(stretch.segment.piece));
  const u32 maskable = masking.index.in(span);
  entry.chosen = masking.chosen(entry.key, maskable);
  entry.ranks = Permutation(maskable, entry.key);
  entry.before_head = masking.index.before(span.begin);
  entry.before_tail = entry.before_head + masking.index.in_gap(span);
  entry.tail_cell = stretch.segment.first_cell + span.head;
  entry.gap = span.gap;
  return entry;
}

__device__ __forceinline__ i32 draw_one(const Masking& masking, const MaskedSegment& segment, i32 cell) {
  if (!segment.cells.holds(cell) || !masking.index.maskable(segment.token(cell))) return kNotChosen;
  const u32 rank = segment.rank(masking.index, cell);
  return segment.ranks.inverse(rank) < segment.chosen ? masking.replacement(segment.key, rank) : kNotChosen;
}

// As `draw_one`, for kCells cells a warp's width apart. A draw is one long chain of dependent instructions,
// so the chains advance side by side, with selections in place of branches.
template <u32 kCells>
__device__ __forceinline__ void draw_several(const Masking& masking, const MaskedSegment (&segments)[kCells],
                                             i32 first_cell, i32* replacements) {
  bool candidate[kCells];
  bool walking[kCells];
  u32 ranks[kCells];
  u32 values[kCells];
  u32 most_rounds = 0;
#pragma unroll
  for (u32 i = 0; i < kCells; ++i) {
    const MaskedSegment& segment = segments[i];
    const i32 cell = first_cell + static_cast<i32>(i * kWarpSize);
    const bool real = segment.cells.holds(cell);
    const i32 read = real ? cell : segment.cells.begin;  // Padding reads a token that exists.
    const bool maskable = masking.index.maskable(segment.token(read));
    ranks[i] = segment.rank(masking.index, read);
    walking[i] = candidate[i] = real && maskable;
    values[i] = segment.ranks.unrotate(ranks[i]);
    if (candidate[i]) most_rounds = greater(most_rounds, segment.ranks.rounds());
  }
  for (bool again = most_rounds > 0; again;) {
#pragma unroll 1
    for (u32 end = most_rounds; end > 0; end -= Permutation::kRoundsAtOnce) {
#pragma unroll
      for (u32 i = 0; i < kCells; ++i) {
        const u32 unmixed = segments[i].ranks.unmix(values[i], end);
        values[i] = walking[i] && end <= segments[i].ranks.rounds() ? unmixed : values[i];
      }
    }
    again = false;
#pragma unroll
    for (u32 i = 0; i < kCells; ++i) {
      walking[i] = walking[i] && values[i] >= segments[i].ranks.size();
      again = again || walking[i];
    }
  }
#pragma unroll
  for (u32 i = 0; i < kCells; ++i) {
    const i32 replacement = masking.replacement(segments[i].key, ranks[i]);
    replacements[i] = candidate[i] && values[i] < segments[i].chosen ? replacement : kNotChosen;
  }
}

// Gives each of the stretch's cells its entry of `replacements`. Every lane must make the call.
template <u32 kAtOnce>
__device__ __forceinline__ void draw_replacements(const CollateTask& task, const Stretch& stretch,
                                                  Directory<MaskedSegment>& directory, i32* replacements) {
  const MaskedSegment own = describe_masking(task, stretch);
  directory.build(own.cells, own);
  // The directory has no answer for the cells before the first token.
  const u32 lanes = __ballot_sync(kWholeWarp, !own.cells.empty());
  const i32 first_real = lanes == 0
                             ? stretch.cells.end
                             : __shfl_sync(kWholeWarp, own.cells.begin, __ffs(static_cast<int>(lanes)) - 1);
  const i32 end = stretch.cells.end;
  for (i32 cell = stretch.cells.begin + lane(); cell < first_real; cell += kWarpSize)
    replacements[cell] = kNotChosen;

  MaskedSegment segments[kAtOnce];
#pragma unroll 1
  for (i32 first = first_real + lane(); first < end; first += kAtOnce * kWarpSize) {
    if constexpr (kAtOnce == 1) {
      replacements[first] = draw_one(task.masking, directory[first], first);
    } else {
      // A lane keeps its segments for as long as its cells stay in them.
#pragma unroll
      for (u32 i = 0; i < kAtOnce; ++i) {
        const i32 cell = lesser(first + static_cast<i32>(i * kWarpSize), end - 1);
        if (cell >= segments[i].cells.end) segments[i] = directory[cell];
      }
      i32 drawn[kAtOnce];
      draw_several(task.masking, segments, first, drawn);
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

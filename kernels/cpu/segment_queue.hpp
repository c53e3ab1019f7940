// Looks segments up ahead of the CPU's collator.
//
// A segment's tokens are three cache misses away: its example, the example's offsets, and the tokens. So
// segments go in groups through three steps, each of which reads what the last one prefetched. The misses of
// three groups then overlap the writing of a fourth.
#pragma once

#include <algorithm>
#include <array>
#include <ranges>
#include <span>

#include "collate/task.hpp"
#include "cpu/copy_span.hpp"

namespace snugbatch::detail {

inline constexpr i32 kStepCells = 16;                     // Of a TokenPass.
inline constexpr i32 kPrefetchedTokens = 2 * kStepCells;  // Of each segment, by the queue.

// Short padded rows have predictable lengths, so steps only pay there if they write labels too.
inline bool gains_from_steps(const CollateTask& task, const Matrix& matrix, bool causal) {
  return task.arrangement.shares_rows || matrix.width > kPrefetchedTokens || causal;
}

// A segment that has been looked up. It has the cells [start, end), and its tokens are in [first, last).
struct Segment {
  Span span;
  Piece piece;
  i32 first;
  i32 start;
  i32 end;
  u32 number;  // Of the piece, or kNone.
  u32 shard;
  bool in_steps;  // Its ids are consecutive, of the first shard's dtype, and have room for whole steps.
  const void* ids;

  [[nodiscard]] i32 last() const { return first + span.length; }
};

// Consecutive segments of one matrix.
struct SegmentGroup {
  static constexpr u32 kMostSegments = 32;
  static constexpr u32 kMostCells = 8192;  // So that they stay in the cache while each output is written.

  const Matrix* matrix = nullptr;  // Null after the last group.
  u32 first = 0;                   // The first segment's number in the matrix.
  u32 count = 0;
  std::array<Segment, kMostSegments> each{};

  [[nodiscard]] std::span<Segment> segments() { return {each.data(), count}; }
};

class SegmentQueue {
 public:
  // Of the segments of `matrices` that start within the cells [begin, stop).
  SegmentQueue(const CollateTask& task, bool causal, std::span<const Matrix> matrices, u32 begin, u32 stop)
      : task_(task),
        arrangement_(task.arrangement),
        causal_(causal),
        matrices_(matrices),
        stop_(stop),
        next_segment_(begin == 0 ? 0 : first_segment_from(matrices.front(), begin)) {
    // Batches are shuffled, so each starts at a cold place of the plan.
    for (const Matrix& matrix : matrices) {
      __builtin_prefetch(pieces_of(matrix));
      __builtin_prefetch(pieces_of(matrix) + (std::min(matrix.examples, SegmentGroup::kMostSegments) / 2));
      __builtin_prefetch(pieces_of(matrix) + std::min(matrix.examples, SegmentGroup::kMostSegments));
      if (matrix.segments > 0) __builtin_prefetch(arrangement_.starts_of(matrix));
    }
  }

  // The next group, if it belongs to `matrix`. It is valid until the next call.
  SegmentGroup* next_in(const Matrix& matrix) {
    for (; listed_ < taken_ + kGroups; ++listed_) {
      list(groups_[listed_ % kGroups]);
      find_examples(groups_[(listed_ - 1) % kGroups]);
      find_spans(groups_[(listed_ - 2) % kGroups]);
    }
    return groups_[taken_ % kGroups].matrix == &matrix ? &groups_[taken_++ % kGroups] : nullptr;
  }

  // The group after that, in which the caller may prefetch the rest of long segments.
  [[nodiscard]] const SegmentGroup& upcoming() const { return groups_[taken_ % kGroups]; }

 private:
  static constexpr u32 kGroups = 4;

  // The column that has a segment's ids.
  struct Source {
    const u8* ids;
    i64 size;      // Of an id.
    i64 readable;  // Steps may read the ids before this one.
  };

  [[nodiscard]] u32 first_segment_from(const Matrix& matrix, u32 cell) const {
    const auto indices = std::views::iota(0U, matrix.segments + (matrix.cells / tail_step(matrix)) + 2);
    return *std::ranges::partition_point(
        indices, [&](u32 index) { return arrangement_.segment_start(matrix, index) < cell; });
  }

  // The piece of each segment, as far as there are any.
  [[nodiscard]] const u32* pieces_of(const Matrix& matrix) const {
    return arrangement_.shares_rows ? arrangement_.segment_pieces + matrix.first_segment
                                    : arrangement_.order + matrix.first_slot;
  }

  [[nodiscard]] u32 stop_in(const Matrix& matrix) const { return std::min(stop_, matrix.cells); }

  void list(SegmentGroup& group) {
    group.matrix = nullptr;
    group.count = 0;
    for (; !matrices_.empty(); matrices_ = matrices_.subspan(1), next_segment_ = 0) {
      const Matrix matrix = matrices_.front();  // A copy, here and below, so that no store can change it.
      u32 start = arrangement_.segment_start(matrix, next_segment_);
      const u32 stop = std::min(stop_in(matrix), start + SegmentGroup::kMostCells);
      if (start >= stop) continue;
      const u32* const examples = arrangement_.pieces.examples;
      const u32 listed = arrangement_.shares_rows ? matrix.segments : matrix.examples;
      const u32* const pieces = pieces_of(matrix);
      const u32* const starts = matrix.segments > 0 ? arrangement_.starts_of(matrix) : nullptr;
      const u32 base = matrix.segments > 0 ? starts[0] : 0;
      const u32 first = next_segment_;
      u32 count = 0;
      // As `segment_start` and `piece_in_segment`, with all that is the same for the matrix taken out.
      for (; count < SegmentGroup::kMostSegments && start < stop; ++count) {
        Segment& segment = group.each[count];
        const u32 next = first + count + 1;
        segment.start = static_cast<i32>(start);
        if (next > matrix.segments) {
          start = std::min(start + tail_step(matrix), matrix.cells);
        } else {
          start = next < matrix.segments ? starts[next] - base : matrix.covered;
        }
        segment.end = static_cast<i32>(start);
        segment.number = next <= listed ? pieces[next - 1] : kNone;
        if (segment.number != kNone && examples != nullptr) __builtin_prefetch(examples + segment.number);
      }
      group.matrix = &matrices_.front();
      group.first = first;
      group.count = count;
      next_segment_ += count;
      return;
    }
  }

  void find_examples(SegmentGroup& group) const {
    if (group.matrix == nullptr) return;
    const PieceTable pieces = arrangement_.pieces;
    const TokenRanges ranges = task_.sources.sequences.each[group.matrix->sequence].ranges;
    for (Segment& segment : group.segments()) {
      segment.piece = segment.number != kNone ? pieces[segment.number] : Piece{};
      __builtin_prefetch(ranges.begins + segment.piece.example);
      __builtin_prefetch(ranges.ends + segment.piece.example);
    }
  }

  void find_spans(SegmentGroup& group) const {
    if (group.matrix == nullptr) return;
    const Sources& sources = task_.sources;
    const Sequence& sequence = sources.sequences.each[group.matrix->sequence];
    const ColumnId column = task_.outputs.each[task_.outputs.ranges[group.matrix->sequence].first].column;
    const Values ids = sources.columns[column];
    if (sources.shard_count == 1) {
      const Source source{ids.as<u8>(), static_cast<i64>(size_of(ids.dtype)), sequence.tokens};
      find_spans(group, [&](const Segment& /*segment*/) { return source; });
      return;
    }
    find_spans(group, [&](Segment& segment) {
      const u32 shard = segment.shard = sources.shard_of(segment.piece.example);
      const Values own = sources.column(column, shard);
      const i64 end = sequence.ranges.offsets[sources.shard_starts[shard + 1]];
      return Source{own.as<u8>(), static_cast<i64>(size_of(own.dtype)), own.dtype == ids.dtype ? end : 0};
    });
  }

  template <class FindSource>
  void find_spans(SegmentGroup& group, const FindSource& find_source) const {
    const Sequence sequence = task_.sources.sequences.each[group.matrix->sequence];
    const auto stop = static_cast<i32>(stop_in(*group.matrix));
    const bool pad_left = task_.outputs.ranges[group.matrix->sequence].pad_left;
    const u32* const index = task_.sources.ordinary.bits;
    const auto find = [&](Segment& segment, bool steps) {
      const Span span = segment.span = segment.number != kNone ? sequence.span(segment.piece) : Span{};
      segment.first = pad_left ? segment.end - span.length : segment.start;
      const Source source = find_source(segment);
      const u8* const first = source.ids + (span.begin * source.size);
      const i32 read = steps ? (span.length + kStepCells - 1) & -kStepCells : span.length;
      __builtin_prefetch(first);
      __builtin_prefetch(first + (std::min(read, kPrefetchedTokens) * source.size) - 1);
      if (index != nullptr) __builtin_prefetch(index + (span.begin >> 5));
      segment.ids = first;
      segment.in_steps = steps && span.length > 0 && span.head >= span.length &&
                         span.begin + read <= source.readable && segment.first + read <= stop;
    };
    // Two loops, so that the second does without the steps' arithmetic.
    if (gains_from_steps(task_, *group.matrix, causal_)) {
      for (Segment& segment : group.segments()) find(segment, true);
    } else {
      for (Segment& segment : group.segments()) find(segment, false);
    }
  }

  const CollateTask& task_;
  const Arrangement& arrangement_;
  bool causal_;
  std::span<const Matrix> matrices_;  // Those with segments left to list.
  u32 stop_;
  u32 next_segment_;
  u32 listed_ = 0;  // Groups.
  u32 taken_ = 0;
  std::array<SegmentGroup, kGroups> groups_{};
};

}  // namespace snugbatch::detail

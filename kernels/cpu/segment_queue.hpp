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

#include "collate/recipe.hpp"
#include "corpus/checks.hpp"
#include "cpu/copy_span.hpp"

namespace snugbatch::detail {

inline constexpr i32 kStepCells = 16;                     // Of a TokenPass.
inline constexpr i32 kPrefetchedTokens = 2 * kStepCells;  // Of each segment, by the queue.

// Short padded rows have predictable lengths, so for ids alone, steps would only read and write more.
inline bool gains_from_steps(const CollateTask& task, const Block& block) {
  return !task.padded || block.width > kPrefetchedTokens || task.goal == Goal::causal;
}

// A segment that has been looked up. It has the cells [start, end), and its tokens are in [first, last).
struct Placed {
  Segment segment;
  i32 start;
  i32 end;
  u32 piece;  // Or kNone.
  u32 shard;
  bool in_steps;  // Its ids are consecutive, of the first shard's dtype, and have room for whole steps.
  const void* ids;

  [[nodiscard]] i32 first() const { return segment.first_cell; }
  [[nodiscard]] i32 last() const { return segment.first_cell + segment.span.length; }
};

// Consecutive segments of one block.
struct SegmentGroup {
  static constexpr u32 kMostSegments = 32;
  static constexpr u32 kMostCells = 8192;  // So that they stay in the cache while each output is written.

  const Block* block = nullptr;  // Null after the last group.
  u32 first = 0;                 // The first segment's number in the block.
  u32 count = 0;
  std::array<Placed, kMostSegments> placed{};

  [[nodiscard]] std::span<Placed> segments() { return {placed.data(), count}; }
};

class SegmentQueue {
 public:
  // Of the segments of `blocks` that start within the cells [begin, stop).
  SegmentQueue(const CollateTask& task, std::span<const Block> blocks, u32 begin, u32 stop)
      : task_(task),
        sharded_(task.streamed != nullptr && task.streamed->corpus->sharded()),
        blocks_(blocks),
        stop_(stop),
        next_segment_(begin == 0 ? 0 : first_segment_from(blocks.front(), begin)) {
    // Batches are shuffled, so each starts at a cold place of the plan.
    for (const Block& block : blocks) {
      __builtin_prefetch(pieces_of(block));
      __builtin_prefetch(pieces_of(block) + (std::min(block.examples, SegmentGroup::kMostSegments) / 2));
      __builtin_prefetch(pieces_of(block) + std::min(block.examples, SegmentGroup::kMostSegments));
      if (block.segments > 0) __builtin_prefetch(task.listed_starts(block));
    }
  }

  [[nodiscard]] bool sharded() const { return sharded_; }

  // The next group, if it belongs to `block`. It is valid until the next call.
  SegmentGroup* next_in(const Block& block) {
    for (; listed_ < taken_ + kGroups; ++listed_) {
      list(groups_[listed_ % kGroups]);
      find_examples(groups_[(listed_ - 1) % kGroups]);
      find_spans(groups_[(listed_ - 2) % kGroups]);
    }
    return groups_[taken_ % kGroups].block == &block ? &groups_[taken_++ % kGroups] : nullptr;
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

  [[nodiscard]] u32 first_segment_from(const Block& block, u32 cell) const {
    const auto indices = std::views::iota(0U, block.segments + (block.cells / block.width) + 1);
    return *std::ranges::partition_point(indices,
                                         [&](u32 index) { return task_.segment_start(block, index) < cell; });
  }

  // Of a padded block's rows, or another's listed segments.
  [[nodiscard]] const u32* pieces_of(const Block& block) const {
    return task_.padded ? task_.order + block.first_slot : task_.segment_pieces + block.first_segment;
  }

  [[nodiscard]] u32 stop_in(const Block& block) const { return std::min(stop_, block.cells); }

  void list(SegmentGroup& group) {
    group.block = nullptr;
    group.count = 0;
    for (; !blocks_.empty(); blocks_ = blocks_.subspan(1), next_segment_ = 0) {
      const Block block = blocks_.front();  // Here and below, copies are ones that no store can change.
      u32 start = task_.segment_start(block, next_segment_);
      const u32 stop = std::min(stop_in(block), start + SegmentGroup::kMostCells);
      if (start >= stop) continue;
      const u32* const examples = task_.pieces.examples;
      const u32 listed = task_.padded ? block.examples : block.segments;
      const u32* const pieces = pieces_of(block);
      const u32* const starts = block.segments > 0 ? task_.listed_starts(block) : nullptr;
      const u32 base = block.segments > 0 ? starts[0] : 0;
      const u32 first = next_segment_;
      u32 count = 0;
      // As `segment_start` and `piece_in_segment`, with all that is the same for the block taken out.
      for (; count < SegmentGroup::kMostSegments && start < stop; ++count) {
        Placed& placed = group.placed[count];
        const u32 next = first + count + 1;
        placed.start = static_cast<i32>(start);
        if (next > block.segments) {
          start = std::min(start + block.width, block.cells);
        } else {
          start = next < block.segments ? starts[next] - base : block.covered;
        }
        placed.end = static_cast<i32>(start);
        placed.piece = next <= listed ? pieces[next - 1] : kNone;
        if (placed.piece != kNone && examples != nullptr) __builtin_prefetch(examples + placed.piece);
      }
      group.block = &blocks_.front();
      group.first = first;
      group.count = count;
      next_segment_ += count;
      return;
    }
  }

  void find_examples(SegmentGroup& group) const {
    if (group.block == nullptr) return;
    const PieceTable pieces = task_.pieces;
    const i64* const offsets = task_.sequences.each[group.block->sequence].offsets;
    for (Placed& placed : group.segments()) {
      placed.segment.piece = placed.piece != kNone ? pieces[placed.piece] : Piece{};
      __builtin_prefetch(offsets + placed.segment.piece.example);
      __builtin_prefetch(offsets + placed.segment.piece.example + 1);
    }
  }

  void find_spans(SegmentGroup& group) {
    if (group.block == nullptr) return;
    const u32 output = task_.ranges[group.block->sequence].first;
    const Values ids = task_.outputs[output].values();
    if (sharded_) {
      const ColumnData& column = *task_.streamed->output_sources[output];
      find_spans(group, [&](Placed& placed) {
        placed.shard = shard_of(*task_.streamed->corpus, placed.segment.piece.example);
        const Shard& shard = column.shards[placed.shard];
        return Source{values_of(column, placed.shard).as<u8>(), static_cast<i64>(size_of(shard.dtype)),
                      shard.dtype == ids.dtype ? shard.first + shard.count : 0};
      });
      return;
    }
    Source source{ids.as<u8>(), static_cast<i64>(size_of(ids.dtype)), known_tokens_[group.block->sequence]};
    find_spans(group, [&](const Placed& placed) {
      source.readable = std::max(source.readable, placed.segment.span.begin + placed.segment.span.length);
      return source;
    });
    known_tokens_[group.block->sequence] = source.readable;
  }

  template <class FindSource>
  void find_spans(SegmentGroup& group, const FindSource& find_source) const {
    const Sequence& stored = task_.sequences.each[group.block->sequence];
    const Sequence sequence{.offsets = stored.offsets, .limit = stored.limit, .kept_head = stored.kept_head};
    const auto stop = static_cast<i32>(stop_in(*group.block));
    const bool pad_left = task_.pad_left;
    const u32* const maskable = task_.masking.index.bits;
    const auto find = [&](Placed& placed, bool steps) {
      const Span span = placed.segment.span =
          placed.piece != kNone ? sequence.span(placed.segment.piece) : Span{};
      placed.segment.first_cell = pad_left ? placed.end - span.length : placed.start;
      const Source source = find_source(placed);
      const u8* const first = source.ids + (span.begin * source.size);
      const i32 read = steps ? (span.length + kStepCells - 1) & -kStepCells : span.length;
      __builtin_prefetch(first);
      __builtin_prefetch(first + (std::min(read, kPrefetchedTokens) * source.size) - 1);
      if (maskable != nullptr) __builtin_prefetch(maskable + (span.begin >> 5));
      placed.ids = first;
      placed.in_steps = steps && span.length > 0 && span.head >= span.length &&
                        span.begin + read <= source.readable && placed.first() + read <= stop;
    };
    // Two loops, so that the second does without the steps' arithmetic.
    if (gains_from_steps(task_, *group.block)) {
      for (Placed& placed : group.segments()) find(placed, true);
    } else {
      for (Placed& placed : group.segments()) find(placed, false);
    }
  }

  const CollateTask& task_;
  bool sharded_;
  std::span<const Block> blocks_;  // Those with segments left to list.
  u32 stop_;
  u32 next_segment_;
  u32 listed_ = 0;  // Groups.
  u32 taken_ = 0;
  std::array<SegmentGroup, kGroups> groups_{};
  std::array<i64, kMaxSequences> known_tokens_{};  // Each sequence's columns have at least so many.
};

}  // namespace snugbatch::detail

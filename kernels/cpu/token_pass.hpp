// The CPU's fast path: writes a group's ids, and the labels and positions that follow from them, in one pass.
//
// Rows of random lengths cost more in wrongly guessed branches than in bytes. So one loop serves all three
// outputs, and it goes in whole steps: the next segment overwrites the cells that were written too many.
#pragma once

#include <cstring>

#include "cpu/segment_queue.hpp"

namespace snugbatch::detail {

template <class T>
void pad(T* out, const Placed& placed, i64 fill) {
  if (placed.segment.span.length == placed.end - placed.start) return;
  std::fill(out + placed.start, out + placed.first(), static_cast<T>(fill));
  std::fill(out + placed.last(), out + placed.end, static_cast<T>(fill));
}

class TokenPass {
 public:
  TokenPass() = default;

  TokenPass(const CollateTask& task, const Block& block)
      : position_offset_(task.position_offset), padded_(task.padded) {
    if (!gains_from_steps(task, block)) return;
    const OutputRange range = task.ranges[block.sequence];
    for (u32 i = range.first; i < range.first_listed; ++i) {
      const Output& output = task.outputs[i];
      Target* target = i == range.first ? &ids_ : nullptr;
      if (output.content == Content::positions) target = &positions_;
      if (output.content == Content::causal_labels && labels_are_ids(task, block.sequence, i))
        target = &labels_;
      if (target == nullptr) continue;
      *target = {static_cast<i64*>(output.data) + block.cells_at, output.fill};
      outputs_ |= u64{1} << i;
    }
    dtype_ = task.outputs[range.first].source_dtype;
  }

  [[nodiscard]] bool writes(u32 output) const { return ((outputs_ >> output) & 1) != 0; }

  // Writes the segments that go in steps. Returns the others, copied to `rest`, which must be written next.
  std::span<const Placed> write(std::span<const Placed> segments, const SegmentGroup& upcoming,
                                Placed* rest) const {
    if (outputs_ == 0) return {};
    Placed* end = rest;
    with_element_type(dtype_, [&]<class From>(From /*zero*/) {
      const TokenPass pass = *this;  // A copy that no store can change.
      for (std::size_t i = 0; i < segments.size(); ++i) {
        const Placed& each = segments[i];
        const auto* later = static_cast<const From*>((i < upcoming.count ? upcoming.placed[i] : each).ids);
        if (each.in_steps) {
          pass.write_segment(each, later);
        } else {
          *end++ = each;
        }
      }
    });
    return {rest, end};
  }

 private:
  struct Target {
    i64* cells = nullptr;  // Null if this pass does not write it.
    i64 fill = 0;
  };

  // Whether causal labels come from the ids, with no loss mask and no prompt.
  static bool labels_are_ids(const CollateTask& task, u32 sequence, u32 labels) {
    const u32 ids = task.ranges[sequence].first;
    if (task.streamed != nullptr) {  // The task has the first shard, which may be empty.
      const SequenceSources& sources = task.streamed->sequence_sources[sequence];
      return task.streamed->output_sources[labels] == task.streamed->output_sources[ids] &&
             sources.loss_mask == nullptr && sources.prompt_lengths == nullptr;
    }
    const Sequence& own = task.sequences.each[sequence];
    return task.outputs[labels].source == task.outputs[ids].source && !own.loss_mask.present() &&
           !own.prompt_lengths.present();
  }

  // Meanwhile prefetches as many of the `later` ids, whose segment is about as long if lengths are grouped.
  template <class From>
  void write_segment(const Placed& placed, const From* later) const {
    const auto* tokens = static_cast<const From*>(placed.ids);
    using Four = i64 __attribute__((vector_size(4 * sizeof(i64))));  // Left to itself, GCC counts one by one.
    const i64 first = placed.first();
    const i64 last = placed.last();
    const bool full = last - first == placed.end - placed.start;
    Four positions = position_offset_ + Four{0, 1, 2, 3};
    for (i64 cell = first; cell < last; cell += kStepCells, tokens += kStepCells) {
      __builtin_prefetch(later + (cell - first));
      widen_exactly<kStepCells>(tokens, ids_.cells + cell);
      if (labels_.cells != nullptr) widen_exactly<kStepCells>(tokens, labels_.cells + cell);
      if (positions_.cells == nullptr) continue;
      for (i32 i = 0; i < kStepCells; i += 4, positions += 4)
        std::memcpy(positions_.cells + cell + i, &positions, sizeof(positions));
    }
    if (!padded_ && labels_.cells != nullptr) labels_.cells[first] = labels_.fill;
    if (full) return;
    for (const Target target : {ids_, labels_, positions_}) {
      if (target.cells != nullptr) pad(target.cells, placed, target.fill);
    }
  }

  Target ids_;
  Target labels_;
  Target positions_;
  u64 outputs_ = 0;
  i64 position_offset_ = 0;
  DType dtype_ = DType::int64;
  bool padded_ = true;
};

}  // namespace snugbatch::detail

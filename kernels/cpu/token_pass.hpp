// The CPU's fast path: writes a group's ids, and the labels and positions that follow from them, in one pass.
//
// Rows of random lengths cost more in wrongly guessed branches than in bytes. So one loop serves all three
// outputs, and it goes in whole steps: the next segment overwrites the cells that were written too many.
#pragma once

#include <cstring>

#include "cpu/segment_queue.hpp"
#include "objectives/causal.hpp"

namespace snugbatch::detail {

template <class T>
void pad(T* out, const Segment& segment, i64 fill) {
  if (segment.span.length == segment.end - segment.start) return;
  std::fill(out + segment.start, out + segment.first, static_cast<T>(fill));
  std::fill(out + segment.last(), out + segment.end, static_cast<T>(fill));
}

class TokenPass {
 public:
  TokenPass() = default;

  // `causal` is null for another objective.
  TokenPass(const CollateTask& task, const Causal* causal, const Matrix& matrix)
      : position_offset_(task.outputs.position_offset), shares_rows_(task.arrangement.shares_rows) {
    if (!gains_from_steps(task, matrix, causal != nullptr)) return;
    const OutputRange range = task.outputs.ranges[matrix.sequence];
    const LabelRule* rule = causal != nullptr ? &causal->rules[matrix.sequence] : nullptr;
    const bool labels_are_ids = rule != nullptr && !rule->reads_tokens() && rule->prompt == kNoColumn;
    for (u32 i = range.first; i < range.first_list; ++i) {
      const Output& output = task.outputs.each[i];
      Target* target = i == range.first ? &ids_ : nullptr;
      if (output.content == Content::positions) target = &positions_;
      if (labels_are_ids && output.content == Content::derived && output.variant == 0) target = &labels_;
      if (target == nullptr) continue;
      *target = {static_cast<i64*>(output.data) + matrix.cells_at, output.fill};
      outputs_ |= u64{1} << i;
    }
    dtype_ = task.sources.columns[task.outputs.each[range.first].column].dtype;
  }

  [[nodiscard]] bool writes(u32 output) const { return ((outputs_ >> output) & 1) != 0; }

  // Writes the segments that go in steps. Returns the others, copied to `rest`, which must be written next.
  std::span<const Segment> write(std::span<const Segment> segments, const SegmentGroup& upcoming,
                                 Segment* rest) const {
    if (outputs_ == 0) return {};
    Segment* end = rest;
    with_element_type(dtype_, [&]<class From>(From /*zero*/) {
      const TokenPass pass = *this;  // A copy that no store can change.
      for (std::size_t i = 0; i < segments.size(); ++i) {
        const Segment& each = segments[i];
        const auto* later = static_cast<const From*>((i < upcoming.count ? upcoming.each[i] : each).ids);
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

  // Meanwhile prefetches as many of the `later` ids, whose segment is about as long if lengths are grouped.
  template <class From>
  void write_segment(const Segment& segment, const From* later) const {
    const auto* tokens = static_cast<const From*>(segment.ids);
    using Four = i64 __attribute__((vector_size(4 * sizeof(i64))));  // Left to itself, GCC counts one by one.
    const i64 first = segment.first;
    const i64 last = segment.last();
    const bool full = last - first == segment.end - segment.start;
    Four positions = position_offset_ + Four{0, 1, 2, 3};
    for (i64 cell = first; cell < last; cell += kStepCells, tokens += kStepCells) {
      __builtin_prefetch(later + (cell - first));
      widen_exactly<kStepCells>(tokens, ids_.cells + cell);
      if (labels_.cells != nullptr) widen_exactly<kStepCells>(tokens, labels_.cells + cell);
      if (positions_.cells == nullptr) continue;
      for (i32 i = 0; i < kStepCells; i += 4, positions += 4)
        std::memcpy(positions_.cells + cell + i, &positions, sizeof(positions));
    }
    if (shares_rows_ && labels_.cells != nullptr) labels_.cells[first] = labels_.fill;
    if (full) return;
    for (const Target target : {ids_, labels_, positions_}) {
      if (target.cells != nullptr) pad(target.cells, segment, target.fill);
    }
  }

  Target ids_;
  Target labels_;
  Target positions_;
  u64 outputs_ = 0;
  i64 position_offset_ = 0;
  DType dtype_ = DType::int64;
  bool shares_rows_ = false;
};

}  // namespace snugbatch::detail

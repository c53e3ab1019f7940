// What long contexts add to an epoch's table, for layouts whose rows are shared: the cost of attention, and
// gaps.
#pragma once

#include "plan/measure.hpp"

namespace snugbatch::detail {

// Leaves a 0 after each sequence's last segment, for the scan.
struct WriteGap {
  PieceTable pieces;
  const u32* segment_pieces;
  Sequences sequences;
  u32 segments;
  u32 multiple;
  u32* gaps;

  SNUG_HD void operator()(i64 i) const {
    const i64 segment = i % (i64{segments} + 1);
    const u32 piece = segment < segments ? segment_pieces[segment] : kNone;
    const i32 length =
        piece == kNone ? 0 : sequences.each[i / (i64{segments} + 1)].span(pieces[piece]).length;
    gaps[i] = with_gap(length, multiple) - static_cast<u32>(length);
  }
};

template <class Exec>
void sum_up_gaps(Exec& exec, const PlanSetup& setup, const Sequences& sequences, EpochPlan& plan) {
  if (setup.fields.gaps == kNone) return;
  const Array<u32> gaps = allocate<u32>(exec, (i64{plan.segments} + 1) * setup.sequences);
  exec.for_each(gaps.size(), WriteGap{plan.arrangement.pieces, plan.arrangement.segment_pieces, sequences,
                                      plan.segments, piece_multiple(setup.options), gaps.data()});
  exec.scan(gaps);
  plan.arrangement.gaps_before = plan.storage.keep(gaps);
  plan.arrangement.gap_stride = i64{plan.segments} + 1;
}

// Adds up a segment's steps in an array of running sums, over all sequences. With `inverse`, it takes each
// step's square times that fraction of 2^32.
struct ReadSteps {
  const u32* sums;
  i64 stride;
  u32 sequences;
  u64 inverse;

  SNUG_HD Tally operator()(u32 segment) const {
    u32 total = 0;
    for (u32 i = 0; i < sequences; ++i) {
      const u64 step = sums[(i * stride) + segment + 1] - sums[(i * stride) + segment];
      const u64 value =
          inverse == 0 ? step : (((step * inverse) >> 32) * step) + ((low_half(step * inverse) * step) >> 32);
      total = add_capped(total, static_cast<u32>(lesser<u64>(value, kMaxCells)));
    }
    return {0, total};
  }
};

template <class Exec>
void measure_segments(Exec& exec, const PlanSetup& setup, const EpochPlan& plan, const Table& table) {
  const Fields& fields = setup.fields;
  const Arrangement& arrangement = plan.arrangement;
  if (fields.attention != kNone) {
    const u64 inverse = (u64{1} << 32) / static_cast<u64>(setup.options.attention_break_even.value_or(1));
    measure(exec, setup, table,
            ReadSteps{arrangement.segment_starts, arrangement.segment_stride, setup.sequences, inverse},
            fields.first_segment, fields.attention);
  }
  for (u32 i = 0; fields.gaps != kNone && i < setup.sequences; ++i) {
    measure(exec, setup, table, ReadSteps{arrangement.gaps_before + (i * arrangement.gap_stride), 0, 1, 0},
            fields.first_segment, fields.gaps + i);
  }
}

}  // namespace snugbatch::detail

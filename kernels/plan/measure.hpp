// Fills an epoch's table with what the host must know of each batch.
#pragma once

#include "objectives/registry.hpp"
#include "plan/setup.hpp"

namespace snugbatch::detail {

// `order` is null if the values are in the order of the slots already.
template <class Lookup>
struct ReadCount {
  Lookup values;
  const u32* order;
  SNUG_HD Tally operator()(u32 slot) const {
    const u32 value = values[order != nullptr ? order[slot] : slot];
    return {value, value};
  }
};

template <class Objective, class Lookup>
struct ReadDrawnLabels {
  Objective objective;
  u64 key;
  PieceTable pieces;
  Lookup counted;
  const u32* order;
  SNUG_HD Tally operator()(u32 slot) const {
    const u32 piece = order[slot];
    return {0, objective.drawn_labels(piece_key(key, pieces[piece]), counted[piece])};
  }
};

struct ReadFirstPart {
  const u32* skips;
  const u32* order;
  SNUG_HD Tally operator()(u32 slot) const { return {0, skips[order[slot]] == 0 ? 1U : 0U}; }
};

// Also writes the entry after the last batch, so that all of the table has a value when it is copied.
template <class Read>
struct MeasureBatch {
  Read read;
  const u32* starts;
  i64 last;
  bool paired;
  u32* greatest;  // May be null.
  u32* sums;

  struct Range {
    u32 size;
    u32 first;
  };

  [[nodiscard]] SNUG_HD Range range(i64 i) const {
    const bool starts_batch = paired ? i % 2 == 0 : i < last;
    return {starts_batch ? starts[i + 1] - starts[i] : 0, starts[i]};
  }
  [[nodiscard]] SNUG_HD Tally item(const Range& range, u32 k) const { return read(range.first + k); }
  SNUG_HD void store(i64 i, const Range& /*range*/, Tally tally) const {
    if (greatest != nullptr) greatest[i] = tally.greatest;
    sums[i] = tally.sum;
  }
};

// Tallies `read` over each batch's items. The last three arguments are fields of the table.
template <class Exec, class Read>
void measure(Exec& exec, const PlanSetup& setup, const Table& table, const Read& read, u32 starts, u32 sums,
             u32 greatest = kNone) {
  const auto stage = exec.stage("snugbatch measure");
  exec.tally_ranges(
      table.stride, setup.pieces.count / greater(setup.batches, 1U),
      MeasureBatch<Read>{read, table.field(starts), table.stride - 1, table.paired,
                         greatest == kNone ? nullptr : table.field(greatest), table.field(sums)});
}

// A paired table has only a few batches, which read too few pieces to prepare for.
template <class Exec>
Exec::Lookup look_up_pieces(Exec& exec, const u32* values, const EpochPlan& plan, const Table& table) {
  return exec.look_up(values, plan.pieces.count, table.paired ? 0 : plan.pieces.count);
}

// Counts each batch's labels and examples.
template <class Exec>
void measure_counts(Exec& exec, const PlanSetup& setup, const AnyObjective& any, const EpochPlan& plan,
                    const Table& table) {
  const Fields& fields = setup.fields;
  const Arrangement& arrangement = plan.arrangement;
  if (fields.examples != kNone)
    measure(exec, setup, table, ReadFirstPart{plan.pieces.skips.data(), arrangement.order}, fields.first_slot,
            fields.examples);
  if (fields.labels == kNone) return;
  using Lookup = Exec::Lookup;
  const Lookup counted = look_up_pieces(exec, plan.pieces.labels.data(), plan, table);
  const auto measure_labels = [&]<class Objective>(const Objective& objective) {
    if constexpr (DrawsLabels<Objective>) {
      const ReadDrawnLabels<Objective, Lookup> read{objective, arrangement.key, arrangement.pieces, counted,
                                                    arrangement.order};
      measure(exec, setup, table, read, fields.first_slot, fields.labels);
    } else {
      measure(exec, setup, table, ReadCount<Lookup>{counted, arrangement.order}, fields.first_slot,
              fields.labels);
    }
  };
  std::visit(measure_labels, any);
}

}  // namespace snugbatch::detail

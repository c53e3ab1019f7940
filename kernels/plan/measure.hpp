// Fills an epoch's table with what the host must know of each batch: its shape and its counts.
#pragma once

#include "plan/deal.hpp"

namespace snugbatch::detail {

// `order` is null if the values are by slot already.
struct ReadCount {
  Lookup values;
  const u32* order;
  SNUG_HD Tally operator()(u32 slot) const {
    const u32 value = values[order != nullptr ? order[slot] : slot];
    return {value, value};
  }
};

// Tails count towards the longest segment, but are not tokens.
struct ReadSegment {
  const u32* starts;
  const u32* pieces;
  SNUG_HD Tally operator()(u32 segment) const {
    const u32 length = starts[segment + 1] - starts[segment];
    return {length, pieces[segment] != kNone ? length : 0};
  }
};

struct ReadChosenTokens {
  Masking masking;
  PieceTable pieces;
  Lookup maskable;
  const u32* order;
  SNUG_HD Tally operator()(u32 slot) const {
    const u32 piece = order[slot];
    return {0, masking.chosen(masking.piece_key(pieces[piece]), maskable[piece])};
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

inline Masking masking_for_epoch(const Blueprint& blueprint, u64 key) {
  Masking masking = blueprint.masking;
  masking.key = key_for(Use::masking, key);
  return masking;
}

// `by_slot` has no lengths if they were not gathered.
template <class Exec>
void measure_batches(Exec& exec, const Blueprint& blueprint, const EpochPlan& plan,
                     const LengthTable& by_slot, const Table& table) {
  const auto stage = exec.stage("snugbatch measure");
  const Fields& fields = blueprint.fields;
  const Pieces& pieces = blueprint.pieces;
  const u32* order = plan.order.data();
  const auto measure = [&]<class Read>(const Read& read, u32 starts, u32 sums, u32 greatest = kNone) {
    exec.tally_ranges(
        table.stride, pieces.count / blueprint.batches,
        MeasureBatch<Read>{read, table.field(starts), table.stride - 1, table.paired,
                           greatest == kNone ? nullptr : table.field(greatest), table.field(sums)});
  };
  if (blueprint.packed()) {
    locate_rows(exec, fields, plan, table);
    measure(ReadSegment{plan.segment_starts.data(), plan.segment_pieces.data()}, fields.first_segment,
            fields.tokens, fields.longest);
  } else {
    const bool gathered = by_slot.lengths != nullptr;
    for (u32 i = 0; i < blueprint.sequences; ++i) {
      measure(gathered ? ReadCount{{by_slot.lengths + (i * by_slot.stride)}, nullptr}
                       : ReadCount{pieces.lengths_of(i), order},
              fields.first_slot, fields.tokens + i, fields.longest + i);
    }
  }
  if (blueprint.masked) {
    measure(ReadChosenTokens{masking_for_epoch(blueprint, plan.key), pieces.table(), pieces.label_counts(),
                             order},
            fields.first_slot, fields.labels);
  } else if (fields.labels != kNone) {
    measure(ReadCount{pieces.label_counts(), order}, fields.first_slot, fields.labels);
  }
  if (fields.examples != kNone)
    measure(ReadFirstPart{pieces.skips.data(), order}, fields.first_slot, fields.examples);
}

// Measures the parts of batches that were split among ranks. `rows` has the first and the end row of each.
template <class Exec>
Table measure_parts(Exec& exec, const Blueprint& blueprint, const EpochPlan& plan,
                    const std::vector<u32>& rows) {
  Table table{.stride = std::ssize(rows), .paired = true};
  table.entries = allocate<u32>(exec, table.stride * blueprint.fields.count);
  exec.copy(table.field(blueprint.fields.first_row), rows.data(), rows.size() * sizeof(u32));
  measure_batches(exec, blueprint, plan, {}, table);
  table.entries = {exec.fetch(table.entries.buffer)};
  return table;
}

}  // namespace snugbatch::detail

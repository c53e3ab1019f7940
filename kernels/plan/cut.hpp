// Cuts an epoch's order into batches.
#pragma once

#include "plan/greedy_rule.hpp"
#include "plan/setup.hpp"

namespace snugbatch::detail {

// How many of `batches` may come from splitting: 0.55%, which with the tiles' 0.4% stays under 1%. Below a
// thousand batches that would be too few to hit, and does not matter.
inline u32 most_split_batches(u32 batches) {
  return batches < 1000 ? batches : static_cast<u32>(u64{batches} * 55 / 10'000);
}

struct WriteEvenStart {
  const EvenBatches* even;
  u32 count;
  u32 rows;
  u32* starts;
  SNUG_HD void operator()(i64 i) const {
    const auto batch = static_cast<u32>(i);
    const EvenBatches& own = even[last_starting_by(even, count, batch)];
    starts[i] = lesser(own.first_row + ((batch - own.start) * own.rows), rows);
  }
};

struct SumUpChunk {
  GreedyRule rule;
  u32 slots;
  u32 channel;

  struct Range {
    u32 size;
    u32 first;
  };

  [[nodiscard]] SNUG_HD Range range(i64 chunk) const {
    const u32 first = static_cast<u32>(chunk) * kChunkSlots;
    return {lesser(slots - first, kChunkSlots), first};
  }

  [[nodiscard]] SNUG_HD Tally item(const Range& range, u32 k) const {
    const u32 value = rule.slot_value(channel, range.first + k);
    return {value, value};
  }

  SNUG_HD void store(i64 chunk, const Range& /*range*/, Tally tally) const {
    rule.chunk_value(channel, static_cast<u32>(chunk)) = rule.budget.summed ? tally.sum : tally.greatest;
  }
};

// Joins the tiles' batches, and splits some to make exactly `batches`.
//
// A batch can be split once for each row after its first, and `start - batch` such rows lie before it.
// Handing the extra cuts out in proportion to that tells each batch its new place without a scan.
struct JoinTiles {
  TileCuts cuts;  // `counts` has been scanned.
  u32 batches;
  u32 slots;
  Budget budget;
  u32* starts;
  u32* greedy_count;

  SNUG_HD void operator()(i64 i) const {
    const auto batch = static_cast<u32>(i);
    const u32 count = cuts.counts[cuts.tile_count];
    if (batch == batches) *greedy_count = count;
    // With too many batches the epoch will be drawn again. Until then they are empty, which is safe to
    // measure.
    if (batch == batches || count > batches) starts[batch] = slots;
    if (batch >= count || count > batches) return;

    const u32 tile = last_starting_by(cuts.counts, cuts.tile_count, batch);
    const u32* own = cuts.starts + cuts.tiles[tile].begin + (batch - cuts.counts[tile]);
    const u32 begin = own[0];
    const u32 rows = (batch + 1 < cuts.counts[tile + 1] ? own[1] : cuts.tiles[tile].end) - begin;
    const u32 before = extra_cuts(begin - batch, count);
    const u32 parts = 1 + extra_cuts(begin + rows - batch - 1, count) - before;

    for (u32 part = 0; part < parts; ++part) {
      starts[batch + before + part] = begin + budget.rows_before_part(rows, part, parts);
    }
  }

  [[nodiscard]] SNUG_HD u32 extra_cuts(u32 possible_cuts, u32 count) const {
    return count == batches ? 0 : static_cast<u32>(u64{possible_cuts} * (batches - count) / (slots - count));
  }
};

// Lengths in slot order, sequence after sequence, each with a spare last entry for a scan.
struct SlotLengths {
  Array<u32> lengths;
  Array<u32> chunks;
  GreedyRule rule;
};

template <class Exec>
SlotLengths gather_lengths(Exec& exec, const PlanSetup& setup, const u32* order) {
  const Pieces& pieces = setup.pieces;
  const i64 stride = i64{setup.rows} + 1;
  SlotLengths result{allocate<u32>(exec, stride * setup.sequences), {}, {}};
  GreedyRule& rule = result.rule;
  rule = {.budget = setup.budget,
          .lengths = {result.lengths.data(), stride, setup.sequences},
          .chunk_count = divide_up(setup.rows, kChunkSlots)};
  for (u32 i = 0; i < setup.sequences; ++i) {
    const typename Exec::Lookup lengths = exec.look_up(pieces.lengths_of(i), pieces.count, setup.rows);
    exec.for_each(setup.rows,
                  Gather<typename Exec::Lookup>{lengths, order, result.lengths.data() + (i * stride)});
  }
  if (setup.tiles.empty()) return result;
  result.chunks = allocate<u32>(exec, i64{rule.chunk_count} * rule.channels());
  rule.chunks = result.chunks.data();
  for (u32 channel = 0; channel < rule.channels(); ++channel) {
    exec.tally_ranges(rule.chunk_count, kChunkSlots, SumUpChunk{rule, setup.rows, channel});
  }
  return result;
}

struct GreedyCuts {
  Array<u32> starts;
  Array<u32> counts;  // Scanned, so the last is the total.
  TileCuts view;
};

template <class Exec>
GreedyCuts cut_greedily(Exec& exec, const PlanSetup& setup, const GreedyRule& rule) {
  const i64 tiles = std::ssize(setup.tiles);
  // Straight from the runtime: little of it is touched, and the CPU's executor would ask for huge pages.
  const Array<u32> starts{exec.runtime().allocate(setup.rows * sizeof(u32), "planning")};
  GreedyCuts cuts{starts, allocate<u32>(exec, tiles + 1), {}};
  cuts.view = {setup.tiles.data(), static_cast<u32>(tiles), cuts.starts.data(), cuts.counts.data()};
  cut_tiles(exec, rule, cuts.view);
  exec.for_each(1, WriteValue{cuts.counts.data() + tiles, 0});
  exec.scan(cuts.counts);
  return cuts;
}

template <class Exec>
void cut_batches(Exec& exec, const PlanSetup& setup, const GreedyRule& rule, const Table& table) {
  const auto stage = exec.stage("snugbatch cut");
  u32* starts = table.field(setup.fields.first_row);
  if (setup.tiles.empty()) {
    exec.for_each(table.stride,
                  WriteEvenStart{setup.even.data(), static_cast<u32>(setup.even.size()), setup.rows, starts});
    return;
  }
  const GreedyCuts cuts = cut_greedily(exec, setup, rule);
  exec.for_each(table.stride,
                JoinTiles{cuts.view, setup.batches, setup.rows, setup.budget, starts, table.greedy_count()});
}

}  // namespace snugbatch::detail

// Greedy cutting by a token budget: what both backends' `cut_tiles` work from.
#pragma once

#include "plan/batch_sizes.hpp"
#include "plan/keys.hpp"

namespace snugbatch::detail {

inline constexpr u32 kChunkSlots = 32;

// A growing batch is described by a few numbers, its *channels*: one total cost if the budget is summed, and
// otherwise the longest length of each sequence. They only grow as slots are added, so the batch ends at the
// first slot that does not fit. With 12 cells and the padded lengths 2 3 3 5 6:
//
//     3 rows × 3 fit, 4 rows × 5 do not  ->  batches {2, 3, 3} and {5, 6}
struct GreedyRule {
  Budget budget{};
  LengthTable lengths{};  // By slot.
  u32* chunks = nullptr;  // Each channel's value for every kChunkSlots slots, which lets a warp skip ahead.
  u32 chunk_count = 0;

  [[nodiscard]] SNUG_HD u32 channels() const {
    return budget.summed && !budget.by_sequence ? 1 : lengths.sequences;
  }

  [[nodiscard]] SNUG_HD u32 slot_value(u32 channel, u32 slot) const {
    if (!budget.summed || (lengths.sequences == 1 && budget.quadratic == 0)) return lengths.at(channel, slot);
    if (budget.by_sequence) return budget.summed_cost(lengths.at(channel, slot), lengths.sequences);
    u32 cost = 0;
    for (u32 i = 0; i < lengths.sequences; ++i) {
      cost = add_capped(cost, budget.summed_cost(lengths.at(i, slot), lengths.sequences));
    }
    return cost;
  }

  [[nodiscard]] SNUG_HD u32& chunk_value(u32 channel, u32 chunk) const {
    return chunks[(i64{channel} * chunk_count) + chunk];
  }

  [[nodiscard]] SNUG_HD u32 combine(u32 a, u32 b) const {
    return budget.summed ? add_capped(a, b) : greater(a, b);
  }

  // With a budget for each sequence, this is only whether the channel exceeds its own.
  [[nodiscard]] SNUG_HD u64 cost(u32 channel, u32 value, u32 rows) const {
    const u64 own = budget.summed ? value : budget.row_cost(budget.width(value, channel));
    if (!budget.by_sequence) return own;
    return (budget.summed ? own > budget.own_cells[channel]
                          : u128{rows} * own > budget.scaled_cells_of(channel))
               ? 1
               : 0;
  }

  // `total` is the sum of the channels' costs.
  [[nodiscard]] SNUG_HD bool fits(u32 rows, u64 total) const {
    if (budget.by_sequence) return total == 0;
    return budget.summed ? total <= budget.cells : budget.fits(rows, total);
  }
};

// A tile has no more batches than slots, so it lists their first slots from `starts[tile.begin]` on.
struct TileCuts {
  const Tile* tiles = nullptr;
  u32 tile_count = 0;
  u32* starts = nullptr;
  u32* counts = nullptr;  // For each tile.
};

}  // namespace snugbatch::detail

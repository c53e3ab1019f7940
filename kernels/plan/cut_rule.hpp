// Greedy cutting by a token budget: what both backends' `cut_tiles` work from.
#pragma once

#include "plan/cutting.hpp"
#include "plan/keys.hpp"

namespace snugbatch::detail {

inline constexpr u32 kChunkSlots = 32;

// A batch in the making is summed up in *channels*: when padded, the longest length of each sequence; when
// flat, one total cost. Either only grows as slots are added, so a batch ends at the first slot that does not
// fit.
struct CutRule {
  Budget budget{};
  bool flat = false;
  LengthTable lengths{};  // By slot.
  u32* chunks = nullptr;  // Each channel's value for every kChunkSlots slots, which lets a warp skip ahead.
  u32 chunk_count = 0;

  [[nodiscard]] SNUG_HD u32 channels() const { return flat ? 1 : lengths.sequences; }

  [[nodiscard]] SNUG_HD u32 slot_value(u32 channel, u32 slot) const {
    if (!flat || (lengths.sequences == 1 && budget.quadratic == 0)) return lengths.at(channel, slot);
    u32 cost = 0;
    for (u32 i = 0; i < lengths.sequences; ++i) {
      cost = add_cells(cost, budget.flat_cost(lengths.at(i, slot), lengths.sequences));
    }
    return cost;
  }

  [[nodiscard]] SNUG_HD u32& chunk_value(u32 channel, u32 chunk) const {
    return chunks[(i64{channel} * chunk_count) + chunk];
  }

  [[nodiscard]] SNUG_HD u32 combine(u32 a, u32 b) const { return flat ? add_cells(a, b) : greater(a, b); }

  [[nodiscard]] SNUG_HD u64 cost(u32 value) const {
    return flat ? value : budget.row_cost(budget.width(value));
  }

  // `total` is the sum of the channels' costs.
  [[nodiscard]] SNUG_HD bool fits(u32 rows, u64 total) const {
    return flat ? total <= budget.cells : budget.fits(rows, total);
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

// Divides the work of one collate launch among warps.
#pragma once

#include "collate/task.hpp"

namespace snugbatch::detail {

inline constexpr u32 kWarpSize = 32;

// bench/sweep times alternatives to these.
struct Sizing {
  // Every warp that the GPU holds at once gets equally many cells, so that no last wave runs part empty. If
  // false, a warp gets a power of two of cells, whatever the GPU.
  bool whole_waves = true;
  u32 least_cells = 256;  // For a warp. Fewer would not repay its look-up of segments.
  u32 most_cells = 4096;
  u32 cells_per_entry = 8;  // An entry of a list is taken to cost as much as this many cells.
};

// What the GPU holds of one kernel.
struct Occupancy {
  u32 warps_per_block = 0;
  u32 resident_blocks = 0;  // On all multiprocessors together.
  u32 strip_cells = 0;      // The most that a warp's tables hold.
};

// How a row of the grid is divided. Row y works on `task.arrangement.matrices[y]`.
struct Division {
  // For each sequence, the first output that the cells' warps do not write.
  u8 first_separate_list[kMaxSequences] = {};
  u32 list_outputs = 0;  // The first warps take the outputs from there on, in turn.
  u32 list_warps = 0;
  u32 cells_per_warp = 0;
  u32 cells_per_strip = 0;
  u32 thread_blocks = 0;
};

inline constexpr u32 kStagedBytes = 2048;

Division divide_work(const CollateTask& task, const Sizing& sizing, Occupancy occupancy);

}  // namespace snugbatch::detail

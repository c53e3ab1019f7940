#include "cuda/division.hpp"

#include <algorithm>
#include <bit>
#include <span>

namespace snugbatch::detail {
namespace {

// As many as can be staged of the widest column.
u32 cells_per_stretch(const CollateTask& task) {
  std::size_t widest = 1;
  const auto include = [&](Values column) {
    if (column.present()) widest = std::max(widest, size_of(column.dtype));
  };
  for (u32 sequence = 0; sequence < task.sequences.count; ++sequence) {
    const OutputRange range = task.ranges[sequence];
    for (u32 i = range.first; i < range.first_listed; ++i) include(task.outputs[i].values());
    include(task.sequences.each[sequence].loss_mask);
  }
  return std::min(most_stretch_cells(task.goal), static_cast<u32>(kStagedBytes / widest));
}

// A padded row is a segment, so its length and its example's id come with its cells.
u8 first_apart(const CollateTask& task, OutputRange range) {
  const auto comes_with_cells = [&](const Output& output) {
    return task.padded && (output.content == Content::lengths || output.content == Content::example_ids);
  };
  u8 index = range.first_listed;
  while (index < range.end && comes_with_cells(task.outputs[index])) ++index;
  return index;
}

// The cells for each warp that do `work` in the fewest waves of `warps`, and fill those waves.
u32 equal_share(i64 work, i64 warps, const Sizing& sizing) {
  constexpr i64 kCellsInAStore = i64{2} * kWarpSize;  // Of int64 outputs.
  const i64 waves = std::max<i64>(divide_up(work, warps * sizing.most_cells), 1);
  return std::max(static_cast<u32>(round_up(divide_up(work, waves * warps), kCellsInAStore)),
                  sizing.least_cells);
}

}  // namespace

Division divide_work(const CollateTask& task, const Sizing& sizing, Occupancy occupancy) {
  Division division{.cells_per_stretch = cells_per_stretch(task)};
  for (u32 i = 0; i < task.sequences.count; ++i) division.first_apart[i] = first_apart(task, task.ranges[i]);

  u32 most_cells = 1;
  i64 most_entries = 0;
  i64 work = 0;  // In cells.
  for (const Block& block : std::span(task.blocks).first(task.block_count)) {
    const u32 first = division.first_apart[block.sequence];
    const u32 end = task.ranges[block.sequence].end;
    most_cells = std::max(most_cells, block.cells);
    work += block.cells;
    division.listed_outputs = std::max(division.listed_outputs, end - first);
    for (u32 i = first; i < end; ++i) {
      const i64 entries = CollateTask::listed_size(block, task.outputs[i]);
      most_entries = std::max(most_entries, entries);
      work += entries * sizing.cells_per_entry;
    }
  }

  i64 warps_per_output = 0;
  if (sizing.whole_waves) {
    // Each row of the grid may round up: its last thread block, and each listed output's last warp.
    const i64 resident = i64{occupancy.resident_blocks} * occupancy.warps_per_block;
    const i64 rounding = i64{task.block_count} * (occupancy.warps_per_block + division.listed_outputs);
    division.cells_per_warp = equal_share(work, std::max(resident - rounding, (resident + 1) / 2), sizing);
    warps_per_output = divide_up<i64>(most_entries * sizing.cells_per_entry, division.cells_per_warp);
  } else {
    constexpr u32 kEnoughWarps = 2048;
    division.cells_per_warp =
        std::clamp(std::bit_floor(most_cells / kEnoughWarps), sizing.least_cells, sizing.most_cells);
    warps_per_output = divide_up<i64>(most_entries, kWarpSize);
  }
  constexpr i64 kMostListedWarps = 4096;  // For each output. Beyond that, threads loop for longer.
  division.listed_warps =
      division.listed_outputs * static_cast<u32>(std::min(warps_per_output, kMostListedWarps));
  division.thread_blocks = divide_up(division.listed_warps + divide_up(most_cells, division.cells_per_warp),
                                     occupancy.warps_per_block);
  return division;
}

}  // namespace snugbatch::detail

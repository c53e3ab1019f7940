#include "cuda/division.hpp"

#include <algorithm>
#include <bit>

namespace snugbatch::detail {
namespace {

// As many as can be staged of the widest column.
u32 cells_per_strip(const Sources& sources, u32 most) {
  for (u32 id = 0; id < sources.column_count; ++id) {
    if (((sources.ragged_columns >> id) & 1) != 0)
      most = std::min(most, static_cast<u32>(kStagedBytes / size_of(sources.columns[id].dtype)));
  }
  return most;
}

// A padded row is a segment, so its length and its example's id come with its cells.
u8 first_separate_list(const CollateTask& task, OutputRange range) {
  u8 index = range.first_list;
  while (!task.arrangement.shares_rows && index < range.end && comes_with_segments(task.outputs.each[index]))
    ++index;
  return index;
}

// The cells for each warp that do `work` in the fewest waves of `warps`, and fill those waves.
u32 cells_for_whole_waves(i64 work, i64 warps, const Sizing& sizing) {
  constexpr i64 kCellsInAStore = i64{2} * kWarpSize;  // Of int64 outputs.
  const i64 waves = std::max<i64>(divide_up(work, warps * sizing.most_cells), 1);
  return std::max(static_cast<u32>(round_up(divide_up(work, waves * warps), kCellsInAStore)),
                  sizing.least_cells);
}

}  // namespace

Division divide_work(const CollateTask& task, const Sizing& sizing, Occupancy occupancy) {
  Division division{.cells_per_strip = cells_per_strip(task.sources, occupancy.strip_cells)};
  for (u32 i = 0; i < task.sources.sequences.count; ++i)
    division.first_separate_list[i] = first_separate_list(task, task.outputs.ranges[i]);

  u32 most_cells = 1;
  i64 most_entries = 0;
  i64 work = 0;  // In cells.
  for (const Matrix& matrix : task.arrangement.all_matrices()) {
    const u32 first = division.first_separate_list[matrix.sequence];
    const u32 end = task.outputs.ranges[matrix.sequence].end;
    most_cells = std::max(most_cells, matrix.cells);
    work += matrix.cells;
    division.list_outputs = std::max(division.list_outputs, end - first);
    for (u32 i = first; i < end; ++i) {
      const i64 entries = CollateTask::list_size(matrix, task.outputs.each[i]);
      most_entries = std::max(most_entries, entries);
      work += entries * sizing.cells_per_entry;
    }
  }

  i64 warps_per_output = 0;
  if (sizing.whole_waves) {
    // Each row of the grid may round up: its last thread block, and each list's last warp.
    const i64 resident = i64{occupancy.resident_blocks} * occupancy.warps_per_block;
    const i64 rounding =
        i64{task.arrangement.matrix_count} * (occupancy.warps_per_block + division.list_outputs);
    division.cells_per_warp =
        cells_for_whole_waves(work, std::max(resident - rounding, (resident + 1) / 2), sizing);
    warps_per_output = divide_up<i64>(most_entries * sizing.cells_per_entry, division.cells_per_warp);
  } else {
    constexpr u32 kEnoughWarps = 2048;
    division.cells_per_warp =
        std::clamp(std::bit_floor(most_cells / kEnoughWarps), sizing.least_cells, sizing.most_cells);
    warps_per_output = divide_up<i64>(most_entries, kWarpSize);
  }
  constexpr i64 kMostListWarps = 4096;  // For each output. Beyond that, threads loop for longer.
  division.list_warps = division.list_outputs * static_cast<u32>(std::min(warps_per_output, kMostListWarps));
  division.thread_blocks = divide_up(division.list_warps + divide_up(most_cells, division.cells_per_warp),
                                     occupancy.warps_per_block);
  return division;
}

}  // namespace snugbatch::detail

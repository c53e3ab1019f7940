// The collate kernel, for any launch constants. The library builds one choice, and bench/sweep several.
#pragma once

#include "cuda/stretch_writer.cuh"

namespace snugbatch::detail {

inline constexpr u32 kCollateWarps = 4;  // In a thread block.
inline constexpr u32 kMaskedAtOnce = 2;  // Cells that a lane decides side by side.

// On a multiprocessor: as many as leave a thread enough registers not to spill.
constexpr u32 resident_collate_blocks(Goal goal) { return goal == Goal::none ? 5 : 4; }

__device__ inline void write_listed(const CollateTask& task, const Block& block, const Division& division,
                                    u32 warp) {
  const u32 index = division.first_apart[block.sequence] + (warp % division.listed_outputs);
  if (index >= task.ranges[block.sequence].end) return;
  const Output& output = task.outputs[index];
  const i64 size = CollateTask::listed_size(block, output);
  const i64 offset = CollateTask::listed_offset(block, output);
  const u32 stride = division.listed_warps / division.listed_outputs * kWarpSize;
  for (i64 i = (warp / division.listed_outputs * kWarpSize) + lane_id(); i < size; i += stride) {
    store_value(output.data, output.dtype, offset + i, task.listed_value(block, output, i));
  }
}

// Gathers, widens and pads every column of a run of batches, and writes all that is derived from them.
// Warp:    256 to 4,096 consecutive output cells, in stretches. It looks up 32 segments at a time, a lane
//          each, copies their tokens into shared memory, and writes each output from there.
// Traffic: each stored token is read once, narrow, and each output cell is written once, both in vectors. A
//          segment costs 24 bytes more: its piece, its example and two offsets.
// Why:     dividing by output cells makes a long row cost no more than many short ones, with no memset. Warps
//          never wait for each other. The task comes as an argument, so a step copies nothing.
template <Goal kGoal, u32 kWarps, u32 kResident, u32 kAtOnce>
__global__ void __launch_bounds__(kWarps* kWarpSize, kResident)
    collate_kernel(const __grid_constant__ CollateTask task, const __grid_constant__ Division division) {
  __shared__ WarpMemory<kGoal> memory[kWarps];
  const Block& block = task.blocks[blockIdx.y];
  const u32 own = threadIdx.x / kWarpSize;
  const u32 warp = (blockIdx.x * kWarps) + own;
  if (warp < division.listed_warps) {
    write_listed(task, block, division, warp);
    return;
  }
  const u32 first = (warp - division.listed_warps) * division.cells_per_warp;
  if (first >= block.cells) return;
  const u32 end = lesser(first + division.cells_per_warp, block.cells);

  SegmentWindow window(task, block, first, end);
  for (u32 begin = first; begin < end;) {
    const Stretch stretch = window.stretch_from(begin, division.cells_per_stretch);
    if constexpr (kGoal == Goal::masked)
      draw_replacements<kAtOnce>(task, stretch, memory[own].masked, memory[own].replacements);
    StretchWriter<kGoal>(task, block, stretch, memory[own]).write_all(division.first_apart[block.sequence]);
    begin = stretch.base + static_cast<u32>(stretch.cells.end);
  }
}

template <Goal kGoal, u32 kWarps = kCollateWarps, u32 kResident = resident_collate_blocks(kGoal),
          u32 kAtOnce = kMaskedAtOnce>
void launch_collate(const CudaExec& exec, const CollateTask& task, const Sizing& sizing) {
  auto* const kernel = collate_kernel<kGoal, kWarps, kResident, kAtOnce>;
  // Asked again only when the device changes, since a step should cost the host no more than its launch.
  thread_local int device = -1;
  thread_local u32 resident_blocks = 0;
  if (device != exec.runtime().device().index) {
    resident_blocks =
        exec.resident_blocks(reinterpret_cast<const void*>(kernel), kWarps * kWarpSize, kResident);
    device = exec.runtime().device().index;
  }
  const Division division = divide_work(task, sizing, {kWarps, resident_blocks});
  exec.launch(kernel, {division.thread_blocks, task.block_count}, kWarps * kWarpSize, task, division);
}

}  // namespace snugbatch::detail

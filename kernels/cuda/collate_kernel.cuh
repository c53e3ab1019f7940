// The GPU's tuned collator, for any launch constants. The library builds one choice, and bench/sweep several.
#pragma once

#include "cuda/strip_writer.cuh"

namespace snugbatch::detail {

inline constexpr u32 kCollateWarps = 4;  // In a thread block.

__device__ inline void write_lists(const CollateTask& task, const Matrix& matrix, const Division& division,
                                   u32 warp) {
  const u32 index = division.first_separate_list[matrix.sequence] + (warp % division.list_outputs);
  if (index >= task.outputs.ranges[matrix.sequence].end) return;
  const Output& output = task.outputs.each[index];
  const i64 size = CollateTask::list_size(matrix, output);
  const i64 offset = CollateTask::list_offset(matrix, output);
  const u32 stride = division.list_warps / division.list_outputs * kWarpSize;
  for (i64 i = (warp / division.list_outputs * kWarpSize) + lane_id(); i < size; i += stride) {
    store_value(output.data, output.dtype, offset + i, task.list_value(matrix, output, i));
  }
}

// Gathers, widens and pads every column of a run of batches, and writes all that is derived from them.
// Warp:    256 to 4,096 consecutive output cells, in strips. It looks up 32 segments at a time, a lane
//          each, copies their tokens into shared memory, and writes each output from there.
// Traffic: each stored token is read once, narrow, and each output cell is written once, both in vectors. A
//          segment costs 24 bytes more: its piece, its example and two offsets.
// Why:     dividing by output cells makes a long row cost no more than many short ones, with no memset. Warps
//          never wait for each other. The task comes as an argument, so a step copies nothing.
template <class Objective, u32 kWarps, u32 kResident, u32 kAtOnce>
__global__ void __launch_bounds__(kWarps* kWarpSize, kResident)
    collate_kernel(const __grid_constant__ CollateTask task, const __grid_constant__ Objective objective,
                   const __grid_constant__ Division division) {
  __shared__ WarpMemory<Objective> memory[kWarps];
  const Matrix& matrix = task.arrangement.matrices[blockIdx.y];
  const u32 own = threadIdx.x / kWarpSize;
  const u32 warp = (blockIdx.x * kWarps) + own;
  if (warp < division.list_warps) {
    write_lists(task, matrix, division, warp);
    return;
  }
  const u32 first = (warp - division.list_warps) * division.cells_per_warp;
  if (first >= matrix.cells) return;
  const u32 end = lesser(first + division.cells_per_warp, matrix.cells);

  SegmentWindow window(task, matrix, first, end);
  for (u32 begin = first; begin < end;) {
    const Strip strip = window.strip_from(begin, division.cells_per_strip);
    StripWriter<Objective>(task, objective, matrix, strip, memory[own])
        .template write_all<kAtOnce>(division.first_separate_list[matrix.sequence]);
    begin = strip.base + static_cast<u32>(strip.cells.end);
  }
}

template <class Objective, u32 kWarps = kCollateWarps, u32 kResident = WarpMemory<Objective>::kResidentBlocks,
          u32 kAtOnce = kDrawsAtOnce>
void launch_collate(const CudaExec& exec, const CollateTask& task, const Objective& objective,
                    const Sizing& sizing) {
  auto* const kernel = collate_kernel<Objective, kWarps, kResident, kAtOnce>;
  // Asked again only when the device changes, since a step should cost the host no more than its launch.
  thread_local int device = -1;
  thread_local u32 resident_blocks = 0;
  if (device != exec.runtime().device().index) {
    resident_blocks =
        exec.resident_blocks(reinterpret_cast<const void*>(kernel), kWarps * kWarpSize, kResident);
    device = exec.runtime().device().index;
  }
  const Division division =
      divide_work(task, sizing, {kWarps, resident_blocks, WarpMemory<Objective>::kCells});
  exec.launch(kernel, {division.thread_blocks, task.arrangement.matrix_count}, kWarps * kWarpSize, task,
              objective, division);
}

}  // namespace snugbatch::detail

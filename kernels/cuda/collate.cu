#include <algorithm>
#include <span>

#include "cuda/stretch_writer.cuh"

namespace snugbatch::detail {
namespace {

constexpr u32 kThreads = kCollateThreads;
constexpr u32 kWarps = kThreads / kWarpSize;

// How a row of the grid is divided. Row y works on `task.blocks[y]`.
struct Division {
  u32 listed_outputs;  // The first thread blocks take the outputs that have no entry for each cell, in turn.
  u32 listed_blocks;
  u32 cells_per_warp;
};

__device__ void write_listed(const CollateTask& task, const Block& block, const Division& division) {
  const OutputRange range = task.ranges[block.sequence];
  const u32 index = range.first_listed + (blockIdx.x % division.listed_outputs);
  if (index >= range.end) return;
  const Output& output = task.outputs[index];
  const i64 size = CollateTask::listed_size(block, output);
  const i64 offset = CollateTask::listed_offset(block, output);
  const u32 stride = division.listed_blocks / division.listed_outputs * kThreads;
  for (i64 i = (blockIdx.x / division.listed_outputs * kThreads) + threadIdx.x; i < size; i += stride) {
    store_value(output.data, output.dtype, offset + i, task.listed_value(block, output, i));
  }
}

// As many as leave a thread enough registers not to spill.
constexpr int resident_blocks(Goal goal) { return goal == Goal::none ? 5 : 4; }

// Gathers, widens and pads every column of a run of batches, and writes all that is derived from them.
// Warp:    a few tiles of 256 consecutive output cells. It looks up 32 segments at a time, a lane each. Each
//          cell then finds its own in shared memory, unless its tile lies in the middle of a long row.
// Traffic: each stored token is read once, narrow, and each output cell is written once, in 16-byte stores. A
//          segment costs 24 bytes more: its piece, its example and two offsets.
// Why:     dividing by output cells makes a long row cost no more than many short ones, with no memset and no
//          atomics. Warps never wait for each other. The task comes as an argument, so a step copies nothing.
template <Goal kGoal, bool kGaps>
__global__ void __launch_bounds__(kThreads, resident_blocks(kGoal))
    collate_kernel(const __grid_constant__ CollateTask task, Division division) {
  __shared__ TileStaging staging[kWarps];
  const Block& block = task.blocks[blockIdx.y];
  if (blockIdx.x < division.listed_blocks) {
    write_listed(task, block, division);
    return;
  }
  const u32 warp = threadIdx.x / kWarpSize;
  const u32 first = (((blockIdx.x - division.listed_blocks) * kWarps) + warp) * division.cells_per_warp;
  if (first >= block.cells) return;
  const u32 end = lesser(first + division.cells_per_warp, block.cells);

  SegmentFinder<kGoal> finder(task, block, first, end);
  for (u32 begin = first; begin < end;) {
    const Stretch stretch = finder.stretch_from(begin);
    if (is_solid<kGoal>(stretch)) {
      StretchWriter<kGoal, kGaps, true>(task, block, stretch, staging[warp]).write_all();
    } else {
      StretchWriter<kGoal, kGaps, false>(task, block, stretch, staging[warp]).write_all();
    }
    begin = stretch.end;
  }
}

template <bool kGaps>
auto* kernel_for(Goal goal) {
  if (goal == Goal::causal) return collate_kernel<Goal::causal, kGaps>;
  if (goal == Goal::masked) return collate_kernel<Goal::masked, kGaps>;
  return goal == Goal::seq2seq ? collate_kernel<Goal::seq2seq, kGaps> : collate_kernel<Goal::none, kGaps>;
}

}  // namespace

void collate_blocks(CudaExec& exec, const CollateTask& task) {
  constexpr i64 kMostListedBlocks = 1024;  // For each output. Beyond that, threads loop.
  u32 cells = 0;
  u32 listed_outputs = 1;
  i64 listed_size = 1;
  bool gaps = false;
  for (const Block& block : std::span(task.blocks).first(task.block_count)) {
    const OutputRange range = task.ranges[block.sequence];
    const Sequence& sequence = task.sequences.each[block.sequence];
    cells = std::max(cells, block.cells);
    gaps = gaps || sequence.kept_head < sequence.limit;
    listed_outputs = std::max<u32>(listed_outputs, range.end - range.first_listed);
    for (u32 i = range.first_listed; i < range.end; ++i) {
      listed_size = std::max(listed_size, CollateTask::listed_size(block, task.outputs[i]));
    }
  }
  // Several tiles a warp share one look-up of segments, once there are enough warps to fill a GPU anyway.
  const u32 tiles = std::clamp(cells >> 20, 1U, 4U);
  const Division division{
      listed_outputs,
      listed_outputs * static_cast<u32>(std::min(divide_up<i64>(listed_size, kThreads), kMostListedBlocks)),
      tiles * kTileCells};
  const dim3 grid(division.listed_blocks + divide_up(cells, kWarps * division.cells_per_warp),
                  task.block_count);
  exec.launch(gaps ? kernel_for<true>(task.goal) : kernel_for<false>(task.goal), grid, kThreads, task,
              division);
}

}  // namespace snugbatch::detail

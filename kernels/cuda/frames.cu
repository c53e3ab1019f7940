#include "collate/frames.hpp"
#include "cuda/move_tile.cuh"
#include "cuda/verbs.cuh"

namespace snugbatch::detail {
namespace {

// Copies one output's frames, and zeros between them, for every batch of a run.
// Block:   consecutive bytes of one matrix. A thread looks up each run of stored frames in them.
// Thread:  one aligned 16-byte vector at a time. An unaligned source is shifted in registers.
// Traffic: each byte is written once, and each stored byte is read once from memory.
// Why:     dividing by the destination needs no memset, and a long row costs no more than many short ones.
__global__ void __launch_bounds__(kMoveThreads)
    frame_kernel(const __grid_constant__ CollateTask task, u32 sequence, u32 index, i64 entry_bytes,
                 i64 block_bytes, u32 unit) {
  __shared__ MoveTile tile;
  constexpr u32 kSegments = kMoveThreads / Span::kRuns;
  const Arrangement& arrangement = task.arrangement;
  const Matrix& matrix = arrangement.matrices[(blockIdx.y * task.sources.sequences.count) + sequence];
  const Output& output = task.outputs.each[index];
  i64 next = blockIdx.x * block_bytes;
  const i64 end = lesser(next + block_bytes, matrix.cells * entry_bytes);
  if (next >= end) return;
  const u32 last = arrangement.segment_holding(matrix, static_cast<u32>((end - 1) / entry_bytes));
  for (u32 first = arrangement.segment_holding(matrix, static_cast<u32>(next / entry_bytes)); first <= last;
       first += kSegments) {
    const u32 segments = lesser(last + 1 - first, kSegments);
    if (threadIdx.x < segments * Span::kRuns) {
      const u32 segment = first + (threadIdx.x / Span::kRuns);
      const u32 start = arrangement.segment_start(matrix, segment);
      const Cell cell = task.cell(matrix, segment, start);
      const Span& span = cell.tokens.span;
      const i32 begin = span.run_start(threadIdx.x % Span::kRuns);
      const auto length = static_cast<u32>(span.run_start((threadIdx.x % Span::kRuns) + 1) - begin);
      tile.enter({i64{start} - cell.position + begin, span.source(begin), length},
                 task.sources.columns[output.column].data, entry_bytes);
    }
    __syncthreads();
    const i64 stop = lesser(arrangement.segment_start(matrix, first + segments) * entry_bytes, end);
    tile.write(static_cast<u8*>(output.data) + (matrix.cells_at * entry_bytes), next, stop,
               segments * Span::kRuns, unit);
    next = stop;
    __syncthreads();
  }
}

}  // namespace

void write_frames(CudaExec& exec, const CollateTask& task, u32 sequence, u32 index) {
  constexpr i64 kLeastBlockBytes = i64{32} << 10;
  constexpr i64 kEnoughBlocks = 4096;
  const Output& output = task.outputs.each[index];
  const Values stored = task.sources.columns[output.column];
  if (output.fill != 0 || output.dtype != stored.dtype || task.outputs.context_size > 1) {
    write_frames_plainly(exec, task, sequence, index);
    return;
  }
  const auto entry_bytes = static_cast<i64>(bytes_of(output.entry_size, output.dtype));
  const i64 bytes = most_cells(task, sequence) * entry_bytes;
  const i64 block_bytes = round_up(divide_up(bytes, kEnoughBlocks), kLeastBlockBytes);
  const u64 bits = reinterpret_cast<u64>(stored.data) | static_cast<u64>(entry_bytes) | sizeof(u64);
  const u32 batches = task.arrangement.matrix_count / task.sources.sequences.count;
  exec.launch(frame_kernel, {static_cast<u32>(divide_up(bytes, block_bytes)), batches}, kMoveThreads, task,
              sequence, index, entry_bytes, block_bytes, static_cast<u32>(bits & -bits));
}

}  // namespace snugbatch::detail

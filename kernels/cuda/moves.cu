#include <algorithm>
#include <cub/block/block_scan.cuh>

#include "cuda/move_tile.cuh"

namespace snugbatch::detail {
namespace {

// A block looks its moves up once, so it should have many bytes, as long as that leaves blocks for every
// multiprocessor.
constexpr i64 kLeastBlockBytes = i64{16} << 10;
constexpr i64 kEnoughBlocks = 4096;

struct Chunks {
  i64 bytes = 0;  // For each block.
  u32 unit = 0;

  [[nodiscard]] __device__ i64 begin() const { return blockIdx.x * bytes; }
  [[nodiscard]] __device__ i64 end(const Destination& to) const {
    return lesser(begin() + bytes, to.bytes());
  }
};

Chunks divide(const Destination& to, i64 most_blocks, u64 addresses) {
  const u64 bits = addresses | static_cast<u64>(to.entry_bytes) | sizeof(u64);
  return {round_up(std::max<i64>(divide_up(to.bytes(), most_blocks), 1), kLeastBlockBytes),
          static_cast<u32>(bits & -bits)};
}

// How many moves start before `byte`.
__device__ i64 moves_before(const MoveTask& task, i64 byte) {
  return count_leading(task.count, [&](i64 i) { return task.moves[i].to * task.to.entry_bytes < byte; });
}

// Runs a table of moves.
// Block:   consecutive bytes of the destination. It finds their moves, and keeps them in shared memory.
// Thread:  one aligned 16-byte vector at a time. An unaligned source is shifted in registers.
// Traffic: each byte is written once, and each moved byte is read once from memory.
// Why:     dividing by the destination needs no memset, and a long row costs no more than many short ones.
__global__ void __launch_bounds__(kMoveThreads)
    move_kernel(const __grid_constant__ MoveTask task, Chunks chunks) {
  __shared__ MoveTile tile;
  __shared__ i64 found[2];
  const i64 end = chunks.end(task.to);
  if (threadIdx.x < 2) found[threadIdx.x] = moves_before(task, threadIdx.x == 0 ? chunks.begin() : end);
  __syncthreads();
  for (i64 first = greater<i64>(found[0] - 1, 0), next = chunks.begin(); next < end; first += kMoveThreads) {
    const auto count = static_cast<u32>(lesser<i64>(found[1] - first, kMoveThreads));
    u64 address = 0;
    if (threadIdx.x < count) {
      const Move move = task.moves[first + threadIdx.x];
      address = reinterpret_cast<u64>(task.source(move.source));
      tile.enter(move, task.source(move.source), task.to.entry_bytes);
    }
    // The host cannot see a table of sources, so a rare one that is not aligned is found here.
    const bool aligned = __syncthreads_and(address % chunks.unit == 0 ? 1 : 0) != 0;
    const i64 stop = first + count == found[1] ? end : tile.end_of(count - 1);
    tile.write(static_cast<u8*>(task.to.data), next, stop, count, aligned ? chunks.unit : 1);
    next = stop;
    __syncthreads();
  }
}

using BlockScan = cub::BlockScan<i64, kMoveThreads>;

__device__ void write_offsets(const UnpadTask& task, BlockScan::TempStorage& scratch) {
  for (i64 first = 0, before = 0; first <= task.segments.examples; first += kMoveThreads) {
    const i64 example = first + threadIdx.x;
    i64 offset = 0;
    i64 sum = 0;
    BlockScan(scratch).ExclusiveSum(example < task.segments.examples ? task.length_of(example) : 0, offset,
                                    sum);
    if (example <= task.segments.examples)
      task.offsets[example] = lesser(before + offset, task.segments.tokens);
    before += sum;
    __syncthreads();
  }
}

// As `move_kernel`, but each block adds up the batch's lengths as far as its bytes, and makes its own moves.
// The last block writes the offsets.
// Why: the host does not know the lengths, and a scan of its own would be a second launch.
__global__ void __launch_bounds__(kMoveThreads)
    unpad_kernel(const __grid_constant__ UnpadTask task, Chunks chunks) {
  __shared__ MoveTile tile;
  __shared__ BlockScan::TempStorage scratch;
  if (blockIdx.x + 1 == gridDim.x && task.offsets != nullptr) write_offsets(task, scratch);
  const i64 end = chunks.end(task.to);
  for (i64 first = 0, before = 0, next = chunks.begin(); next < end; first += kMoveThreads) {
    const auto count = static_cast<u32>(lesser<i64>(task.segments.count - first, kMoveThreads));
    const i64 segment = first + threadIdx.x;
    i64 offset = 0;
    i64 sum = 0;
    BlockScan(scratch).ExclusiveSum(threadIdx.x < count ? task.tokens_in(segment) : 0, offset, sum);
    if (threadIdx.x < count) tile.enter(task.move(segment, before + offset), task.from, task.to.entry_bytes);
    __syncthreads();
    const i64 stop = first + count == task.segments.count ? end : lesser(tile.end_of(count - 1), end);
    tile.write(static_cast<u8*>(task.to.data), next, stop, count, chunks.unit);
    next = greater(next, stop);
    before += sum;
    __syncthreads();
  }
}

}  // namespace

void run_moves(CudaExec& exec, const MoveTask& task) {
  const auto stage = CudaExec::stage("snugbatch restore");
  const Chunks chunks = divide(task.to, kEnoughBlocks, 0);
  exec.launch(move_kernel, {static_cast<u32>(divide_up(task.to.bytes(), chunks.bytes))}, kMoveThreads, task,
              chunks);
}

void run_unpad(CudaExec& exec, const UnpadTask& task) {
  const auto stage = CudaExec::stage("snugbatch unpad");
  // Every block reads the lengths, so a batch of very many rows gets fewer blocks.
  const i64 most_blocks = task.segments.count > 8 * i64{kMoveThreads} ? kEnoughBlocks / 8 : kEnoughBlocks;
  const Chunks chunks = divide(task.to, most_blocks, reinterpret_cast<u64>(task.from));
  const auto blocks = static_cast<u32>(divide_up(task.to.bytes(), chunks.bytes));
  exec.launch(unpad_kernel, {blocks + 1}, kMoveThreads, task, chunks);
}

}  // namespace snugbatch::detail

#include "cuda/exec.cuh"

namespace snugbatch::detail {
namespace {

// The batch that a warp is filling. All lanes hold the same values.
template <u32 kChannels>
class GrowingBatch {
 public:
  __device__ GrowingBatch(const CutRule& rule, u32 begin) : rule_(rule), begin_(begin), end_(begin) {}

  [[nodiscard]] __device__ u32 end() const { return end_; }

  // Each of the first `count` lanes offers the next kSlots slots, and as many lanes as fit are taken.
  // Returns whether all did.
  template <u32 kSlots>
  __device__ bool take(u32 count) {
    const u32 lane = threadIdx.x;
    u32 grown[kChannels] = {};
    u64 cost = 0;
#pragma unroll
    for (u32 channel = 0; channel < kChannels; ++channel) {
      if (kChannels > 2 && channel >= rule_.channels()) continue;
      u32 value = 0;
      if (lane < count) {
        value = kSlots == 1 ? rule_.slot_value(channel, end_ + lane)
                            : rule_.chunk_value(channel, (end_ / kSlots) + lane);
      }
#pragma unroll
      for (u32 distance = 1; distance < kWarpSize; distance *= 2) {
        const u32 earlier = __shfl_up_sync(kWholeWarp, value, distance);
        if (lane >= distance) value = rule_.combine(value, earlier);
      }
      grown[channel] = rule_.combine(channels_[channel], value);
      cost += rule_.cost(grown[channel]);
    }
    const bool fits = lane < count && rule_.fits(end_ - begin_ + ((lane + 1) * kSlots), cost);
    const u32 taken = count_ones(__ballot_sync(kWholeWarp, fits));
    if (taken == 0) return false;
#pragma unroll
    for (u32 channel = 0; channel < kChannels; ++channel) {
      channels_[channel] = __shfl_sync(kWholeWarp, grown[channel], static_cast<int>(taken - 1));
    }
    end_ += taken * kSlots;
    return taken == count;
  }

 private:
  const CutRule& rule_;
  u32 begin_;
  u32 end_;
  u32 channels_[kChannels] = {};
};

// Cuts each tile greedily.
// Warp:    one tile. It walks to a chunk's edge, skips whole chunks, 32 at a time, and walks into the one
//          that does not fit: about three steps a batch, however many rows it has.
// Traffic: two chunks of lengths for each batch, and one value for each chunk.
// Why:     a batch starts where the last one ended, so only tiles can run side by side. Latency is all that
//          counts, and a block of one warp lets the tiles spread over every multiprocessor.
template <u32 kChannels>
__global__ void __launch_bounds__(kWarpSize)
    cut_tiles_kernel(const __grid_constant__ CutRule rule, TileCuts cuts) {
  const Tile tile = cuts.tiles[blockIdx.x];
  u32 batches = 0;
  for (u32 begin = tile.begin; begin < tile.end; ++batches) {
    const u32 limit = begin + lesser(tile.most_rows, tile.end - begin);
    GrowingBatch<kChannels> batch(rule, begin);
    for (bool open = true; open && batch.end() < limit;) {
      const u32 left = limit - batch.end();
      const u32 into_chunk = batch.end() % kChunkSlots;
      if (into_chunk != 0 || left < kChunkSlots) {
        open = batch.template take<1>(lesser(kChunkSlots - into_chunk, left));
      } else if (!batch.template take<kChunkSlots>(lesser(left / kChunkSlots, kWarpSize))) {
        open = batch.template take<1>(kChunkSlots);
      }
    }
    if (threadIdx.x == 0) cuts.starts[tile.begin + batches] = begin;
    begin += rule.budget.preferred_rows(batch.end() - begin);
  }
  if (threadIdx.x == 0) cuts.counts[blockIdx.x] = batches;
}

}  // namespace

void cut_tiles(CudaExec& exec, const CutRule& rule, const TileCuts& cuts) {
  auto* kernel = cut_tiles_kernel<kMaxSequences>;
  if (rule.channels() <= 2) kernel = rule.channels() == 1 ? cut_tiles_kernel<1> : cut_tiles_kernel<2>;
  exec.launch(kernel, cuts.tile_count, kWarpSize, rule, cuts);
}

}  // namespace snugbatch::detail

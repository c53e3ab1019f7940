// The kernel that cuts by a token budget. The library builds one variant, and bench/sweep all four.
#pragma once

#include "cuda/exec.cuh"

namespace snugbatch::detail {

inline constexpr bool kCutStages = true;
inline constexpr bool kCutLooksAhead = true;

// Consecutive slots or chunks that a batch may take, one for each of the first `count` lanes.
template <u32 kChannels>
struct Candidates {
  u32 count = 0;
  u32 values[kChannels] = {};
};

// With few channels the kernel is compiled for their exact number.
template <u32 kChannels>
__device__ __forceinline__ bool is_used(const GreedyRule& rule, u32 channel) {
  return kChannels <= 2 || channel < rule.channels();
}

// `read(channel, lane)` gives a value.
template <u32 kChannels, class Read>
__device__ __forceinline__ Candidates<kChannels> read_candidates(const GreedyRule& rule, u32 count,
                                                                 const Read& read) {
  Candidates<kChannels> candidates{count};
#pragma unroll
  for (u32 channel = 0; channel < kChannels; ++channel) {
    if (is_used<kChannels>(rule, channel) && threadIdx.x < count)
      candidates.values[channel] = read(channel, threadIdx.x);
  }
  return candidates;
}

// Combines each lane's values with all earlier lanes'. Several sets take hardly longer than one, since their
// shuffles do not wait for each other.
template <u32... kChannels>
__device__ __forceinline__ void accumulate(const GreedyRule& rule, Candidates<kChannels>&... sets) {
#pragma unroll
  for (u32 distance = 1; distance < kWarpSize; distance *= 2) {
    const auto step = [&]<u32 kOwn>(Candidates<kOwn>& set) {
#pragma unroll
      for (u32 channel = 0; channel < kOwn; ++channel) {
        if (!is_used<kOwn>(rule, channel)) continue;
        const u32 earlier = __shfl_up_sync(kWholeWarp, set.values[channel], distance);
        if (threadIdx.x >= distance) set.values[channel] = rule.combine(set.values[channel], earlier);
      }
    };
    (step(sets), ...);
  }
}

// Reads a tile's slots, and its chunks: with kStaged, from a window of them in shared memory.
template <u32 kChannels, bool kStaged>
class TileReader {
 public:
  __device__ TileReader(const GreedyRule& rule, const Tile& tile)
      : rule_(rule), end_chunk_(tile.end / kChunkSlots) {}

  // From `first`, as far as `limit` and no further than its chunk.
  [[nodiscard]] __device__ Candidates<kChannels> slots(u32 first, u32 limit) const {
    return read_candidates<kChannels>(
        rule_, lesser(kChunkSlots - (first % kChunkSlots), limit - first),
        [&](u32 channel, u32 i) { return rule_.slot_value(channel, first + i); });
  }

  // The whole chunks between the slots `first` and `limit`, up to one for each lane.
  __device__ Candidates<kChannels> chunks(u32 first, u32 limit) {
    const u32 chunk = first / kChunkSlots;
    const u32 count = lesser((limit - first) / kChunkSlots, kWarpSize);
    if constexpr (kStaged) {
      __shared__ u32 window[kChannels][kWindowChunks];
      // A batch that gives rows back, for `batch_size_multiple_of`, makes the next start further back.
      if (count > 0 && (chunk < window_begin_ || chunk + count > window_end_)) stage(chunk, window);
      return read_candidates<kChannels>(
          rule_, count, [&](u32 channel, u32 i) { return window[channel][chunk - window_begin_ + i]; });
    } else {
      return read_candidates<kChannels>(
          rule_, count, [&](u32 channel, u32 i) { return rule_.chunk_value(channel, chunk + i); });
    }
  }

  // Starts to bring the slots around `slot` into the cache.
  __device__ void prefetch(u64 slot) const {
    constexpr u64 kSectorSlots = 8;
    constexpr u32 kSectors = 12;
    const u64 own = (slot - lesser<u64>(slot, kSectors / 2 * kSectorSlots)) + (threadIdx.x * kSectorSlots);
    if (threadIdx.x >= kSectors || own >= u64{end_chunk_} * kChunkSlots) return;
    for (u32 i = 0; i < rule_.lengths.sequences; ++i) {
      asm volatile("prefetch.global.L1 [%0];" ::"l"(
          __cvta_generic_to_global(rule_.lengths.lengths + (i * rule_.lengths.stride) + own)));
    }
  }

 private:
  static constexpr u32 kWindowChunks = kChannels <= 2 ? 512 : 128;

  __device__ void stage(u32 first, u32 (&window)[kChannels][kWindowChunks]) {
    window_begin_ = first;
    window_end_ = lesser(first + kWindowChunks, end_chunk_);
    __syncwarp();
    for (u32 channel = 0; channel < rule_.channels(); ++channel) {
      u32 values[kWindowChunks / kWarpSize];  // All are asked for before the first is waited for.
#pragma unroll
      for (u32 i = 0; i < kWindowChunks / kWarpSize; ++i)
        values[i] =
            rule_.chunk_value(channel, lesser(first + (i * kWarpSize) + threadIdx.x, window_end_ - 1));
#pragma unroll
      for (u32 i = 0; i < kWindowChunks / kWarpSize; ++i)
        window[channel][(i * kWarpSize) + threadIdx.x] = values[i];
    }
    __syncwarp();
  }

  const GreedyRule& rule_;
  u32 end_chunk_;
  u32 window_begin_ = 0;
  u32 window_end_ = 0;
};

// The batch that a warp is filling. All lanes hold the same values.
template <u32 kChannels>
class GrowingBatch {
 public:
  __device__ GrowingBatch(const GreedyRule& rule, u32 begin) : rule_(rule), begin_(begin), end_(begin) {}

  [[nodiscard]] __device__ u32 end() const { return end_; }

  // Takes as many accumulated candidates, of kSlots slots each, as fit. Returns whether there were some, and
  // all fitted.
  template <u32 kSlots>
  __device__ bool take(const Candidates<kChannels>& candidates) {
    const u32 lane = threadIdx.x;
    u32 grown[kChannels] = {};
    u64 cost = 0;
#pragma unroll
    for (u32 channel = 0; channel < kChannels; ++channel) {
      if (!is_used<kChannels>(rule_, channel)) continue;
      grown[channel] = rule_.combine(channels_[channel], candidates.values[channel]);
      cost += rule_.cost(channel, grown[channel], end_ - begin_ + ((lane + 1) * kSlots));
    }
    const bool fits = lane < candidates.count && rule_.fits(end_ - begin_ + ((lane + 1) * kSlots), cost);
    const u32 taken = count_ones(__ballot_sync(kWholeWarp, fits));
    if (taken == 0) return false;
#pragma unroll
    for (u32 channel = 0; channel < kChannels; ++channel) {
      channels_[channel] = __shfl_sync(kWholeWarp, grown[channel], static_cast<int>(taken - 1));
    }
    end_ += taken * kSlots;
    return taken == candidates.count;
  }

  template <u32 kSlots>
  __device__ bool accumulate_and_take(Candidates<kChannels> candidates) {
    accumulate(rule_, candidates);
    return take<kSlots>(candidates);
  }

 private:
  const GreedyRule& rule_;
  u32 begin_;
  u32 end_;
  u32 channels_[kChannels] = {};
};

// Cuts each tile greedily.
// Warp:    one tile. It walks to a chunk's edge, skips whole chunks, 32 at a time, and walks into the one
//          that does not fit: about three steps a batch, however many rows it has. With kLookAhead it loads
//          and scans for all three at once, guessing that a batch has as many rows as the one before.
// Traffic: two chunks of lengths for each batch, a third after a wrong guess, and one value for each chunk.
// Why:     a batch starts where the last one ended, so only tiles can run side by side. Latency is all that
//          counts, and a block of one warp lets the tiles spread over every multiprocessor.
template <u32 kChannels, bool kStaged, bool kLookAhead>
__global__ void __launch_bounds__(kWarpSize)
    cut_tiles_kernel(const __grid_constant__ GreedyRule rule, TileCuts cuts) {
  const Tile tile = cuts.tiles[blockIdx.x];
  TileReader<kChannels, kStaged> reader(rule, tile);
  u32 batches = 0;
  u32 fitted = 0;  // Rows of the batch before.
  for (u32 begin = tile.begin; begin < tile.end; ++batches) {
    const u32 limit = begin + lesser(tile.most_rows, tile.end - begin);
    GrowingBatch<kChannels> batch(rule, begin);
    bool open = true;
    if (kLookAhead && fitted >= kChunkSlots) {  // A smaller batch ends within a step or two anyway.
      reader.prefetch(begin + (u64{3} * fitted));
      const u32 edge = lesser(round_up(begin + 1, kChunkSlots), limit);
      const u32 guess = lesser(begin + fitted, limit) / kChunkSlots * kChunkSlots;
      auto head = reader.slots(begin, limit);
      auto tail = reader.slots(guess, limit);
      auto body = reader.chunks(edge, limit);
      accumulate(rule, head, body, tail);
      open = batch.template take<1>(head);
      if (open && !batch.template take<kChunkSlots>(body)) {
        open = batch.end() == guess ? batch.template take<1>(tail)
                                    : batch.template accumulate_and_take<1>(reader.slots(batch.end(), limit));
      }
    }
    while (open && batch.end() < limit) {
      const bool whole_chunk = batch.end() % kChunkSlots == 0 && limit - batch.end() >= kChunkSlots;
      if (whole_chunk && batch.template accumulate_and_take<kChunkSlots>(reader.chunks(batch.end(), limit)))
        continue;
      open = batch.template accumulate_and_take<1>(reader.slots(batch.end(), limit));
    }
    if (threadIdx.x == 0) cuts.starts[tile.begin + batches] = begin;
    fitted = batch.end() - begin;
    begin += rule.budget.preferred_rows(fitted);
  }
  if (threadIdx.x == 0) cuts.counts[blockIdx.x] = batches;
}

template <bool kStaged = kCutStages, bool kLookAhead = kCutLooksAhead>
void launch_cut(const CudaExec& exec, const GreedyRule& rule, const TileCuts& cuts) {
  auto* kernel = cut_tiles_kernel<kMaxSequences, kStaged, kLookAhead>;
  if (rule.channels() == 1) kernel = cut_tiles_kernel<1, kStaged, kLookAhead>;
  if (rule.channels() == 2) kernel = cut_tiles_kernel<2, kStaged, kLookAhead>;
  exec.launch(kernel, cuts.tile_count, kWarpSize, rule, cuts);
}

}  // namespace snugbatch::detail

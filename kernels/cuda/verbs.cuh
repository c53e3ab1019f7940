// The verbs of CudaExec that take a functor. A profile names each kernel after its functor.
#pragma once

#include <thrust/iterator/counting_iterator.h>

#include <cub/device/device_reduce.cuh>

#include "cuda/exec.cuh"

namespace snugbatch::detail {

inline constexpr u32 kVerbThreads = 256;
inline constexpr u32 kItemsPerThread = 4;

// Thread: kItemsPerThread indices, a block's width apart, so that neighbouring threads stay neighbours.
template <class F>
__global__ void __launch_bounds__(kVerbThreads) for_each_kernel(i64 count, const __grid_constant__ F f) {
  const i64 first = (i64{blockIdx.x} * kVerbThreads * kItemsPerThread) + threadIdx.x;
#pragma unroll
  for (u32 i = 0; i < kItemsPerThread; ++i) {
    const i64 index = first + (i64{i} * kVerbThreads);
    if (index < count) f(index);
  }
}

// Dividing the work by items rather than by ranges makes one long range cost no more than many short ones.
template <class F>
struct FindRange {
  const u32* starts;
  u32 ranges;
  F f;
  __device__ void operator()(i64 i) const {
    const u32 index = last_starting_by(starts, ranges, static_cast<u32>(i));
    auto range = f.range(index);
    f.item(range, static_cast<u32>(i) - starts[index]);
  }
};

// Thread: every kLanes-th item of one range.
// Why:    eight lanes fill a sector of 32-bit items, and leave each lane several loads in flight even in a
//         batch of 32. Long ranges get a whole warp.
template <u32 kLanes, class F>
__global__ void __launch_bounds__(kVerbThreads) tally_kernel(i64 count, const __grid_constant__ F f) {
  const i64 index = ((i64{blockIdx.x} * kVerbThreads) + threadIdx.x) / kLanes;
  const u32 lane = threadIdx.x % kLanes;
  typename F::Range range{};
  if (index < count) range = f.range(index);
  Tally tally;
  for (u32 first = lane; first < range.size; first += kLanes * kItemsPerThread) {
    Tally items[kItemsPerThread];
#pragma unroll
    for (u32 i = 0; i < kItemsPerThread; ++i) {
      if (first + (i * kLanes) < range.size) items[i] = f.item(range, first + (i * kLanes));
    }
#pragma unroll
    for (const Tally item : items) tally = tally.with(item);
  }
#pragma unroll
  for (u32 distance = kLanes / 2; distance > 0; distance /= 2) {
    tally = tally.with({__shfl_down_sync(kWholeWarp, tally.greatest, distance, kLanes),
                        __shfl_down_sync(kWholeWarp, tally.sum, distance, kLanes)});
  }
  if (lane == 0 && index < count) f.store(index, range, tally);
}

template <class F>
struct Summarised {
  F f;
  __device__ Summary operator()(i64 i) const { return Summary::of(f(i), i); }
};

// CUB copies its functor, and a copy with arrays that are indexed at run time lands on each thread's stack.
// The driver reserves that much for every thread that the GPU can hold, so a large functor stays in global
// memory.
inline constexpr std::size_t kMostFunctorBytes = 128;

template <class F>
struct InGlobalMemory {
  const F* f;
  __device__ i64 operator()(i64 i) const { return (*f)(i); }
};

struct JoinSummaries {
  __device__ Summary operator()(const Summary& a, const Summary& b) const { return a.with(b); }
};

inline dim3 blocks_for(i64 items, i64 per_block) { return {static_cast<u32>(divide_up(items, per_block))}; }

template <class F>
void CudaExec::for_each(i64 count, const F& f) const {
  if (count > 0)
    launch(for_each_kernel<F>, blocks_for(count, i64{kVerbThreads} * kItemsPerThread), kVerbThreads, count,
           f);
}

template <class F>
void CudaExec::for_each_in_ranges(const u32* starts, u32 ranges, u32 items, const F& f) const {
  for_each(items, FindRange<F>{starts, ranges, f});
}

template <class F>
void CudaExec::tally_ranges(i64 count, i64 typical_size, const F& f) const {
  if (count == 0) return;
  constexpr u32 kFewLanes = 8;
  if (typical_size <= i64{2} * kWarpSize) {
    launch(tally_kernel<kFewLanes, F>, blocks_for(count, kVerbThreads / kFewLanes), kVerbThreads, count, f);
  } else {
    launch(tally_kernel<kWarpSize, F>, blocks_for(count, kVerbThreads / kWarpSize), kVerbThreads, count, f);
  }
}

template <class F>
Summary CudaExec::summarise(i64 count, const F& f) const {
  if (count == 0) return {};
  if constexpr (sizeof(F) > kMostFunctorBytes) {
    const Buffer sent = send(&f, sizeof(F));
    return summarise(count, InGlobalMemory<F>{static_cast<const F*>(sent.data)});
  } else {
    const Array<Summary> result = detail::allocate<Summary>(*this, 1);
    run_cub("reducing", [&](void* scratch, std::size_t& bytes, cudaStream_t stream) {
      return cub::DeviceReduce::TransformReduce(scratch, bytes, thrust::counting_iterator<i64>(0),
                                                result.data(), count, JoinSummaries{}, Summarised<F>{f},
                                                Summary{}, stream);
    });
    return download_one(*this, result.data());
  }
}

}  // namespace snugbatch::detail

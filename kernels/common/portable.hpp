// Arithmetic that gives the same bits on the host and on the device.
#pragma once

#include <cstdint>

#ifdef __CUDACC__
#define SNUG_HD __host__ __device__ __forceinline__
#else
#define SNUG_HD inline
#endif

namespace snugbatch::detail {

using i32 = std::int32_t;
using i64 = std::int64_t;
using u8 = std::uint8_t;
using u32 = std::uint32_t;
using u64 = std::uint64_t;
using u128 = __uint128_t;

inline constexpr u32 kNone = 0xFFFFFFFF;

// std::min and std::max need an experimental nvcc flag on the device.
template <class T>
SNUG_HD T lesser(T a, T b) {
  return b < a ? b : a;
}

template <class T>
SNUG_HD T greater(T a, T b) {
  return a < b ? b : a;
}

template <class T>
SNUG_HD T divide_up(T value, T divisor) {
  return (value + divisor - 1) / divisor;
}

template <class T>
SNUG_HD T round_up(T value, T multiple) {
  return divide_up(value, multiple) * multiple;
}

// Returns `range` × `fraction` / 2^32.
SNUG_HD u32 scale(u32 fraction, u32 range) { return static_cast<u32>((u64{fraction} * range) >> 32); }

SNUG_HD u64 scale64(u64 fraction, u64 range) { return static_cast<u64>((u128{fraction} * range) >> 64); }

SNUG_HD u32 high_half(u64 value) { return static_cast<u32>(value >> 32); }

SNUG_HD u32 low_half(u64 value) { return static_cast<u32>(value); }

// `value` must not be 0.
SNUG_HD int leading_zeros(u64 value) {
#ifdef __CUDA_ARCH__
  return __clzll(static_cast<long long>(value));
#else
  return __builtin_clzll(value);
#endif
}

// `value` must not be 0.
SNUG_HD int highest_bit(u32 value) {
#ifdef __CUDA_ARCH__
  return 31 - __clz(static_cast<int>(value));
#else
  return 31 - __builtin_clz(value);
#endif
}

SNUG_HD u32 count_ones(u32 value) {
#ifdef __CUDA_ARCH__
  return static_cast<u32>(__popc(value));
#else
  return static_cast<u32>(__builtin_popcount(value));
#endif
}

// How many of the indices below `count` pass a test. Those that do must come first.
#ifdef __CUDACC__
#pragma nv_exec_check_disable
#endif
template <class Index, class Test>
SNUG_HD Index count_leading(Index count, const Test& passes) {
  Index first = 0;
  while (first < count) {
    const Index middle = first + ((count - first) / 2);
    if (passes(middle)) {
      first = middle + 1;
    } else {
      count = middle;
    }
  }
  return first;
}

template <class Entry>
SNUG_HD u32 start_of(const Entry& entry) {
  return entry.start;
}

SNUG_HD u32 start_of(u32 start) { return start; }

// The last of `count` entries that starts at or before `value`, or the first if none does. Starts count from
// `origin`, modulo 2^32, and never fall.
template <class Entry>
SNUG_HD u32 last_starting_by(const Entry* entries, u32 count, u32 value, u32 origin = 0) {
  u32 found = 0;
  while (count > 1) {
    const u32 half = count / 2;
    found += start_of(entries[found + half]) - origin <= value ? half : 0;
    count -= half;
  }
  return found;
}

}  // namespace snugbatch::detail

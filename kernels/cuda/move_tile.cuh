// Writes a range of bytes from a tile of moves in shared memory. moves.cu and frames.cu are built on it.
#pragma once

#include "cuda/exec.cuh"
#include "micro/moves.hpp"

namespace snugbatch::detail {

inline constexpr u32 kMoveThreads = 256;

class MoveTile {
 public:
  static constexpr i64 kVector = sizeof(uint4);

  // Each of the first threads enters one move, in order. A barrier must follow.
  __device__ void enter(const Move& move, const void* source, i64 entry_bytes) {
    const auto origin = reinterpret_cast<u64>(source) + static_cast<u64>((move.from - move.to) * entry_bytes);
    entries_[threadIdx.x] = {move.to * entry_bytes, (move.to + move.length) * entry_bytes, origin};
  }

  [[nodiscard]] __device__ i64 end_of(u32 move) const { return entries_[move].end; }

  // Writes the bytes [begin, end) of `to` from the tile's `count` moves. `unit`, up to 8, divides every
  // address and length.
  __device__ void write(u8* to, i64 begin, i64 end, u32 count, u32 unit) const {
    constexpr i64 kStride = kVector * kMoveThreads;
    constexpr u32 kAtOnce = 2;
    for (i64 first = (begin & -kVector) + (kVector * threadIdx.x); first < end; first += kAtOnce * kStride) {
      Loaded loaded[kAtOnce];
#pragma unroll
      for (u32 i = 0; i < kAtOnce; ++i) {
        const i64 at = first + (i * kStride);
        if (at >= begin && at + kVector <= end) loaded[i] = load(at, count);
      }
#pragma unroll
      for (u32 i = 0; i < kAtOnce; ++i) {
        const i64 at = first + (i * kStride);
        if (loaded[i].whole) {
          *reinterpret_cast<uint4*>(to + at) = loaded[i].shifted();
        } else {
          write_units(to, greater(at, begin), lesser(at + kVector, end), count, unit);
        }
      }
    }
  }

 private:
  // In bytes. Byte b of the destination comes from the address `origin + b`.
  struct Entry {
    i64 begin;
    i64 end;
    u64 origin;
  };

  // The two aligned vectors of the source that hold one vector of the destination.
  struct Loaded {
    uint4 low{};
    uint4 high{};
    u32 shift = 0;  // In bytes.
    bool whole = false;

    [[nodiscard]] __device__ uint4 shifted() const {
      if (shift == 0) return low;
      u32 words[] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
      // With constant indices only, so that the words stay in registers.
#pragma unroll
      for (u32 i = 0; i < 6; ++i) words[i] = (shift & 8) != 0 ? words[i + 2] : words[i];
#pragma unroll
      for (u32 i = 0; i < 5; ++i) words[i] = (shift & 4) != 0 ? words[i + 1] : words[i];
      const u32 bits = 8 * (shift & 3);
      return {__funnelshift_r(words[0], words[1], bits), __funnelshift_r(words[1], words[2], bits),
              __funnelshift_r(words[2], words[3], bits), __funnelshift_r(words[3], words[4], bits)};
    }
  };

  template <class T>
  __device__ static const T* at_address(u64 address) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr): as a pointer, an origin would lie outside its array.
    return reinterpret_cast<const T*>(address);
  }

  // The first move that ends after `at`, or an empty one beyond every byte.
  [[nodiscard]] __device__ Entry find(i64 at, u32 count) const {
    const u32 first = count_leading(count, [&](u32 i) { return entries_[i].end <= at; });
    return first < count && entries_[first].end > at ? entries_[first] : Entry{kNotFound, kNotFound, 0};
  }

  // Not whole near a move's ends, beyond which its source may not be read.
  [[nodiscard]] __device__ Loaded load(i64 at, u32 count) const {
    const Entry entry = find(at, count);
    if (at + kVector <= entry.begin) return {.whole = true};
    const u64 address = entry.origin + static_cast<u64>(at);
    const auto shift = static_cast<u32>(address % kVector);
    if (at - shift < entry.begin || at - shift + (shift == 0 ? kVector : 2 * kVector) > entry.end) return {};
    const auto* vectors = at_address<uint4>(address - shift);
    return {__ldg(vectors), shift == 0 ? uint4{} : __ldg(vectors + 1), shift, true};
  }

  __device__ void write_units(u8* to, i64 begin, i64 end, u32 count, u32 unit) const {
    if (unit == sizeof(u32)) {
      copy_units<u32>(to, begin, end, count);
    } else if (unit == sizeof(std::uint16_t)) {
      copy_units<std::uint16_t>(to, begin, end, count);
    } else if (unit == sizeof(u64)) {
      copy_units<u64>(to, begin, end, count);
    } else {
      copy_units<u8>(to, begin, end, count);
    }
  }

  template <class T>
  __device__ void copy_units(u8* to, i64 begin, i64 end, u32 count) const {
#pragma unroll 1
    for (i64 at = begin; at < end; at += sizeof(T)) {
      const Entry entry = find(at, count);
      const auto* from = at_address<T>(entry.origin + static_cast<u64>(at));
      *reinterpret_cast<T*>(to + at) = at >= entry.begin ? __ldg(from) : T{};
    }
  }

  Entry entries_[kMoveThreads];
};

}  // namespace snugbatch::detail

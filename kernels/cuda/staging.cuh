// Brings a column's tokens into shared memory, each to the place of its cell.
#pragma once

#include "cuda/segment_window.cuh"

namespace snugbatch::detail {

// As `with_element_type`, for code that only moves bits, and so is compiled once for each width.
template <class Visit>
__device__ __forceinline__ void with_bits_type(DType dtype, const Visit& visit) {
  const std::size_t size = with_element_type(dtype, [](auto zero) { return sizeof(zero); });
  if (size == sizeof(std::uint16_t)) return visit(std::uint16_t{});
  if (size == sizeof(u8)) return visit(u8{});
  if (size == sizeof(u32)) return visit(u32{});
  visit(u64{});
}

// Spans start at any token, but a column starts at a sector's edge. So lanes load the aligned vectors that
// the spans touch, sector after sector whichever span each is in, and keep what belongs to a span.
class Staging {
 public:
  // Cells that show no token hold anything.
  template <class T>
  [[nodiscard]] __device__ const T* values() const {
    return reinterpret_cast<const T*>(vectors_ + 1);
  }

  // The column has `tokens` values. `margin`, 0 or 1, takes in the cells on either side of the strip. Every
  // lane must make the call.
  __device__ void load(Values column, i64 tokens, const Strip& strip, i32 margin) {
    const Span& span = strip.segment.span;
    const Range wanted{strip.cells.begin - margin, strip.cells.end + margin};
    const Range tail = strip.cells_at(span.head, span.length).within(wanted);
    Range cells = strip.cells_at(0, span.head).within(wanted);
    i64 origin = span.begin - strip.segment.first_cell;
    // Twice if truncation left a gap in some span.
#pragma unroll 1
    for (u32 left = __any_sync(kWholeWarp, !tail.empty()) != 0 ? 2 : 1; left > 0; --left) {
      with_bits_type(column.dtype,
                     [&](auto zero) { this->copy(column.as<decltype(zero)>(), origin, cells, tokens); });
      cells = tail;
      origin += span.gap;
    }
    __syncwarp();
  }

 private:
  // The vectors that the warp loads are numbered consecutively across lanes. These are one lane's.
  struct alignas(16) LaneVectors {
    i64 vector_offset;  // Added to a vector's number, gives its place in the column.
    i32 cell_offset;    // The cell at which vector 0 would begin.
    std::int16_t begin;
    std::int16_t end;
  };

  static constexpr u32 kSectorVectors = 2;
  static constexpr u32 kLoadsInFlight = (kStagedBytes / kVectorBytes / kWarpSize) + 1;

  // Cell c of this lane's `cells` gets token `origin + c`.
  template <class T>
  __device__ void copy(const T* column, i64 origin, Range cells, i64 tokens) {
    constexpr i32 kSize = kVectorBytes / sizeof(T);
    // The column may end within its last vector, so a lane that needs part of that loads it singly.
    const auto wide_end = static_cast<i32>(lesser<i64>(cells.end, (tokens & -i64{kSize}) - origin));
    copy_wide(column, origin, {cells.begin, wide_end});
#pragma unroll 1
    for (i32 cell = greater(cells.begin, wide_end); cell < cells.end; ++cell)
      reinterpret_cast<T*>(vectors_ + 1)[cell] = __ldg(column + origin + cell);
  }

  template <class T>
  __device__ void copy_wide(const T* column, i64 origin, Range cells) {
    constexpr u32 kSize = kVectorBytes / sizeof(T);
    constexpr u32 kSectorSize = kSectorVectors * kSize;
    const auto token = static_cast<u64>(origin + cells.begin);
    const i32 first_cell = cells.begin - static_cast<i32>(token % kSectorSize);
    const u32 count =
        cells.empty() ? 0 : divide_up(static_cast<u32>(cells.end - first_cell), kSectorSize) * kSectorVectors;
    const u32 first = sum_of_earlier_lanes(count);
    const u32 total = __shfl_sync(kWholeWarp, first + count, kWarpSize - 1);
    lanes_.build({static_cast<i32>(first), static_cast<i32>(first + count)},
                 {static_cast<i64>(token / kSectorSize * kSectorVectors) - first,
                  first_cell - static_cast<i32>(first * kSize), static_cast<std::int16_t>(cells.begin),
                  static_cast<std::int16_t>(cells.end)});

#pragma unroll 1
    for (u32 number = lane_id(); number < total; number += kLoadsInFlight * kWarpSize)
      copy_vectors<kLoadsInFlight>(column, number, total);
  }

  // Starts the later loads before it waits for its own.
  template <u32 kLoads, class T>
  __device__ void copy_vectors(const T* column, u32 number, u32 total) {
    constexpr i32 kSize = kVectorBytes / sizeof(T);
    const LaneVectors own = lanes_[number];
    const i32 first_cell = own.cell_offset + (static_cast<i32>(number) * kSize);
    const Range kept = Range{own.begin - first_cell, own.end - first_cell}.within({0, kSize});
    // Half of a span's first or last sector may be of no use, or beyond the column. The other half never is.
    const u32 source = kept.empty() ? number ^ 1 : number;
    const uint4 loaded = __ldg(reinterpret_cast<const uint4*>(column) + (own.vector_offset + source));
    if constexpr (kLoads > 1) {
      if (number + kWarpSize < total) copy_vectors<kLoads - 1>(column, number + kWarpSize, total);
    }
    keep<T>(loaded, first_cell, kept);
  }

  template <class T>
  __device__ void keep(uint4 loaded, i32 first_cell, Range kept) {
    constexpr i32 kSize = kVectorBytes / sizeof(T);
    Vector<T> vector;
    memcpy(&vector, &loaded, sizeof(vector));
    T* to = reinterpret_cast<T*>(vectors_ + 1) + first_cell;
    if (kept.end - kept.begin == kSize) {
#pragma unroll
      for (i32 i = 0; i < kSize; ++i) to[i] = vector.at[i];
      return;
    }
    if (kept.empty()) return;
    const u32 bits = (1U << kept.end) - (1U << kept.begin);
#pragma unroll
    for (i32 i = 0; i < kSize; ++i) {
      if ((bits & (1U << i)) != 0) to[i] = vector.at[i];
    }
  }

  uint4 vectors_[(kStagedBytes / kVectorBytes) + 2];  // The first and the last are margins.
  Directory<LaneVectors> lanes_;
};

}  // namespace snugbatch::detail

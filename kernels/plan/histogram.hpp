#pragma once

#include <span>
#include <vector>

#include "common/portable.hpp"

namespace snugbatch::detail {

// The pieces of one size, which is the length of a piece's longest sequence.
struct SizeClass {
  u32 size = 0;
  u32 start = 0;  // How many pieces are smaller.
  u32 count = 0;
};

using Histogram = std::vector<SizeClass>;  // Rising.

// At most `count` rising widths, each a multiple of `multiple`, that minimise the cells when every piece is
// padded to the first width that holds it.
std::vector<i64> optimal_widths(std::span<const SizeClass> histogram, i64 count, u32 multiple);

inline i64 total_size(const Histogram& histogram) {
  i64 total = 0;
  for (const SizeClass& sizes : histogram) total += i64{sizes.size} * sizes.count;
  return total;
}

// The most pieces that fit `cells` together.
inline u64 count_shortest(const Histogram& histogram, u64 cells) {
  u64 pieces = 0;
  for (const SizeClass& sizes : histogram) {
    const u64 taken = sizes.size == 0 ? sizes.count : lesser<u64>(sizes.count, cells / sizes.size);
    pieces += taken;
    cells -= taken * sizes.size;
  }
  return pieces;
}

}  // namespace snugbatch::detail

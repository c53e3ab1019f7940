// A stable radix sort that goes through main memory once: one pass partitions by the top bits, and each part,
// being small when keys are spread evenly, is finished within the cache.
#include <algorithm>
#include <bit>
#include <numeric>
#include <vector>

#include "cpu/exec.hpp"

namespace snugbatch::detail {
namespace {

constexpr int kMostDigitBits = 11;
constexpr i64 kPairsInPart = 2048;
constexpr i64 kFewPairs = 24;

// The key is in the high half.
using Pair = u64;

struct Digit {
  int shift;
  int bits;
  [[nodiscard]] std::size_t of(Pair pair) const { return (pair >> 32 >> shift) & ((1U << bits) - 1); }
};

class PartSorter {
 public:
  PartSorter(int bits, Pair* scratch) : scratch_(scratch) {
    const int passes = divide_up(bits, kMostDigitBits);
    for (int pass = 0; pass < passes; ++pass) {
      const int shift = bits * pass / passes;
      digits_.push_back({shift, (bits * (pass + 1) / passes) - shift});
    }
  }

  // Returns where the result is: in `pairs` or in the scratch.
  Pair* sort(Pair* pairs, i64 count) {
    if (count <= kFewPairs) {
      for (i64 i = 1; i < count; ++i) {
        for (i64 j = i; j > 0 && high_half(pairs[j - 1]) > high_half(pairs[j]); --j)
          std::swap(pairs[j - 1], pairs[j]);
      }
      return pairs;
    }
    Pair* other = scratch_;
    for (const Digit digit : digits_) {
      u32* next = counts_.data();
      std::fill_n(next, 1U << digit.bits, 0);
      for (i64 i = 0; i < count; ++i) ++next[digit.of(pairs[i])];
      std::exclusive_scan(next, next + (1U << digit.bits), next, 0U);
      for (i64 i = 0; i < count; ++i) other[next[digit.of(pairs[i])]++] = pairs[i];
      std::swap(pairs, other);
    }
    return pairs;
  }

 private:
  Pair* scratch_;
  std::vector<Digit> digits_;
  std::vector<u32> counts_ = std::vector<u32>(1U << kMostDigitBits);
};

}  // namespace

void CpuExec::sort_pairs(Array<u32>& keys, Array<u32>& values, i64 count, int bits) {
  const int wanted = static_cast<int>(std::bit_width(static_cast<u64>(count / kPairsInPart)));
  // Ten bits at the top leave two passes of eleven.
  const int top_bits = std::min(bits, wanted < 5 ? wanted : std::clamp(wanted, 10, kMostDigitBits));
  const int low_bits = bits - top_bits;
  u32* const key = keys.data();
  u32* const value = values.data();

  std::vector<u32> starts((std::size_t{1} << top_bits) + 1);
  for (i64 i = 0; i < count; ++i) ++starts[u64{key[i]} >> low_bits];
  const Array<Pair> scratch = detail::allocate<Pair>(*this, low_bits > 0 ? std::ranges::max(starts) : 0);
  std::exclusive_scan(starts.begin(), starts.end(), starts.begin(), 0U);

  const Array<Pair> pairs = detail::allocate<Pair>(*this, count);
  std::vector<u32> next = starts;
  for (i64 i = 0; i < count; ++i)
    pairs.data()[next[u64{key[i]} >> low_bits]++] = (u64{key[i]} << 32) | value[i];

  PartSorter sorter(low_bits, scratch.data());
  for (std::size_t part = 0; part + 1 < starts.size(); ++part) {
    const std::size_t first = starts[part];
    const std::size_t size = starts[part + 1] - first;
    const Pair* sorted = sorter.sort(pairs.data() + first, static_cast<i64>(size));
    for (std::size_t i = 0; i < size; ++i) {
      key[first + i] = high_half(sorted[i]);
      value[first + i] = low_half(sorted[i]);
    }
  }
}

}  // namespace snugbatch::detail

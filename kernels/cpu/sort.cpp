// A stable radix sort that goes through main memory once: one pass partitions by the top bits, and each part,
// being small when keys are spread evenly, is finished within the cache. With 32-bit keys that is up to 1.9×
// as fast as three plain passes.
#include <algorithm>
#include <bit>
#include <numeric>
#include <utility>
#include <vector>

#include "backend/backend.hpp"
#include "cpu/exec.hpp"

namespace snugbatch::detail {
namespace {

constexpr int kMostDigitBits = 11;
constexpr i64 kPairsInPart = 2048;
constexpr i64 kFewPairs = 24;

// The key is in the high half.
using Pair = u64;

void count_parts(const u32* keys, i64 begin, i64 end, int shift, u32* counts) {
  for (i64 i = begin; i < end; ++i) ++counts[u64{keys[i]} >> shift];
}

void partition(const u32* keys, const u32* values, i64 begin, i64 end, int shift, u32* places, Pair* pairs) {
  for (i64 i = begin; i < end; ++i) {
    Pair* const place = pairs + places[u64{keys[i]} >> shift]++;
    *place = (u64{keys[i]} << 32) | values[i];
    __builtin_prefetch(place + 8, 1);  // The processor cannot follow this many streams by itself.
  }
}

// Sorts a part back and forth between its pairs and its range of the two arrays, where it ends up.
class PartSorter {
 public:
  explicit PartSorter(int bits) : bits_(bits), passes_(divide_up(bits, kMostDigitBits)) {}

  void sort(Pair* pairs, u32 count, u32* keys, u32* values) {
    const auto from_pairs = [=](u32 i) { return pairs[i]; };
    const auto from_arrays = [=](u32 i) { return (u64{keys[i]} << 32) | values[i]; };
    const auto to_pairs = [=](u32 i, Pair pair) { pairs[i] = pair; };
    const auto to_arrays = [=](u32 i, Pair pair) {
      keys[i] = high_half(pair);
      values[i] = low_half(pair);
    };
    const int passes = count <= kFewPairs ? 0 : passes_;
    if (count <= kFewPairs) sort_by_insertion(pairs, count);
    for (int pass = 0; pass < passes; ++pass) {
      if (pass % 2 == 0) {
        sort_by_digit(pass, count, from_pairs, to_arrays);
      } else {
        sort_by_digit(pass, count, from_arrays, to_pairs);
      }
    }
    for (u32 i = 0; passes % 2 == 0 && i < count; ++i) to_arrays(i, pairs[i]);
  }

 private:
  static void sort_by_insertion(Pair* pairs, u32 count) {
    for (u32 i = 1; i < count; ++i) {
      for (u32 j = i; j > 0 && high_half(pairs[j - 1]) > high_half(pairs[j]); --j)
        std::swap(pairs[j - 1], pairs[j]);
    }
  }

  template <class Read, class Write>
  void sort_by_digit(int pass, u32 count, const Read read, const Write write) {
    const int shift = bits_ * pass / passes_;
    const u32 mask = (1U << ((bits_ * (pass + 1) / passes_) - shift)) - 1;
    u32* next = counts_.data();
    std::fill_n(next, mask + 1, 0);
    for (u32 i = 0; i < count; ++i) ++next[(high_half(read(i)) >> shift) & mask];
    std::exclusive_scan(next, next + mask + 1, next, 0U);
    for (u32 i = 0; i < count; ++i) {
      const Pair pair = read(i);
      write(next[(high_half(pair) >> shift) & mask]++, pair);
    }
  }

  int bits_;
  int passes_;
  std::vector<u32> counts_ = std::vector<u32>(1U << kMostDigitBits);
};

}  // namespace

void CpuExec::sort_pairs(Array<u32>& keys, Array<u32>& values, int bits) {
  spare_.clear();  // With the sort's scratch beside them, spare arrays would raise the peak of memory.
  const i64 count = keys.size();
  const int wanted = static_cast<int>(std::bit_width(static_cast<u64>(count / kPairsInPart)));
  // Ten bits at the top leave two passes of eleven.
  const int top_bits = std::min(bits, wanted < 5 ? wanted : std::clamp(wanted, 10, kMostDigitBits));
  const int low_bits = bits - top_bits;
  u32* const key = keys.data();
  u32* const value = values.data();

  const std::size_t parts = std::size_t{1} << top_bits;
  const auto threads = static_cast<std::size_t>(threads_for(count));

  // Each thread has its own place in each part, in the order of the input, which keeps the sort stable.
  std::vector<std::vector<u32>> places(threads, std::vector<u32>(parts));
  in_slices(count, std::ssize(places), [&](i64 slice, i64 begin, i64 end) {
    count_parts(key, begin, end, low_bits, places[static_cast<std::size_t>(slice)].data());
  });
  std::vector<u32> starts(parts + 1);
  for (std::size_t part = 0; part < parts; ++part) {
    starts[part + 1] = starts[part];
    for (std::vector<u32>& own : places) starts[part + 1] += std::exchange(own[part], starts[part + 1]);
  }
  const Array<Pair> pairs = detail::allocate<Pair>(*this, count);
  in_slices(count, std::ssize(places), [&](i64 slice, i64 begin, i64 end) {
    partition(key, value, begin, end, low_bits, places[static_cast<std::size_t>(slice)].data(), pairs.data());
  });

  in_slices(static_cast<i64>(parts), std::ssize(places), [&](i64 /*slice*/, i64 begin, i64 end) {
    PartSorter sorter(low_bits);
    for (auto part = static_cast<std::size_t>(begin); std::cmp_less(part, end); ++part) {
      const std::size_t first = starts[part];
      sorter.sort(pairs.data() + first, starts[part + 1] - starts[part], key + first, value + first);
    }
  });
}

void sort_on_host(Runtime& host, std::span<u32> keys, std::span<u32> values, int bits) {
  Array<u32> key_array{{nullptr, keys.data(), keys.size_bytes()}};
  Array<u32> value_array{{nullptr, values.data(), values.size_bytes()}};
  if (keys.size() > 1) CpuExec(host).sort_pairs(key_array, value_array, bits);
}

}  // namespace snugbatch::detail

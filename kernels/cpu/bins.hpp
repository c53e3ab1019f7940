// Sorts indices by evenly spread keys: into bins by the top bits, and then each bin within the cache.
#pragma once

#include <span>
#include <vector>

#include "cpu/exec.hpp"

namespace snugbatch::detail {

// A bin is a chain of blocks from one pool, so its size need not be known beforehand. Released blocks are
// used first, and the rest of the pool is never touched.
class Bins {
 public:
  using Pair = u64;  // The key is in the high half, and the index in the low one.

  static constexpr u32 kMostSets = 16;

  // 2^bits bins for at most `pairs` in all. The more `sets` there are like this, the smaller the blocks.
  Bins(CpuExec& exec, int bits, u32 pairs, u32 sets);

  [[nodiscard]] int low_bits() const { return low_bits_; }
  [[nodiscard]] u32 size(u32 bin) const;

  // These keys, for the indices from `first` on.
  void add(u32 first, std::span<const u32> keys);

  // Calls `visit` with the pairs of each block, in the order that they were added.
  template <class Visit>
  void for_each_block(u32 bin, const Visit& visit) const {
    const Chain chain = chains_[bin];
    for (u32 i = 0, block = chain.first; i < chain.blocks; ++i, block = next_[block]) {
      const u32 first = block * block_size_;
      visit(std::span<const Pair>(pool_.data() + first,
                                  i + 1 < chain.blocks ? block_size_ : ends_[bin] - first));
    }
  }

  // The bin must not be used again.
  void release(u32 bin);

 private:
  struct Chain {
    u32 first = 0;
    u32 blocks = 0;
  };

  [[nodiscard]] u32 last_block(u32 bin) const { return (ends_[bin] - 1) / block_size_; }
  u32 extend(u32 bin);  // Returns the new block's first place.

  int low_bits_;
  u32 block_size_;
  std::vector<u32> ends_;  // The place after each bin's last pair.
  std::vector<Chain> chains_;
  std::vector<u32> next_;  // For each block that has been used.
  u32 released_ = kNone;   // The first of a chain.
  Array<Pair> pool_;
};

// One counting pass leaves about one pair for each digit, so each is then within a few places of its own.
class BinSorter {
 public:
  // Writes the `count` indices that the sets have in this bin. Equal keys stay in order.
  void sort(std::span<const Bins> sets, u32 bin, u32 count, u32* out);

 private:
  // Pairs with the same digit, if they are too many for `finish`.
  struct Tie {
    u32 first;
    u32 count;
  };

  // Inline, or they could not become part of `run_vectorised`.
  inline void sort_by_digit(std::span<const Bins> sets, u32 bin, u32 count);
  inline void finish(u32 count, u32* out);
  void sort_ties(u32 first, u32 count);

  std::vector<u32> places_;
  std::vector<i32> keys_;  // Signed, which vectors compare faster. A bin's keys all have the same sign.
  std::vector<u32> indices_;
  std::vector<Tie> ties_;
};

}  // namespace snugbatch::detail

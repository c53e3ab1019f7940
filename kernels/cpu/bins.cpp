#include "cpu/bins.hpp"

#include <algorithm>
#include <bit>
#include <limits>

namespace snugbatch::detail {
namespace {

constexpr u32 kLargestBlock = 256;

constexpr u32 kPrefetchDistance = 16;

// How far `finish` can move a pair.
constexpr u32 kReach = 7;

template <class T>
T* at_least(std::vector<T>& values, std::size_t size) {
  if (values.size() < size) values.resize(size);
  return values.data();
}

}  // namespace

Bins::Bins(CpuExec& exec, int bits, u32 pairs, u32 sets)
    : low_bits_(32 - bits),
      block_size_(kLargestBlock / std::bit_ceil(sets)),
      ends_(std::size_t{1} << bits),
      chains_(ends_.size()),
      pool_(allocate<Pair>(exec, pairs + ((std::ssize(ends_) + 1) * block_size_))) {}

u32 Bins::size(u32 bin) const {
  const u32 blocks = chains_[bin].blocks;
  return blocks == 0 ? 0 : ends_[bin] - (last_block(bin) * block_size_) + ((blocks - 1) * block_size_);
}

void Bins::add(u32 first, std::span<const u32> keys) {
  Pair* const pool = pool_.data();
  u32* const ends = ends_.data();
  const u32 within_block = block_size_ - 1;
  const int shift = low_bits_;
  u64 index = first;
  for (const u32 key : keys) {
    u32 place = ends[key >> shift];
    if ((place & within_block) == 0) [[unlikely]]
      place = extend(key >> shift);
    ends[key >> shift] = place + 1;
    pool[place] = (u64{key} << 32) | index++;
    __builtin_prefetch(pool + place + kPrefetchDistance, 1);  // The processor cannot follow so many streams.
  }
}

u32 Bins::extend(u32 bin) {
  u32 block = released_;
  if (block == kNone) {
    block = static_cast<u32>(next_.size());
    next_.push_back(kNone);
  } else {
    released_ = next_[block];
  }
  Chain& chain = chains_[bin];
  (chain.blocks++ == 0 ? chain.first : next_[last_block(bin)]) = block;
  return block * block_size_;
}

void Bins::release(u32 bin) {
  if (chains_[bin].blocks > 0) next_[last_block(bin)] = std::exchange(released_, chains_[bin].first);
}

void BinSorter::sort(std::span<const Bins> sets, u32 bin, u32 count, u32* out) {
  if (count == 0) return;
  run_vectorised([&] {
    sort_by_digit(sets, bin, count);
    for (const auto& [first, size] : ties_) sort_ties(first, size);
    finish(count, out);
  });
}

void BinSorter::sort_by_digit(std::span<const Bins> sets, u32 bin, u32 count) {
  const int low_bits = sets.front().low_bits();
  const int digit_bits = std::min(highest_bit(count - (count / 3)) + 1, low_bits);
  const u32 digits = 1U << digit_bits;
  const auto for_each_pair = [&, shift = 32 + low_bits - digit_bits](const auto visit) {
    for (const Bins& set : sets) {
      set.for_each_block(bin, [=](std::span<const Bins::Pair> pairs) {
#pragma GCC unroll 4
        for (const Bins::Pair pair : pairs) visit(pair, (pair >> shift) & (digits - 1));
      });
    }
  };

  u32* const places = at_least(places_, std::max(digits, count));
  std::fill_n(places, digits, 0);
  for_each_pair([=](Bins::Pair /*pair*/, u64 digit) { ++places[digit]; });
  ties_.clear();
  u32 sum = 0;
#pragma GCC unroll 4
  for (u32* place = places; place < places + digits; ++place) {
    const u32 own = std::exchange(*place, sum);
    if (own > kReach + 1) [[unlikely]]
      ties_.push_back({sum, own});
    sum += own;
  }

  i32* const keys = at_least(keys_, count + (2 * kReach)) + kReach;
  u32* const indices = at_least(indices_, count);
  for_each_pair([=](Bins::Pair pair, u64 digit) {
    const u32 place = places[digit]++;
    keys[place] = static_cast<i32>(high_half(pair));
    indices[place] = low_half(pair);
  });
}

// Indices rise in the order of adding, so they break ties.
void BinSorter::sort_ties(u32 first, u32 count) {
  i32* const keys = keys_.data() + kReach + first;
  u32* const indices = indices_.data() + first;
  std::vector<std::pair<i32, u32>> pairs(count);
  for (u32 i = 0; i < count; ++i) pairs[i] = {keys[i], indices[i]};
  std::ranges::sort(pairs);
  for (u32 i = 0; i < count; ++i) std::tie(keys[i], indices[i]) = pairs[i];
}

// A pair moves past each neighbour that is on the wrong side of it. Counting those takes no branch.
void BinSorter::finish(u32 count, u32* out) {
  i32* const keys = keys_.data() + kReach;
  std::fill_n(keys - kReach, kReach, std::numeric_limits<i32>::min());
  std::fill_n(keys + count, kReach, std::numeric_limits<i32>::max());
  u32* const moves = places_.data();  // Modulo 2^32.
  for (i64 i = 0; i < count; ++i) {
    u32 move = 0;
    for (i64 distance = 1; distance <= kReach; ++distance)
      move += (keys[i - distance] > keys[i] ? kNone : 0) - (keys[i + distance] < keys[i] ? kNone : 0);
    moves[i] = move;
  }
  const u32* const indices = indices_.data();
#pragma GCC unroll 4
  for (i64 i = 0; i < count; ++i) out[i + static_cast<i32>(moves[i])] = indices[i];
}

}  // namespace snugbatch::detail

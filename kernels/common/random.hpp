// Randomness as a pure function of a key and a counter, so that no draw depends on who makes it or when.
#pragma once

#include "common/portable.hpp"

namespace snugbatch::detail {

// 64 random bits: output number `counter` of the SplitMix64 generator whose state is `key`.
SNUG_HD u64 draw(u64 key, u64 counter) {
  u64 bits = key + ((counter + 1) * 0x9E3779B97F4A7C15);
  bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9;
  bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB;
  return bits ^ (bits >> 31);
}

// Each use of randomness has a key of its own. The numbers seed every draw, so new uses go at the end.
enum class Use : u8 {
  order,
  trial,
  noise,
  window,
  drop,
  drop_batches,
  steps,
  ranks,
  rows,
  deal,
  objective,
  start,
  walk,
  laps,
  crop
};

SNUG_HD u64 key_for(Use use, u64 key) { return draw(key, static_cast<u64>(use)); }

SNUG_HD u64 epoch_key(u64 seed, i64 epoch) { return draw(draw(0, seed), static_cast<u64>(epoch)); }

// A random bijection of [0, size) that needs no memory, and runs both ways.
// It is a Feistel network on two digits whose radices multiply to just over `size`; a result out of range
// goes through again. A final random rotation makes each single image exactly uniform, however small the
// range.
class Permutation {
 public:
  SNUG_HD Permutation(u32 size, u64 key)
      : size_(size),
        key_(low_half(key)),
        rotation_(scale(high_half(key), size)),
        low_bits_((highest_bit(size | 1) + 1) / 2),
        high_radix_(((size - 1) >> low_bits_) + 1) {}

  [[nodiscard]] SNUG_HD u32 operator()(u32 index) const {
    u32 high = index >> low_bits_;
    u32 low = index & low_mask();
    for (;;) {
      for (u32 first = 0; first < rounds(); first += kRoundsAtOnce) mix<false>(high, low, first);
      const u32 image = (high << low_bits_) | low;
      if (image < size_) return add_modulo(image, rotation_, size_);
    }
  }

  [[nodiscard]] SNUG_HD u32 inverse(u32 image) const {
    u32 value = unrotate(image);
    do {
      for (u32 end = rounds(); end > 0; end -= kRoundsAtOnce) value = unmix(value, end);
    } while (value >= size_);
    return value;
  }

  // The steps of `inverse`, for code that runs several side by side.
  [[nodiscard]] SNUG_HD u32 size() const { return size_; }
  [[nodiscard]] SNUG_HD u32 unrotate(u32 image) const { return subtract_modulo(image, rotation_, size_); }

  // Undoes the kRoundsAtOnce rounds before `end`.
  [[nodiscard]] SNUG_HD u32 unmix(u32 value, u32 end) const {
    u32 high = value >> low_bits_;
    u32 low = value & low_mask();
    for (u32 i = 0; i < kRoundsAtOnce; i += 2) {
      high = subtract_modulo(high, scale(scramble(low, end - i - 1), high_radix_), high_radix_);
      low = (low - scale(scramble(high, end - i - 2), low_mask() + 1)) & low_mask();
    }
    return (high << low_bits_) | low;
  }

  // For vector code, the steps of the way forwards: `mix` from each multiple of kRoundsAtOnce below
  // `rounds()`, and then `finish`.
  static constexpr u32 kRoundsAtOnce = 6;

  // Two indices keep their distance through a pair of rounds about once in a radix, so small digits need
  // more.
  [[nodiscard]] SNUG_HD u32 rounds() const {
    return kRoundsAtOnce * (size_ <= 16 ? 3 : (size_ < 64 ? 2 : 1));
  }

  [[nodiscard]] SNUG_HD u32 mix(u32 value, u32 first_round) const {
    u32 high = value >> low_bits_;
    u32 low = value & low_mask();
    mix<true>(high, low, first_round);
    return (high << low_bits_) | low;
  }

  [[nodiscard]] SNUG_HD u32 finish(u32 mixed) const {
    return mixed < size_ ? add_modulo(mixed, rotation_, size_) : (*this)(mixed);
  }

 private:
  // A radix is at most 2^16, so `scale` can do without the wide product that vectors are slow at.
  template <bool kNarrow>
  SNUG_HD static u32 scale_to_digit(u32 fraction, u32 radix) {
    return kNarrow ? (((fraction >> 16) * radix) + (((fraction & 0xFFFF) * radix) >> 16)) >> 16
                   : scale(fraction, radix);
  }

  template <bool kNarrow>
  SNUG_HD void mix(u32& high, u32& low, u32 first_round) const {
    for (u32 i = 0; i < kRoundsAtOnce; i += 2) {
      const u32 bits = scramble(high, first_round + i);
      low = (low + (kNarrow ? bits >> 1 >> (31 - low_bits_) : scale(bits, low_mask() + 1))) & low_mask();
      high = add_modulo(high, scale_to_digit<kNarrow>(scramble(low, first_round + i + 1), high_radix_),
                        high_radix_);
    }
  }

  // Whichever candidate is wrong has wrapped around, or is the greater.
  SNUG_HD static u32 add_modulo(u32 a, u32 b, u32 modulus) { return lesser(a + b, a + b - modulus); }
  SNUG_HD static u32 subtract_modulo(u32 a, u32 b, u32 modulus) { return lesser(a - b, a - b + modulus); }

  [[nodiscard]] SNUG_HD u32 low_mask() const { return (1U << low_bits_) - 1; }

  [[nodiscard]] SNUG_HD u32 scramble(u32 digit, u32 round) const {
    const u32 bits = (digit + key_ + (round * 0x9E3779B9)) * 0x85EBCA6B;
    return (bits ^ (bits >> 15)) * 0xC2B2AE35;
  }

  u32 size_;
  u32 key_;
  u32 rotation_;
  int low_bits_;
  u32 high_radix_;
};

}  // namespace snugbatch::detail

// Sort keys: bucket first, then noisy length, in 32 bits.
//
// A key is the piece's noisy length passed through the corpus's own cumulative distribution, from a table.
// Keys are thus spread evenly, whatever outliers there are, and hardly any two are equal: ties, which a
// stable sort would leave in file order, stay too rare to matter, with half the traffic of 64-bit keys.
#pragma once

#include <vector>

#include "common/random.hpp"
#include "plan/bucket.hpp"

namespace snugbatch::detail {

inline constexpr u32 kDroppedKey = kNone;  // Above every other.

// The lengths of each piece, sequence after sequence.
struct LengthTable {
  const u32* lengths = nullptr;
  i64 stride = 0;
  u32 sequences = 1;

  [[nodiscard]] SNUG_HD u32 at(u32 sequence, i64 piece) const { return lengths[(sequence * stride) + piece]; }

  [[nodiscard]] SNUG_HD u32 size(i64 piece) const {
    u32 longest = lengths[piece];
    for (u32 i = 1; i < sequences; ++i) longest = greater(longest, at(i, piece));
    return longest;
  }
};

// The range of a size's noisy lengths, in 32.32 fixed point and moved up by 1, so that none is 0.
// It is at least half a token wide: that breaks ties at random, and is too narrow to swap unequal lengths.
struct NoiseRange {
  u64 width;
  u64 low;

  SNUG_HD NoiseRange(u32 size, u64 noise)
      : width(2 * greater(size * noise, u64{1} << 30)),
        low((size == 0 ? u64{1} << 31 : (u64{size} + 1) << 32) - (width / 2)) {}
};

// The key table divides noisy lengths into intervals, 256 for each power of two, as a floating-point number
// does.
struct Interval {
  u32 index;
  u32 fraction;

  static constexpr int kBits = 8;
  static constexpr int kLeastExponent = 30;

  SNUG_HD static Interval of(u64 noisy) {
    const int zeros = leading_zeros(noisy);
    const u64 mantissa = noisy << zeros;  // Its leading one adds 1 to the exponent.
    return {
        (static_cast<u32>(62 - kLeastExponent - zeros) << kBits) + static_cast<u32>(mantissa >> (63 - kBits)),
        low_half(mantissa >> (31 - kBits))};
  }
};

struct BucketKeys {
  u32 start = 0;  // The least size.
  u32 first_key = 0;
  u32 keys = 0;
  u32 table_offset = 0;  // Added to an interval's index, modulo 2^32.
  u32 band_bits = 0;     // With several sequences, 2^band_bits intervals count as one length.
};

struct KeyRule {
  LengthTable lengths{};
  const BucketKeys* buckets = nullptr;
  u32 bucket_count = 0;
  const u32* table = nullptr;  // The first key of each interval. Null: keys ignore length within a bucket.
  u64 noise = 0;               // As a fraction of 2^32.
  double others_scale = 0;     // See `PlanSetup`.

  [[nodiscard]] SNUG_HD const BucketKeys& bucket_of(u32 size) const {
    return buckets[last_starting_by(buckets, bucket_count, size)];
  }

  [[nodiscard]] SNUG_HD u32 key(u32 piece, u64 random) const {
    const u32 size = lengths.size(piece);
    return key(piece, size, bucket_of(size), random);
  }

  [[nodiscard]] SNUG_HD u32 key(u32 piece, u32 size, const BucketKeys& bucket, u64 random) const {
    if (table == nullptr) return bucket.first_key + scale(high_half(random), bucket.keys);

    const NoiseRange range(size, noise);
    Interval interval = Interval::of(range.low + scale64(random, range.width));
    u32 intervals = 1;
    if (lengths.sequences > 1) {
      // Neighbouring bands run in opposite directions, so that a batch that spans two needs little padding.
      const u32 band = interval.index >> bucket.band_bits;
      const u32 place = proportion(piece, size, draw(random, 0));
      interval = {band << bucket.band_bits, band % 2 == 0 ? place : ~place};
      intervals <<= bucket.band_bits;
    }
    const u32* first = table + (interval.index + bucket.table_offset);
    return first[0] + scale(interval.fraction, first[intervals] - first[0]);
  }

  // No piece of this size or a greater one draws a lower key.
  [[nodiscard]] u32 least_key(u32 size) const {
    const BucketKeys& bucket = bucket_of(size);
    if (table == nullptr) return bucket.first_key;
    const u32 interval = Interval::of(NoiseRange(size, noise).low).index;
    const u32 band_bits = lengths.sequences > 1 ? bucket.band_bits : 0;
    return table[(interval >> band_bits << band_bits) + bucket.table_offset];
  }

  // From 0, where the first sequence is all there is, to 2^32, where the others are. With noise of its own.
  [[nodiscard]] SNUG_HD u32 proportion(u32 piece, u32 size, u64 random) const {
    u64 others = 0;
    for (u32 i = 1; i < lengths.sequences; ++i) others += lengths.at(i, piece);
    if (others_scale > 0) {
      // Basic operations on doubles, which every processor rounds alike.
      const double scaled = (static_cast<double>(others) + (low_half(random) * 0x1p-32)) * others_scale;
      const auto share = static_cast<u64>(scaled / (scaled + lengths.at(0, piece) + 1) * 0x1p32);
      return static_cast<u32>((share + ((high_half(random) * noise) >> 34)) / 2);
    }
    const u64 difference = size + (others / (lengths.sequences - 1)) - lengths.at(0, piece);
    const u64 exact = ((difference << 32) | low_half(random)) / ((u64{size} * 2) + 1);
    // Halved, which leaves room for the noise.
    return static_cast<u32>((exact + ((high_half(random) * noise) >> 32)) / 2);
  }
};

struct KeyTables {
  std::vector<BucketKeys> buckets;
  std::vector<u32> table;  // Empty unless grouping.
};

// `batches` is a rough count, of those that are sorted together.
KeyTables make_key_tables(const Histogram& histogram, const std::vector<Bucket>& buckets, bool grouped,
                          u64 noise, u64 batches);

}  // namespace snugbatch::detail

#include "plan/keys.hpp"

#include <algorithm>

namespace snugbatch::detail {
namespace {

constexpr u32 kMostBandBits = 5;
constexpr u32 kWidestBand = 1U << kMostBandBits;

u64 interval_start(u32 index) {
  const u64 mantissa = (1U << Interval::kBits) | (index & ((1U << Interval::kBits) - 1));
  return mantissa << ((index >> Interval::kBits) + Interval::kLeastExponent - Interval::kBits);
}

u64 range_end(u32 size, u64 noise) {
  const NoiseRange range(size, noise);
  return range.low + range.width;
}

// Wide bands pad the longest sequence more, and narrow ones hold too few pieces to sort the others well. The
// two losses balance at a width of about 440 / sqrt(batches) intervals.
u32 band_bits(u64 batches) {
  u32 bits = kMostBandBits;
  while (bits > 0 && (batches << (2 * bits)) > u64{2} * 440 * 440) --bits;
  return bits;
}

// Appends the first key of each interval that the bucket's noisy lengths can reach, and one more.
void add_intervals(std::span<const SizeClass> classes, u64 noise, u32 keys_per_piece, BucketKeys& bucket,
                   std::vector<u32>& table) {
  const u32 first =
      Interval::of(NoiseRange(classes.front().size, noise).low).index / kWidestBand * kWidestBand;
  const u32 end = round_up(Interval::of(range_end(classes.back().size, noise)).index + 1, kWidestBand);
  std::vector<u32> keys(end - first);
  for (std::size_t i = 0; i < classes.size();) {
    // Sizes too close to tell apart are spread together, which bounds the work.
    const u64 low = NoiseRange(classes[i].size, noise).low;
    const u32 centre = Interval::of(range_end(classes[i].size, noise)).index;
    u64 owed = 0;
    u64 high = 0;
    for (; i < classes.size() && Interval::of(range_end(classes[i].size, noise)).index == centre; ++i) {
      owed += u64{classes[i].count} * keys_per_piece;
      high = range_end(classes[i].size, noise);
    }
    u64 given = 0;
    for (u32 interval = Interval::of(low).index; given < owed; ++interval) {
      const auto due =
          static_cast<u64>(u128{owed} * (std::min(interval_start(interval + 1), high) - low) / (high - low));
      keys[interval - first] += static_cast<u32>(due - given);
      given = due;
    }
  }
  bucket.table_offset = static_cast<u32>(table.size()) - first;
  table.push_back(bucket.first_key);
  for (const u32 count : keys) table.push_back(table.back() + count);
}

}  // namespace

KeyTables make_key_tables(const Histogram& histogram, const std::vector<Bucket>& buckets, bool grouped,
                          u64 noise, u64 batches) {
  const u32 keys_per_piece = (kDroppedKey - 1) / (histogram.back().start + histogram.back().count);
  KeyTables tables;
  for (const Bucket& bucket : buckets) {
    BucketKeys keys{.start = histogram[bucket.first_class].size,
                    .first_key = bucket.first_piece * keys_per_piece,
                    .keys = bucket.count * keys_per_piece,
                    .band_bits = band_bits(batches)};
    if (grouped) add_intervals(bucket.classes_in(histogram), noise, keys_per_piece, keys, tables.table);
    tables.buckets.push_back(keys);
  }
  return tables;
}

}  // namespace snugbatch::detail

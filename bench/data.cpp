#include "data.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

namespace snugbatch::bench {

Distribution distribution_of(const Lengths& sample) {
  return {.name = "corpus", .median = 0, .sigma = 0, .longest = std::ranges::max(sample), .sample = sample};
}

double mean_length(const Distribution& distribution) {
  const Lengths lengths = draw_lengths(distribution, 100'000);
  return std::accumulate(lengths.begin(), lengths.end(), 0.0) / static_cast<double>(lengths.size());
}

Lengths draw_lengths(const Distribution& distribution, std::int64_t count) {
  Random random(1);
  Lengths lengths(count);
  if (const auto sample = distribution.sample; !sample.empty()) {
    for (std::int32_t& length : lengths) length = sample[random.below(std::ssize(sample))];
    return lengths;
  }

  const std::int64_t drawn = std::min<std::int64_t>(count, 1 << 20);
  for (std::int64_t i = 0; i < drawn; ++i) {
    const double radius = std::sqrt(-2 * std::log(1 - random.unit()));
    const double normal = radius * std::cos(2 * std::numbers::pi * random.unit());
    const double length = std::round(distribution.median * std::exp(distribution.sigma * normal));
    lengths[i] = static_cast<std::int32_t>(std::clamp<double>(length, kShortest, distribution.longest));
  }
  // Resampling the first million is ten times as fast.
  for (std::int64_t i = drawn; i < count; ++i) lengths[i] = lengths[random.below(drawn)];
  return lengths;
}

Ragged draw_tokens(const Lengths& lengths, std::uint64_t seed) {
  Ragged tokens{.values = {}, .offsets = {0}};
  for (const std::int32_t length : lengths) tokens.offsets.push_back(tokens.offsets.back() + length);

  Random random(seed);
  tokens.values.resize(tokens.offsets.back());
  for (std::int16_t& id : tokens.values) {
    id = static_cast<std::int16_t>(kFirstWord + random.below(kVocabulary - kFirstWord));
  }
  for (std::size_t i = 0; i < lengths.size(); ++i) {
    tokens.values[tokens.offsets[i]] = kCls;
    tokens.values[tokens.offsets[i + 1] - 1] = kSep;
  }
  return tokens;
}

}  // namespace snugbatch::bench

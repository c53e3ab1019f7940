#pragma once

#include <span>
#include <vector>

#include "mix/walk.hpp"

namespace snugbatch::detail {

// In the order of the corpus's sources. Refuses an unknown source and a missing weight.
std::vector<double> order_weights(const Weights& weights, const CorpusData& corpus);

// The weights as fractions of 2^kShareBits. Refuses a weight that is no number from 0 up.
std::vector<u64> make_shares(std::span<const double> weights, const CorpusData& corpus);

// Refuses a source that has a weight but nothing to give. Without weights, one source must have something.
void require_something_to_draw(std::span<const double> weights, std::span<const i64> totals,
                               const CorpusData& corpus, WeighBy unit);

}  // namespace snugbatch::detail

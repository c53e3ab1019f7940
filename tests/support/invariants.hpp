// What docs/options.md promises of every epoch, whatever was drawn.
#pragma once

#include <gtest/gtest.h>

#include <vector>

#include "support/host_batch.hpp"
#include "support/recipe.hpp"

namespace snugbatch::test {

/// Checks each batch against the oracle, and the epochs for: every example once, hard budgets, buckets,
/// multiples, shapes, order, steps, the report, and one length.
/// With several ranks, an epoch holds the batches of all of them, round after round.
testing::AssertionResult follow_the_docs(const Recipe& recipe, const std::vector<Epoch>& epochs);

}  // namespace snugbatch::test

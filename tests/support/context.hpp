// Context parallelism, undone.
#pragma once

#include <vector>

#include "support/batch_values.hpp"
#include "support/recipe.hpp"

namespace snugbatch::test {

/// The whole batch that these context ranks' shares make, if each segment was dealt in zigzag.
/// @throws Violation if anything other than their cells differs.
HostBatch join_shares(const Recipe& recipe, const std::vector<HostBatch>& shares);

}  // namespace snugbatch::test

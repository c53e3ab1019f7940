// Random recipes with frames, a budget for each sequence, overlapping parts, crops, whole words and spans.
#pragma once

#include <cstdint>

#include "support/recipe.hpp"

namespace snugbatch::test {

/// Adds some of those to a recipe that no rule refuses. The result's examples may no longer fit its sizes.
Recipe feature_recipe(Recipe recipe, std::uint64_t seed);

/// Whether a loader accepts the recipe's sizes.
/// @throws std::invalid_argument if it refuses anything else.
bool fits(Recipe recipe);

}  // namespace snugbatch::test

#pragma once

#include <cstdint>

#include "support/recipe.hpp"

namespace snugbatch::test {

/// `random_recipe`, most often with roles, stored padding and the options that came after release 0.1. They
/// are added here because the digests of `random_recipe`'s own batches are pinned.
Recipe varied_recipe(std::uint64_t seed, Int scale = 1);

/// For a target without a mask, since only the labels at its ends tell where its padding begins.
void label_both_ends(TableColumn& target);

}  // namespace snugbatch::test

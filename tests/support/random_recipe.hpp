#pragma once

#include <cstdint>

#include "support/recipe.hpp"

namespace snugbatch::test {

/// A corpus with any mix of options. About one in eight is a combination that the docs refuse.
/// At scale 1 it has up to 300 examples of up to 130 tokens. `scale` multiplies one of the two, and the
/// batches.
Recipe random_recipe(std::uint64_t seed, Int scale = 1);

}  // namespace snugbatch::test

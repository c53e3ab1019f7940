// docs/layouts.md as obvious loops. It calls no library code: the backends share their rules, so their
// agreeing with each other would prove little.
//
// The benchmarks link oracle.cpp, recipe.cpp and table.cpp too, so those must build without GoogleTest.
#pragma once

#include <vector>

#include "support/batch_values.hpp"
#include "support/recipe.hpp"

namespace snugbatch::test {

/// The pieces in each row of a batch. A filler row has none.
using Placement = std::vector<std::vector<Piece>>;

/// Example ids tell neither which part of a split example a piece is, nor where a packed row's tail begins.
/// For such recipes this adds a column that numbers each example's tokens from 1, which tells both.
Recipe with_token_numbers(Recipe recipe);

/// @throws Violation if the batch is malformed.
Placement placement_of(const Recipe& recipe, const HostBatch& batch);

struct Expected {
  HostBatch batch;
  Ints labels;  ///< Of each piece. Empty unless there are labels to count.
};

/// Rebuilds a batch from its placement. From `actual` it takes only what the plan or chance decides: the
/// shapes, the step, and the draws of `MaskedLM`, which must be ones that the docs allow.
/// @throws Violation otherwise.
Expected expected_batch(const Recipe& recipe, const Placement& placement, const HostBatch& actual);

}  // namespace snugbatch::test

// A whole training that is killed now and then. Each new job may have other weights, ranks and sizes, and
// every third loader streams. Every batch is compared with the oracle, and a ledger counts how often each
// token has come.
#pragma once

#include "support/backend.hpp"

namespace snugbatch::test {

/// Whether an example may come in several pieces.
bool cuts(const PlanOptions& plan);

/// Whether no rule refuses the recipe, and its examples are sure to fit.
bool is_accepted(Recipe recipe);

/// With `mixed`, the examples are sources of random sizes and weights, in the unit of the recipe's
/// `weigh_by`.
/// @throws Violation if anything is lost, repeated or wrong.
void train(Recipe recipe, Random& random, at::Device device, bool mixed);

}  // namespace snugbatch::test

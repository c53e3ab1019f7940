// Which recipes docs/options.md says a loader refuses.
#pragma once

#include <string>
#include <vector>

#include "support/recipe.hpp"

namespace snugbatch::test {

/// Every rule that the recipe breaks, each as a phrase of the message that refuses it. A loader may name any
/// one of them. Empty if the recipe breaks none.
std::vector<std::string> reasons_to_refuse(const Recipe& recipe);

/// The first of those reasons, or an empty string.
std::string reason_to_refuse(const Recipe& recipe);

/// Whether refusal hangs on what only the loader works out, such as the widths that `num_buckets` chooses.
bool may_be_refused(const Recipe& recipe);

}  // namespace snugbatch::test

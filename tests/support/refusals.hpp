// Which recipes docs/options.md says a loader refuses.
#pragma once

#include <string>

#include "support/recipe.hpp"

namespace snugbatch::test {

/// Why the recipe has to be refused. Empty if nothing says so.
std::string reason_to_refuse(const Recipe& recipe);

/// Whether refusal hangs on what only the loader works out, such as the widths that `num_buckets` chooses.
bool may_be_refused(const Recipe& recipe);

}  // namespace snugbatch::test

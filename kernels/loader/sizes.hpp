// The options that a resume may change, if it is told to: the *sizes* of batches and rows.
#pragma once

#include "plan/fingerprint.hpp"

namespace snugbatch::detail {

// The entries of a fingerprint that are sizes, and the others.
Fingerprint sizes_in(Fingerprint fingerprint);
Fingerprint without_sizes(Fingerprint fingerprint);

// `options` with the sizes that were saved, in place of its own. Throws std::invalid_argument if they are
// damaged.
PlanOptions with_sizes(PlanOptions options, const Fingerprint& sizes);

}  // namespace snugbatch::detail

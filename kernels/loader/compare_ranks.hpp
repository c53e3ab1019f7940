#pragma once

#include "plan/fingerprint.hpp"
#include "snugbatch/detail/batcher.hpp"

namespace snugbatch::detail {

// The text that `compare_ranks` reads. The entries include "rank" and "world_size".
std::string write_description(const Fingerprint& entries);

}  // namespace snugbatch::detail

// Reads a saved state. The checks throw std::invalid_argument.
#pragma once

#include "loader/planning.hpp"
#include "plan/fingerprint.hpp"

namespace snugbatch::detail {

void check_epoch(i64 epoch);

// What can be checked without a loader.
void check_state(const LoaderState& state);

void check_fingerprint(const Fingerprint& saved, const Fingerprint& own, ResumeOptions resume);

// Where the state's epoch goes on, for a loader with this fingerprint. The last stretch is still among the
// earlier.
EpochStart start_of(const LoaderState& state, const Fingerprint& own);

}  // namespace snugbatch::detail

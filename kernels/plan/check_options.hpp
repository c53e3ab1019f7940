#pragma once

#include "common/portable.hpp"
#include "snugbatch/options.hpp"

namespace snugbatch::detail {

// Throws std::invalid_argument for whatever is wrong with the options on any corpus and in any layout.
// `group_by_length` must be set.
void check_options(const PlanOptions& options);

// Likewise, for a corpus with this many examples and sequences.
void check_options_against(const PlanOptions& options, i64 examples, u32 sequences);

// `reason` says why the `feature` needs one.
void require_one_sequence(std::string_view feature, u32 sequences, std::string_view reason);

inline bool has_buckets(const PlanOptions& o) { return !o.buckets.empty() || o.num_buckets; }

inline bool has_max_length(const PlanOptions& o) {
  return o.max_length.all || !o.max_length.by_sequence.empty();
}

}  // namespace snugbatch::detail

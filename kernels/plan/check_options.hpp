#pragma once

#include "common/portable.hpp"
#include "snugbatch/options.hpp"

namespace snugbatch::detail {

// Throws std::invalid_argument for whatever is wrong with the options on any corpus and in any layout.
// `group_by_length` must be set.
void check_options(const PlanOptions& options);

// The sum of `max_tokens_by_sequence`, which it checks.
i64 sum_budgets(const PlanOptions& options);

void check_indices(const std::vector<i64>& indices, i64 examples);

// `reason` says why the `feature` needs one.
void require_one_sequence(std::string_view feature, u32 sequences, std::string_view reason);

inline bool has_buckets(const PlanOptions& o) { return !o.buckets.empty() || o.num_buckets; }

// Whether each epoch draws its examples from the sources, instead of having them all once.
inline bool is_mix(const PlanOptions& o) { return !o.weights.empty() || o.epoch_size; }

inline std::string_view name_of(WeighBy unit) {
  if (unit == WeighBy::tokens) return "tokens";
  return unit == WeighBy::labels ? "labels" : "examples";
}

inline bool has_max_length(const PlanOptions& o) {
  return o.max_length.all || !o.max_length.by_sequence.empty();
}

// For a corpus of one sequence.
inline i64 only_max_length(const PlanOptions& o) {
  return o.max_length.by_sequence.empty() ? o.max_length.all.value_or(1)
                                          : o.max_length.by_sequence.begin()->second;
}

}  // namespace snugbatch::detail

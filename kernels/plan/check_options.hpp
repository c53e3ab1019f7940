#pragma once

#include "common/portable.hpp"
#include "snugbatch/options.hpp"

namespace snugbatch::detail {

// Throws std::invalid_argument for whatever is wrong with the options on any corpus.
void check_options(const PlanOptions& options);

// Likewise, for a corpus with this many examples and sequences.
void check_options_against(const PlanOptions& options, i64 examples, u32 sequences);

inline bool groups_by_length(const PlanOptions& options) {
  return options.group_by_length.value_or(options.layout == Layout::padded);
}

inline bool keeps_input_order(const PlanOptions& options) {
  return !groups_by_length(options) && !options.shuffle && options.layout != Layout::packed;
}

inline bool pads_to_bucket(const PlanOptions& options) {
  return options.layout == Layout::padded && (options.pad_to_bucket || options.fixed_shapes);
}

}  // namespace snugbatch::detail

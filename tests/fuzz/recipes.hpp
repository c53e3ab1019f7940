// A loader's options, from a fuzzer's input. Zeros give the plainest, and a loader refuses some combinations.
#pragma once

#include <optional>
#include <string_view>

#include "core/host_runtime.hpp"
#include "snugbatch/options.hpp"

namespace snugbatch::detail {

struct Recipe {
  PlanOptions plan{};
  CollateOptions collate{};
  std::optional<Int> stream_bytes{};
};

/// Takes a byte each for the layout and cuts, the objective and mix, switches, and the sizes.
Recipe take_recipe(std::string_view& input);

/// Takes a byte for the options that a resize may change.
void take_sizes(PlanOptions& plan, std::string_view& input);

}  // namespace snugbatch::detail

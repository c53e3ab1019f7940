#pragma once

#include "objectives/objective.hpp"

namespace snugbatch::detail {

// Batches hold the stored columns alone.
struct NoObjective : ObjectiveDefaults {
  using Options = std::monostate;
  static constexpr bool kHasFastPath = true;

  NoObjective() = default;
  NoObjective(Options /*options*/, OutputList& /*outputs*/) {}

  SNUG_HD static i64 cell(const Output& output, const Cell& /*cell*/) { return output.fill; }
};

}  // namespace snugbatch::detail

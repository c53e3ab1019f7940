#pragma once

#include <variant>

#include "objective_headers.inc"  // CMake writes this file, which includes every other header of this folder.

namespace snugbatch::detail {

using AnyObjective = std::variant<NoObjective, Causal, Masked, EncoderDecoder, Corrupted>;

template <class... Objectives>
std::variant<typename Objectives::Options...> options_of(const std::variant<Objectives...>& objective);

// The options of any objective above, whether or not `snugbatch::Objective` offers it to users yet.
struct ObjectiveChoice {
  decltype(options_of(AnyObjective{})) options;
};

inline ObjectiveChoice choice_of(const Objective& objective) {
  return std::visit([](const auto& options) { return ObjectiveChoice{options}; }, objective);
}

}  // namespace snugbatch::detail

#pragma once

#include <cstdint>
#include <map>
#include <string>

namespace snugbatch {

/// What a column means. docs/roles.md describes each, and the names that have one without being declared.
enum class Role : std::uint8_t {
  sequence,       ///< Token ids or frames, with a width and a mask of their own.
  labels,         ///< Padded with the ignore index, and counted in `num_labels`.
  loss_mask,      ///< `CausalLM` gives no label to the tokens where it is 0.
  prompt_length,  ///< `CausalLM` gives no label to that many leading tokens.
  position,       ///< An index into its sequence, which moves with its token.
  per_token,      ///< Plain values, one for each token.
  per_example,    ///< Plain values, of one shape for each example.
};

/// By the column's name.
using Roles = std::map<std::string, Role>;

}  // namespace snugbatch

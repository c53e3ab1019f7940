// Refuses an example that no batch can hold.
#pragma once

#include <string>

#include "plan/check_options.hpp"
#include "plan/greedy_rule.hpp"
#include "plan/setup.hpp"

namespace snugbatch::detail {

// Finds the first example with a piece of these sizes that, if there is a budget, does not fit it even alone.
// The result has the example in its high half and the piece in its low half.
struct FindTooLong {
  const u32* examples;
  GreedyRule rule;  // With lengths by piece.
  u32 least_size;
  u32 most_size;

  SNUG_HD i64 operator()(i64 i) const {
    const u32 size = rule.lengths.size(i);
    bool too_long = size >= least_size && size <= most_size;
    if (too_long && rule.budget.cells > 0) {
      u64 cost = 0;
      for (u32 c = 0; c < rule.channels(); ++c)
        cost += rule.cost(c, rule.slot_value(c, static_cast<u32>(i)), 1);
      too_long = !rule.fits(1, cost);
    }
    return too_long ? (i64{examples[i]} << 32) | i : kNotFound;
  }
};

// "example 7 has 9000 tokens", or an empty string if FindTooLong finds nothing.
template <class Exec>
std::string describe_too_long(Exec& exec, const PlanSetup& setup, const Budget& budget, u32 least_size,
                              u32 most_size = kNone) {
  const Pieces& pieces = setup.pieces;
  const GreedyRule rule{budget, setup.lengths()};
  const auto found =
      find_least(exec, pieces.count, FindTooLong{pieces.examples.data(), rule, least_size, most_size});
  if (!found) return {};
  std::string lengths;
  for (u32 i = 0; i < setup.sequences; ++i)
    lengths += text(i > 0 ? " + " : "",
                    download_one(exec, pieces.lengths_of(i) + low_half(static_cast<u64>(*found))));
  return text("example ", *found >> 32, " has ", lengths, " tokens");
}

inline std::string describe_budget(const PlanOptions& options) {
  const auto describe = [](i64 for_all, const std::map<std::string, i64>& by_sequence) {
    std::string words;
    for (const auto& [name, own] : by_sequence)
      words += text(words.empty() ? "" : " and ", own, " for '", name, "'");
    return words.empty() ? text(for_all) : words;
  };
  const i64 least = context_multiple(options);
  std::string words =
      "max_tokens is " + describe(options.max_tokens.value_or(0), options.max_tokens_by_sequence);
  if (least > 1) words += text(", and context_size pads lengths to multiples of ", least);
  if (options.pad_to_multiple_of > least || !options.pad_to_multiple_of_by_sequence.empty())
    words += ", with pad_to_multiple_of " +
             describe(options.pad_to_multiple_of, options.pad_to_multiple_of_by_sequence);
  return options.quadratic_length ? text(words, ", with quadratic_length ", *options.quadratic_length)
                                  : words;
}

template <class Exec>
void require_each_piece_fits(Exec& exec, const PlanSetup& setup) {
  if (setup.budget.cells == 0) return;
  if (const std::string example = describe_too_long(exec, setup, setup.budget, 0); !example.empty()) {
    refuse(example, " but ", describe_budget(setup.options),
           "; raise it, or set max_length with overlong = ", setup.overlong_choices);
  }
}

}  // namespace snugbatch::detail

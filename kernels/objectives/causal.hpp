// Next-token prediction. With a prompt of two tokens:
//
//     input_ids       5    6    7    8    0
//     labels       -100 -100    7    8 -100
//     shift_labels -100    7    8 -100 -100
#pragma once

#include "objectives/objective.hpp"

namespace snugbatch::detail {

struct Causal : ObjectiveDefaults {
  using Options = CausalLM;
  static constexpr bool kHasFastPath = true;

  LabelRule rules[kMaxSequences];

  Causal(const CausalLM& options, OutputList& outputs);

  // The first position that shows a label. An example that has a row to itself keeps its first, which the
  // model's own shift drops.
  [[nodiscard]] SNUG_HD i32 first_label(const Tokens& tokens, bool shares_row, i32 shift) const {
    return greater(tokens.leading(rules[tokens.sequence].prompt), shares_row ? 1 : shift);
  }

  // Whether a piece's last cell may show a label from beyond a cut. The tuned collators leave it to `cell`.
  [[nodiscard]] SNUG_HD bool carries(const Output& output, u32 sequence) const {
    return output.variant == 1 && rules[sequence].carries;
  }

  // An output's `variant` is its shift.
  [[nodiscard]] SNUG_HD i64 cell(const Output& output, const Cell& cell) const {
    const LabelRule& rule = rules[cell.tokens.sequence];
    const Tokens tokens = carries(output, cell.tokens.sequence) ? cell.tokens.with_next() : cell.tokens;
    const i32 position = cell.position + output.variant;
    bool labelled =
        tokens.is_new(position) && position >= first_label(tokens, cell.shares_row, output.variant);
    for (u32 i = 0; labelled && i < rule.mask_count; ++i) labelled = tokens.at(rule.masks[i], position) != 0;
    return labelled ? tokens.at(output.column, position) : output.fill;
  }
};

}  // namespace snugbatch::detail

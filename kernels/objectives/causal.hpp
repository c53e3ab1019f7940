// Next-token prediction. With a prompt of two tokens:
//
//     input_ids       5    6    7    8    0
//     labels       -100 -100    7    8 -100
//     shift_labels -100    7    8 -100 -100
#pragma once

#include <algorithm>

#include "objectives/objective.hpp"

namespace snugbatch::detail {

struct Causal : ObjectiveDefaults {
  using Options = CausalLM;
  static constexpr bool kHasFastPath = true;

  LabelRule rules[kMaxSequences];

  Causal(const CausalLM& options, OutputList& outputs) {
    for (u32 i = 0; i < outputs.schema.size(); ++i) {
      LabelRule& rule = rules[i];
      rule.first = 1;  // Nothing predicts a piece's first token.
      const ColumnData* stored = outputs.schema.sequences[i].labels;
      if (stored != nullptr && !is_renamed(*stored)) {
        if (!is_integer(stored->dtype())) refuse("CausalLM needs '", stored->name, "' to be integers");
        rule.labels = outputs.consume({stored, i});
      }
      if (!options.loss_mask.empty()) rule.mask = outputs.consume({&mask(outputs.schema, i, options), i});
      if (!options.prompt_length.empty())
        rule.prompt = outputs.consume({&prompt(outputs.schema, i, options), i, /*counts_tokens=*/true});
      outputs.count_labels(i, rule);

      // An output's `variant` is its shift.
      const ColumnId labels = rule.labels != kNoColumn ? rule.labels : outputs.ids(i);
      outputs.derive(i, "labels", labels, outputs.label_fill(i), 0);
      if (options.shift || outputs.options.padding_side == Side::left)
        outputs.derive(i, "shift_labels", labels, outputs.label_fill(i), 1);
    }
  }

  // The first position that shows a label. An example that has a row to itself keeps its first, which the
  // model's own shift drops.
  [[nodiscard]] SNUG_HD i32 first_label(const Tokens& tokens, bool shares_row, i32 shift) const {
    return greater(tokens.leading(rules[tokens.sequence].prompt), shares_row ? 1 : shift);
  }

  [[nodiscard]] SNUG_HD i64 cell(const Output& output, const Cell& cell) const {
    const Tokens& tokens = cell.tokens;
    const ColumnId mask = rules[tokens.sequence].mask;
    const i32 position = cell.position + output.variant;
    const bool labelled = tokens.holds(position) &&
                          position >= first_label(tokens, cell.shares_row, output.variant) &&
                          (mask == kNoColumn || tokens.at(mask, position) != 0);
    return labelled ? tokens.at(output.column, position) : output.fill;
  }

 private:
  static const ColumnData& mask(const Schema& schema, u32 index, const CausalLM& options) {
    const SequenceSchema& sequence = schema.sequences[index];
    const ColumnData& column = schema.column_for(index, options.loss_mask, "loss_mask");
    if (std::ranges::count(sequence.aligned, &column) == 0 || column.dtype() > DType::int64) {
      refuse("loss_mask names '", column.name,
             "', which must be integers or booleans, one for each token of '", sequence.ids->name, "'");
    }
    return column;
  }

  static const ColumnData& prompt(const Schema& schema, u32 index, const CausalLM& options) {
    const ColumnData& column =
        schema.column_for(index, options.prompt_length, "prompt_length", /*may_share=*/true);
    if (column.ragged || !column.trailing_shape.empty() || !is_integer(column.dtype()))
      refuse("prompt_length names '", column.name, "', which must be one integer for each example");
    if (column.least < 0) refuse("prompt_length names '", column.name, "', which holds ", column.least);
    return column;
  }
};

}  // namespace snugbatch::detail

// An encoder-decoder model's target. With a start id of 2 and a pad id of 0:
//
//     labels             7    8    9 -100 -100
//     decoder_input_ids  2    7    8    9    0
#pragma once

#include <limits>

#include "objectives/objective.hpp"

namespace snugbatch::detail {

struct EncoderDecoder : ObjectiveDefaults {
  using Options = Seq2Seq;
  static constexpr bool kLabelsAreTarget = true;
  static constexpr bool kHasFastPath = true;

  i64 start_id = 0;
  i64 pad_id = 0;

  EncoderDecoder(const Seq2Seq& options, OutputList& outputs)
      : start_id(options.decoder_start_id.value_or(0)), pad_id(outputs.options.pad_id) {
    if (outputs.shares_rows)
      refuse("Seq2Seq needs the padded layout: in another, cross-attention would mix examples");
    if (outputs.has_context_ranks() && !options.decoder_start_id)
      refuse("with context_size, a model cannot shift the labels itself; give Seq2Seq a decoder_start_id");
    require_within("decoder_start_id", start_id, 0, std::numeric_limits<i64>::max());
    const u32 target = outputs.schema.size() - 1;
    outputs.count_labels(target, {.labels = outputs.ids(target)}, outputs.id_fill(target));
    if (options.decoder_start_id) outputs.derive(target, kIds, outputs.ids(target), outputs.id_fill(target));
  }

  [[nodiscard]] SNUG_HD i64 decoder_id(i64 label) const { return label < 0 ? pad_id : label; }

  [[nodiscard]] SNUG_HD i64 cell(const Output& output, const Cell& cell) const {
    if (cell.starts_segment) return start_id;
    const i32 before = cell.position - 1;
    return decoder_id(cell.tokens.holds(before) ? cell.tokens.at(output.column, before) : output.fill);
  }
};

}  // namespace snugbatch::detail

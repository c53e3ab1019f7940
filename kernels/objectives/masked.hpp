// Masked language modelling. With a mask id of 103, and 101 and 102 special:
//
//     stored      101    5    6    7  102
//     input_ids   101    5  103    7  102
//     labels     -100 -100    6 -100 -100
//
// A piece's ordinary tokens are numbered, and a token is chosen if a random permutation of those numbers puts
// it among the first few. That chooses an exact number of tokens, yet each cell can decide alone.
#pragma once

#include <cmath>

#include "objectives/objective.hpp"

namespace snugbatch::detail {

struct Masked : ObjectiveDefaults {
  using Options = MaskedLM;
  static constexpr bool kHasFastPath = true;

  enum Variant : u8 { ids, labels };

  // In place of the id that replaces a token.
  static constexpr i32 kNotChosen = -1;
  static constexpr i32 kChosenAndKept = -2;

  u64 probability = 0;  // As a fraction of 2^32.
  i32 mask_id = 0;
  u32 vocab_size = 0;

  Masked(const MaskedLM& options, OutputList& outputs) {
    check(options, outputs.schema);
    probability = static_cast<u64>(std::ldexp(options.probability, 32));
    mask_id = static_cast<i32>(options.mask_id);
    vocab_size = static_cast<u32>(options.vocab_size);
    outputs.derive(0, kIds, outputs.ids(0), outputs.id_fill(0), ids);
    outputs.derive(0, "labels", outputs.ids(0), outputs.label_fill(0), labels);
    outputs.count_labels(0, {.ids = outputs.set_special_ids(outputs.ids(0), options.special_ids)});
  }

  // How many of a piece's ordinary tokens are chosen: rounded at random, and at least one.
  [[nodiscard]] SNUG_HD u32 drawn_labels(u64 key, u32 ordinary) const {
    if (ordinary == 0) return 0;
    return greater(high_half((ordinary * probability) + high_half(draw(key, kNone))), 1U);
  }

  // The id that replaces the chosen token of this number, or kChosenAndKept.
  [[nodiscard]] SNUG_HD i32 replacement(u64 key, u32 number) const {
    const u64 bits = draw(key, number);
    const u32 tenth = scale(high_half(bits), 10);
    if (tenth < 8) return mask_id;
    return tenth == 8 ? static_cast<i32>(scale(low_half(bits), vocab_size)) : kChosenAndKept;
  }

  [[nodiscard]] SNUG_HD i64 cell(const Output& output, const Cell& cell) const {
    const Tokens& tokens = cell.tokens;
    if (!tokens.holds(cell.position)) return output.fill;
    const i64 id = tokens.at(output.column, cell.position);
    const u32 number = tokens.ordinary_in_first(cell.position);
    const u32 ordinary = tokens.ordinary_in_first(tokens.span.length);
    const bool chosen = tokens.ordinary_in_first(cell.position + 1) > number &&
                        Permutation(ordinary, cell.key).inverse(number) < drawn_labels(cell.key, ordinary);
    if (output.variant == labels) return chosen ? id : output.fill;
    const i32 drawn = chosen ? replacement(cell.key, number) : kNotChosen;
    return drawn >= 0 ? drawn : id;
  }

 private:
  static void check(const MaskedLM& options, const Schema& schema) {
    if (schema.size() > 1) refuse("MaskedLM needs one sequence, but the corpus has ", schema.size());
    require_within("MaskedLM's vocab_size", options.vocab_size, 1, kMaxStoredLength);
    require_within("MaskedLM's mask_id", options.mask_id, 0, options.vocab_size - 1);
    if (std::isnan(options.probability) || options.probability <= 0 || options.probability > 1)
      refuse("MaskedLM's probability is ", options.probability, " but must be above 0 and at most 1");
    const ColumnData& column = *schema.sequences.front().ids;
    if (column.greatest >= options.vocab_size) {
      refuse("'", column.name, "' holds the id ", column.greatest, " but MaskedLM's vocab_size is ",
             options.vocab_size);
    }
    for (const i64 id : options.special_ids)
      require_within("one of MaskedLM's special_ids", id, 0, options.vocab_size - 1);
  }
};

}  // namespace snugbatch::detail

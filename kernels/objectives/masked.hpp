// Masked language modelling. With a mask id of 103, and 101 and 102 special:
//
//     stored      101    5    6    7  102
//     input_ids   101    5  103    7  102
//     labels     -100 -100    6 -100 -100
//
// A piece's words are numbered, and a word is chosen if a random permutation of those numbers puts it among
// the first few. That chooses an exact number of words, yet each cell can decide alone. Without
// `word_starts`, each ordinary token is a word. Tokens before the first word that a part has new are never
// chosen.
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
  i32 first_random_id = 0;
  u32 random_ids = 0;
  bool whole_words = false;

  Masked(const MaskedLM& options, OutputList& outputs) : whole_words(!options.word_starts.empty()) {
    check(options, outputs);
    probability = static_cast<u64>(std::ldexp(options.probability, 32));
    mask_id = static_cast<i32>(options.mask_id);
    const auto [low, high] = options.random_ids.value_or(std::pair{i64{0}, options.vocab_size});
    first_random_id = static_cast<i32>(low);
    random_ids = static_cast<u32>(high - low);
    outputs.derive(0, kIds, outputs.ids(0), outputs.id_fill(0), ids);
    outputs.derive(0, "labels", outputs.ids(0), outputs.label_fill(0), labels);
    outputs.count_labels(0, {.ids = outputs.set_special_ids(outputs.ids(0), options.special_ids)});
    if (whole_words) {
      outputs.set_word_starts(options.word_starts);
    } else {
      outputs.warn_of_word_starts();
    }
  }

  // Rounded at random, and at least one.
  [[nodiscard]] SNUG_HD u32 chosen_words(u64 key, u32 words) const {
    if (words == 0) return 0;
    return greater(high_half((words * probability) + high_half(draw(key, kNone))), 1U);
  }

  [[nodiscard]] SNUG_HD u32 drawn_labels(u64 key, u32 counted) const {
    return whole_words ? counted : chosen_words(key, counted);
  }

  // Words differ in length, so their labels depend on which are chosen.
  [[nodiscard]] bool counts_each_epoch() const { return whole_words; }

  [[nodiscard]] SNUG_HD u32 count_labels(const Tokens& tokens, u64 key) const {
    const u32 words =
        tokens.words_in_first(tokens.end_of_new()) - tokens.words_in_first(tokens.repeated_first);
    if (words == 0) return 0;
    const Permutation permutation(words, key);
    const u32 chosen = chosen_words(key, words);
    u32 count = 0;
    u32 number = 0;
    bool is_chosen = false;
    for (i32 i = tokens.repeated_first; i < tokens.end_of_new(); ++i) {
      if (tokens.starts_word(i)) is_chosen = permutation.inverse(number++) < chosen;
      count += is_chosen && tokens.is_ordinary(i) ? 1 : 0;
    }
    return count;
  }

  // The id that replaces a token of the chosen word of this number, or kChosenAndKept. A word's tokens are
  // treated alike, but each draws its own random id.
  [[nodiscard]] SNUG_HD i32 replacement(u64 key, u32 number, i32 position = -1) const {
    const u64 bits = draw(key, number);
    const u32 tenth = scale(high_half(bits), 10);
    if (tenth != 8) return tenth < 8 ? mask_id : kChosenAndKept;
    const u32 fraction = low_half(position < 0 ? bits : draw(bits, static_cast<u64>(position)));
    return first_random_id + static_cast<i32>(scale(fraction, random_ids));
  }

  // For an ordinary token of a chosen word.
  [[nodiscard]] SNUG_HD i64 chosen_value(const Output& output, u64 key, u32 number, i32 position,
                                         i64 id) const {
    const i32 drawn =
        output.variant == ids ? replacement(key, number, whole_words ? position : -1) : kChosenAndKept;
    return drawn >= 0 ? drawn : id;
  }

  [[nodiscard]] SNUG_HD i64 cell(const Output& output, const Cell& cell) const {
    const Tokens& tokens = cell.tokens;
    if (!tokens.holds(cell.position)) return output.fill;
    const i64 id = tokens.at(output.column, cell.position);
    const i64 unchosen = output.variant == labels ? output.fill : id;
    if (!tokens.is_new(cell.position) || !tokens.is_ordinary(cell.position)) return unchosen;
    const u32 before = tokens.words_in_first(tokens.repeated_first);
    const u32 started = tokens.words_in_first(cell.position + 1) - before;
    const u32 words = tokens.words_in_first(tokens.end_of_new()) - before;
    const bool chosen =
        started > 0 && Permutation(words, cell.key).inverse(started - 1) < chosen_words(cell.key, words);
    return chosen ? chosen_value(output, cell.key, started - 1, cell.position, id) : unchosen;
  }

 private:
  static void check(const MaskedLM& options, const OutputList& outputs) {
    const Schema& schema = outputs.schema;
    if (schema.size() > 1)
      refuse("MaskedLM needs one sequence, but the corpus has ", schema.size(),
             "; choose one with select or columns=");
    outputs.require_ids("MaskedLM", 0);
    require_within("MaskedLM's vocab_size", options.vocab_size, 1, kMaxStoredLength);
    require_within("MaskedLM's mask_id", options.mask_id, 0, options.vocab_size - 1);
    if (std::isnan(options.probability) || options.probability <= 0 || options.probability > 1)
      refuse("MaskedLM's probability is ", options.probability, " but must be above 0 and at most 1");
    const ColumnData& column = *schema.sequences.front().ids;
    if (column.greatest >= options.vocab_size) {
      refuse("'", column.name, "' holds the id ", column.greatest, " but MaskedLM's vocab_size is ",
             options.vocab_size);
    }
    if (const auto range = options.random_ids) {
      require_within("the low end of MaskedLM's random_ids", range->first, 0, options.vocab_size - 1);
      require_within("the high end of MaskedLM's random_ids", range->second, range->first + 1,
                     options.vocab_size);
    }
    for (const i64 id : options.special_ids)
      require_within("one of MaskedLM's special_ids", id, 0, options.vocab_size - 1);
  }
};

}  // namespace snugbatch::detail

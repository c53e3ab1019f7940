// What each column of a corpus is for. No other part of the core reads a meaning into a column's name.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "common/portable.hpp"
#include "snugbatch/detail/corpus_data.hpp"

namespace snugbatch::detail {

inline constexpr std::string_view kIds = "input_ids";

inline bool names_token_ids(std::string_view name) { return name.ends_with(kIds); }

inline bool may_be_target(const ColumnData& column) { return column.name == "labels"; }

// Labels are padded with -100.
inline bool names_labels(std::string_view name) { return name == "labels" || name.ends_with("_labels"); }

// Models take `labels`, but data sets often say `label`.
inline bool is_renamed(const ColumnData& column) { return column.name == "label"; }
inline std::string name_in_batch(const ColumnData& column) {
  return is_renamed(column) ? "labels" : column.name;
}

// A column of ids, and the ragged columns that share its lengths.
struct SequenceSchema {
  const ColumnData* ids = nullptr;
  std::string prefix{};
  bool is_target = false;  // The `labels` of an encoder-decoder model.
  std::vector<const ColumnData*> aligned{};

  // Its stored `attention_mask` and `labels`, if it has them.
  const ColumnData* mask = nullptr;
  const ColumnData* labels = nullptr;
};

// The columns input_ids, token_type_ids, chosen_input_ids, chosen_labels and score give
//
//     {ids input_ids,        prefix "",        aligned {token_type_ids}}
//     {ids chosen_input_ids, prefix "chosen_", aligned {chosen_labels}, labels chosen_labels}
//
// and `score`, which is not ragged, belongs to the example as a whole.
struct Schema {
  const CorpusData* corpus = nullptr;
  std::vector<SequenceSchema> sequences{};  // `input_ids` comes first, and a target last.

  [[nodiscard]] u32 size() const { return static_cast<u32>(sequences.size()); }

  // The column that an option names, for one sequence: "mask" is chosen_mask for chosen_input_ids. With
  // `may_share`, a column without the prefix serves too. Throws std::invalid_argument if there is none.
  [[nodiscard]] const ColumnData& column_for(u32 sequence, const std::string& name, std::string_view option,
                                             bool may_share = false) const;
};

// Throws for a column and the ids whose lengths it should have. Finding the first difference takes a backend.
using RefuseLengths = std::function<void(const ColumnData&, const ColumnData&)>;

// Throws std::invalid_argument if there is no sequence, or a ragged column goes with none.
Schema make_schema(const CorpusData& corpus, bool labels_are_target, const RefuseLengths& refuse_lengths);

}  // namespace snugbatch::detail

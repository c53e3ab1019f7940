// Which columns go with which sequence.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "corpus/roles.hpp"

namespace snugbatch::detail {

// A column of ids, and the ragged columns that share its lengths.
struct SequenceSchema {
  const ColumnData* ids = nullptr;
  std::string prefix{};
  bool is_target = false;  // The labels of an encoder-decoder model.
  std::vector<const ColumnData*> aligned{};

  // Those of `aligned` that are its stored `attention_mask` and its labels.
  const ColumnData* mask = nullptr;
  std::vector<const ColumnData*> labels{};

  [[nodiscard]] bool holds_frames() const { return !is_target && has_frames(*ids); }
  [[nodiscard]] bool feeds_decoder() const { return prefix == kDecoderPrefix; }
};

// The columns input_ids, token_type_ids, chosen_input_ids, chosen_labels and score give
//
//     {ids input_ids,        prefix "",        aligned {token_type_ids}}
//     {ids chosen_input_ids, prefix "chosen_", aligned {chosen_labels}, labels {chosen_labels}}
//
// and `score`, which is not ragged, belongs to the example as a whole.
struct Schema {
  const CorpusData* corpus = nullptr;
  std::vector<SequenceSchema> sequences{};  // `input_ids` comes first, and a target last.
  bool makes_target = false;  // The objective makes the target from the first sequence, whose ids it has.

  [[nodiscard]] u32 size() const { return static_cast<u32>(sequences.size()); }

  [[nodiscard]] u32 stored_size() const { return size() - (makes_target ? 1 : 0); }

  // Throws std::invalid_argument if `option` names what is not a sequence.
  [[nodiscard]] u32 sequence_called(const std::string& name, std::string_view option) const;

  // The sequence with the longest prefix that the name starts with.
  [[nodiscard]] std::optional<u32> sequence_named_in(std::string_view name) const;

  // The sequence that a per-example column of positions points into.
  [[nodiscard]] u32 sequence_indexed_by(const ColumnData& column) const;

  // A stored `decoder_input_ids` with the target's lengths, or null.
  [[nodiscard]] const SequenceSchema* stored_decoder_ids() const;

  // The column that an option names, for one sequence: "mask" is chosen_mask for chosen_input_ids. With
  // `may_share`, a column without the prefix serves too. Throws std::invalid_argument if there is none.
  [[nodiscard]] const ColumnData& column_for(u32 sequence, const std::string& name, std::string_view option,
                                             bool may_share = false) const;
};

// The labels that Seq2Seq makes a sequence of. Throws std::invalid_argument if there are none, or several.
const ColumnData& target_of(const CorpusData& corpus);

// Throws for a column and the ids whose lengths it should have. Finding the first difference takes a backend.
using RefuseLengths = std::function<void(const ColumnData&, const ColumnData&)>;

// Throws std::invalid_argument if there is no sequence, or a ragged column goes with none.
Schema make_schema(const CorpusData& corpus, bool labels_are_target, const RefuseLengths& refuse_lengths);

}  // namespace snugbatch::detail

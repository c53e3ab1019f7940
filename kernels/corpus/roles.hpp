// The role of each column, whether declared or usual for its name. With schema.hpp, this is the only part of
// the core that reads a meaning into a column's name.
#pragma once

#include <optional>
#include <string>

#include "common/portable.hpp"
#include "snugbatch/detail/corpus_data.hpp"

namespace snugbatch::detail {

inline constexpr std::string_view kIds = "input_ids";
inline constexpr std::string_view kDecoderPrefix = "decoder_";

// What the names of a sequence's other columns start with: "chosen_" for chosen_input_ids. A sequence named
// `source` has "source_", or no prefix if it is the only one.
std::string prefix_of(const CorpusData& corpus, const ColumnData& sequence);

// The stored `attention_mask` of a sequence, or of labels that are a target. Null if there is none.
const ColumnData* mask_of(const CorpusData& corpus, const ColumnData& column);

// A name under which `mask_of` finds the column's mask, whatever other columns there are.
std::string mask_name_of(const ColumnData& column);

// Whether a stored mask has anything but ones.
bool marks_padding(const ColumnData* mask);

// The mask whose zeros say where the padding of a sequence or a target is, or null.
const ColumnData* padding_mask_of(const CorpusData& corpus, const ColumnData& column);

Role role_of(const CorpusData& corpus, const ColumnData& column);

// `per_token` and `per_example` settle only the shape of a column that is named as labels.
bool is_labels(const CorpusData& corpus, const ColumnData& column);

// Columns such as `ner_labels` are padded as labels are, but counted only once they are declared.
inline bool names_labels(std::string_view name) { return name == "labels" || name.ends_with("_labels"); }

// Whether a ragged column holds anything but token ids: floats, signed samples, or vectors.
inline bool has_frames(const ColumnData& column) {
  return !is_integer(column.dtype()) || column.least < 0 || !column.trailing_shape.empty();
}

inline bool names_audio(std::string_view name) { return name == "input_features" || name == "input_values"; }

// Makes such a column a sequence, unless it is per token or per example, as it may have been in release 0.1.
// With `also_padded`, it may be an array with an `attention_mask`, which `shape_by_roles` must then make
// ragged.
void declare_audio(CorpusData& corpus, bool also_padded);

// Models take `labels`, but data sets often say `label`.
inline bool is_renamed(const ColumnData& column) { return column.name == "label"; }
inline std::string name_in_batch(const ColumnData& column) {
  return is_renamed(column) ? "labels" : column.name;
}

// The role that an undeclared column probably has, though it is not given it unasked.
std::optional<Role> suggested_role(const ColumnData& column);

// Throws std::invalid_argument for a column whose type or values do not suit its role.
void check_roles(const CorpusData& corpus);

}  // namespace snugbatch::detail

// Turns a matrix into a ragged column, or the reverse, where a role asks for it. The values stay as they are.
#pragma once

#include <algorithm>

#include "corpus/ingest.hpp"

namespace snugbatch::detail {

struct WriteEvenOffset {
  i64 length;
  i64* offsets;
  SNUG_HD void operator()(i64 i) const { offsets[i] = i * length; }
};

struct FindUnevenLength {
  const i64* offsets;
  SNUG_HD i64 operator()(i64 i) const { return offsets[i + 1] - offsets[i] != offsets[1] ? i : kNotFound; }
};

inline bool is_matrix(const ColumnData& column) {
  return !column.ragged && column.trailing_shape.size() == 1;
}

template <class Exec>
void make_ragged(Exec& exec, const CorpusData& corpus, ColumnData& column) {
  const i64 length = column.trailing_shape.front();
  require_within(text("the width of '", column.name, "'"), length, 0, kMaxStoredLength);
  const Array<i64> offsets = allocate<i64>(exec, corpus.size + 1, "the corpus's offsets");
  exec.for_each(corpus.size + 1, WriteEvenOffset{length, offsets.data()});
  set_offsets(exec, corpus, column, with_checksum(exec, offsets.buffer, corpus.size));
  column.trailing_shape.erase(column.trailing_shape.begin());
  require_within(text("the number of values in a frame of '", column.name, "'"), column.entry_size(), 1,
                 kMaxFrameValues);
}

// Returns the first example whose length differs from the first's, and then changes nothing.
template <class Exec>
std::optional<i64> make_matrix(Exec& exec, const CorpusData& corpus, ColumnData& column) {
  if (const auto uneven = find_least(exec, corpus.size, FindUnevenLength{offsets_of(column)})) return uneven;
  column.trailing_shape.insert(column.trailing_shape.begin(),
                               column.entries() / std::max<i64>(corpus.size, 1));
  column.offsets = {};
  column.offsets_checksum = {};
  column.ragged = false;
  return std::nullopt;
}

// Of the sequences, and their masks, that come as matrices.
inline std::vector<i64> padded_widths(const CorpusData& corpus) {
  std::vector<i64> widths;
  for (const ColumnData& column : corpus.columns) {
    if (!is_sequence(column)) continue;
    const ColumnData* mask = mask_of(corpus, column);
    if (mask != nullptr && is_matrix(*mask) && column.ragged && mask->count == column.entries())
      widths.push_back(mask->trailing_shape.front());
    if (column.ragged || column.trailing_shape.empty()) continue;
    if (!column.declared && mask == nullptr) {
      refuse("column '", column.name,
             "' must be ragged, but is a matrix with no attention_mask to say where ",
             "its padding is; add the mask, or declare its role to be sequence if it has no padding");
    }
    widths.push_back(column.trailing_shape.front());
  }
  return widths;
}

// A sequence or its mask that comes as a matrix takes along the other matrices of its width.
template <class Exec>
void shape_by_roles(Exec& exec, CorpusData& corpus) {
  declare_audio(corpus, /*also_padded=*/true);
  const std::vector<i64> widths = padded_widths(corpus);
  for (ColumnData& column : corpus.columns) {
    const std::optional<Role> role = column.declared;
    if (role == Role::per_example && column.ragged) {
      if (const auto uneven = make_matrix(exec, corpus, column)) {
        refuse("'", column.name, "' has the role per_example, but example ", *uneven, " has ",
               download_length(exec, offsets_of(column), *uneven), " values in it and example 0 has ",
               download_length(exec, offsets_of(column), 0));
      }
    }
    const bool has_vectors = !column.ragged && column.trailing_shape.size() > 1;
    if (has_vectors && (role == Role::sequence || role == Role::per_token)) make_ragged(exec, corpus, column);
    if (!is_matrix(column) || role == Role::per_example || role == Role::prompt_length) continue;
    const bool as_wide = std::ranges::count(widths, column.trailing_shape.front()) > 0 && !is_renamed(column);
    if (as_wide || role == Role::per_token || role == Role::loss_mask) make_ragged(exec, corpus, column);
  }
}

// Only the objective tells targets from vectors of labels, since both may be lists of one length.
template <class Exec>
void shape_labels(Exec& exec, CorpusData& corpus, bool labels_are_target) {
  if (labels_are_target) {
    const ColumnData* target = &target_of(corpus);
    const ColumnData* mask = mask_of(corpus, *target);
    for (ColumnData& column : corpus.columns) {
      if ((&column == target || &column == mask) && is_matrix(column) && column.declared != Role::per_example)
        make_ragged(exec, corpus, column);
    }
    return;
  }
  for (ColumnData& column : corpus.columns) {
    const auto has_its_lengths = [&](const ColumnData& each) {
      return is_sequence(each) && each.offsets.data == column.offsets.data;
    };
    const bool multi_hot = column.ragged && column.count > 0 && column.least >= 0 && column.greatest <= 1;
    if (multi_hot && role_of(corpus, column) == Role::labels &&
        std::ranges::none_of(corpus.columns, has_its_lengths))
      make_matrix(exec, corpus, column);
  }
}

template <class Exec>
CorpusData declare_roles(Exec& exec, CorpusData corpus, const Roles& roles) {
  for (const auto& [name, role] : roles) {
    const ColumnData& column = corpus.at(name, "with_roles");
    ColumnData& own = corpus.columns[static_cast<std::size_t>(&column - corpus.columns.data())];
    own.declared = role;
    own.role_is_inferred = false;
  }
  shape_by_roles(exec, corpus);
  check_roles(corpus);
  exec.wait();  // From here on, any stream may read it.
  return corpus;
}

}  // namespace snugbatch::detail

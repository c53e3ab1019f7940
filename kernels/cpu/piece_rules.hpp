// Derives all real cells of a piece at once, for the objectives whose rule makes each cell start afresh.
#pragma once

#include <algorithm>
#include <cstring>
#include <vector>

#include "common/images.hpp"
#include "cpu/copy_past_cache.hpp"
#include "objectives/registry.hpp"

namespace snugbatch::detail {

// Copies the entries at the positions [begin, end), which the tokens must hold.
template <class To>
void copy_entries(const Tokens& tokens, ColumnId column, i64 entry_size, i32 begin, i32 end, To* out,
                  bool past_cache = false) {
  const Values values = tokens.sources->column(column, tokens.shard);
  with_element_type(values.dtype, [&]<class From>(From /*zero*/) {
    for (u32 run = 0; run < Span::kRuns; ++run) {
      const i32 first = std::max(tokens.span.run_start(run), begin);
      const i64 count = (std::min(tokens.span.run_start(run + 1), end) - first) * entry_size;
      if (count <= 0) continue;
      const From* from = values.as<From>() + (tokens.span.source(first) * entry_size);
      To* to = out + ((first - begin) * entry_size);
      if constexpr (std::is_same_v<From, To>) {
        const std::size_t bytes = static_cast<std::size_t>(count) * sizeof(To);
        if (past_cache) {
          copy_past_cache(reinterpret_cast<char*>(to), reinterpret_cast<const char*>(from), bytes);
        } else {
          std::memcpy(to, from, bytes);
        }
      } else if constexpr (std::is_same_v<To, i64>) {  // Only integers change their type.
        std::copy_n(from, count, to);
      }
    }
  });
}

// `draw` makes a piece's random choices, and `write` then writes the real cells of any of its derived
// outputs.
template <class Objective>
class PieceRule {};

template <>
class PieceRule<Masked> {
 public:
  // Returns the number of labels.
  u32 draw(const Masked& masked, const Tokens& tokens, u64 key) {
    const Sources& sources = *tokens.sources;
    const auto length = static_cast<u32>(tokens.span.length);
    starts_.resize(length + 1);
    ids_.resize(length);
    is_start_.assign(length, 1);
    if (sources.indexed_column != kNoColumn)
      copy_entries(tokens, sources.indexed_column, 1, 0, tokens.span.length, ids_.data());
    if (masked.whole_words)
      copy_entries(tokens, sources.word_starts, 1, 0, tokens.span.length, is_start_.data());
    const IdSet special = sources.special;
    const auto end = static_cast<u32>(tokens.end_of_new());
    u32 words = 0;
    for (auto i = static_cast<u32>(tokens.repeated_first); i < end; ++i) {
      starts_[words] = i;
      words += (special.contains(ids_[i]) ? 0 : 1) & (is_start_[i] != 0 ? 1 : 0);
    }
    starts_[words] = end;
    chosen_.clear();
    if (words == 0) return 0;
    for_each_image(Permutation(words, key), 0, masked.chosen_words(key, words), [&](u32 word) {
      for (u32 i = starts_[word]; i < starts_[word + 1]; ++i) {
        if (!special.contains(ids_[i])) chosen_.emplace_back(word, i);
      }
    });
    return static_cast<u32>(chosen_.size());
  }

  void write(const Masked& masked, const Output& output, const Cell& cell, i64* out) const {
    if (output.variant == Masked::labels) {
      std::fill_n(out, cell.length, output.fill);
    } else {
      copy_entries(cell.tokens, output.column, 1, 0, cell.length, out);
    }
    for (const auto& [word, position] : chosen_)
      out[position] =
          masked.chosen_value(output, cell.key, word, position, cell.tokens.at(output.column, position));
  }

 private:
  std::vector<i64> ids_;
  std::vector<i64> is_start_;
  std::vector<u32> starts_;                  // Of each word, and then the end.
  std::vector<std::pair<u32, i32>> chosen_;  // Each chosen token's word and position.
};

template <>
class PieceRule<Corrupted> {
 public:
  void draw(const Corrupted& corrupted, const Tokens& tokens, u64 key) {
    runs_.clear();
    corrupted.for_each_run(tokens, key, 0, [&](const Corrupted::Run& run) {
      runs_.push_back(run);
      return true;
    });
  }

  void write(const Corrupted& corrupted, const Output& output, const Cell& cell, i64* out) const {
    if (runs_.empty()) copy_entries(cell.tokens, output.column, 1, 0, cell.length - 1, out);
    for (const Corrupted::Run& run : runs_) {
      const auto first = static_cast<i32>(run.source);
      copy_entries(cell.tokens, output.column, 1, first, first + static_cast<i32>(run.tokens),
                   out + run.cell);
      out[run.sentinel_cell] = run.sentinel;
    }
    out[cell.length - 1] = corrupted.eos;
  }

 private:
  std::vector<Corrupted::Run> runs_;
};

}  // namespace snugbatch::detail

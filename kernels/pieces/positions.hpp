// Counts the stored positions whose tokens a piece lacks.
#pragma once

#include "common/executor.hpp"
#include "pieces/sources.hpp"

namespace snugbatch::detail {

struct CountCutPositions {
  Sources sources;
  PieceTable pieces;
  u32 sequence;
  ColumnId column;
  bool ragged;
  i32 entry_size;

  SNUG_HD i64 operator()(i64 i) const {
    const Tokens tokens = Tokens::of(sources, sequence, pieces[static_cast<u32>(i)]);
    const Span span = tokens.span_in(ragged, entry_size);
    const Values values = sources.column(column, tokens.shard);
    i64 count = 0;
    for (i32 k = 0; k < span.length; ++k) {
      const i64 element = span.source(k);
      count += values[element] >= 0 && tokens.position_in(column, element) < 0 ? 1 : 0;
    }
    return count;
  }
};

template <class Exec>
i64 count_cut_positions(Exec& exec, const Sources& sources, const std::vector<ColumnUse>& columns,
                        PieceTable pieces, u32 count) {
  u64 sum = 0;
  for (ColumnId id = 0; id < sources.column_count; ++id) {
    const auto& [column, sequence, meaning] = columns[id];
    if (meaning != Meaning::token_index) continue;
    const CountCutPositions cut{sources, pieces,         sequence,
                                id,      column->ragged, static_cast<i32>(column->entry_size())};
    sum += exec.summarise(count, cut).sum;
  }
  return static_cast<i64>(sum);
}

}  // namespace snugbatch::detail

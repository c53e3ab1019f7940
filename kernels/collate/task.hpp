// One collate launch, and the rule for what each entry of each output holds.
#pragma once

#include "collate/arrangement.hpp"
#include "objectives/objective.hpp"

namespace snugbatch::detail {

// With the objective, this is the kernel's whole argument, so a step copies nothing to the device.
struct CollateTask {
  Sources sources;
  Arrangement arrangement;
  Outputs outputs;

  // `index` counts cells from the matrix's first, and `segment` holds that cell.
  [[nodiscard]] SNUG_HD Cell cell(const Matrix& matrix, u32 segment, u32 index) const {
    const auto within = static_cast<i32>(index - arrangement.segment_start(matrix, segment));
    Cell result{.tokens = {&sources, matrix.sequence},
                .starts_segment = within == 0,
                .shares_row = arrangement.shares_rows};
    if (const u32 piece = arrangement.piece_in_segment(matrix, segment); piece != kNone) {
      result.tokens = Tokens::of(sources, matrix.sequence, arrangement.pieces[piece]);
      result.length = sources.sequences.length(matrix.sequence, result.tokens.span);
      result.key = piece_key(arrangement.key, arrangement.origin(result.tokens.piece));
    }
    result.position = within - padding_before(matrix, result.length);
    result.origin = origin_of(matrix, segment, result.length);
    return result;
  }

  // Context parallelism cuts each segment into two chunks for each rank, and deals them in zigzag, so that
  // causal attention costs every rank the same. This finds the cell that is a rank's `own`-th. With two
  // ranks:
  //
  //     cells   0 1 2 3 4 5 6 7
  //     rank    0 0 1 1 1 1 0 0
  [[nodiscard]] SNUG_HD u32 cell_of_rank(const Matrix& matrix, u32 segment, u32 own) const {
    const u32 ranks = outputs.context_size;
    if (ranks == 1) return own;
    const u32 start = arrangement.segment_start(matrix, segment);
    const u32 end = arrangement.segment_start(matrix, segment + 1);
    const u32 chunk = (end - start) / (2 * ranks);
    const u32 within = own - (start / ranks);
    return within < chunk ? start + (outputs.context_rank * chunk) + within
                          : end - ((outputs.context_rank + 2) * chunk) + within;
  }

  [[nodiscard]] SNUG_HD i32 padding_before(const Matrix& matrix, i32 length) const {
    return outputs.ranges[matrix.sequence].pad_left ? static_cast<i32>(matrix.width) - length : 0;
  }

  [[nodiscard]] SNUG_HD u32 origin_of(const Matrix& matrix, u32 segment, i32 length) const {
    return arrangement.shares_rows ? arrangement.segment_start(matrix, segment)
                                   : static_cast<u32>(padding_before(matrix, length));
  }

  // `value` is what the rules below give for the output of this index.
  [[nodiscard]] SNUG_HD i64 relabel(u32 index, i64 value) const {
    return value == kNoLabel && ((outputs.relabelled >> index) & 1) != 0 ? outputs.each[index].fill : value;
  }

  [[nodiscard]] SNUG_HD static i64 list_size(const Matrix& matrix, const Output& output) {
    return lists_segments(output.content) ? matrix.bounds : i64{matrix.example_rows} * output.entry_size;
  }

  [[nodiscard]] SNUG_HD static i64 list_offset(const Matrix& matrix, const Output& output) {
    return lists_segments(output.content) ? matrix.bounds_at : i64{matrix.examples_at} * output.entry_size;
  }

  [[nodiscard]] SNUG_HD i64 list_value(const Matrix& matrix, const Output& output, i64 index) const {
    if (output.content == Content::bounds) return arrangement.segment_start(matrix, static_cast<u32>(index));
    const i64 row = output.entry_size == 1 ? index : index / output.entry_size;
    const u32 found = lists_segments(output.content)
                          ? arrangement.piece_in_segment(matrix, static_cast<u32>(row))
                          : arrangement.piece_of_example(matrix, static_cast<u32>(row));
    if (found == kNone) return output.fill;
    const Piece piece = arrangement.pieces[found];
    if (output.content == Content::example_ids) return arrangement.origin(piece).example;
    if (output.content == Content::starts)
      return arrangement.origin_starts != nullptr ? arrangement.origin_starts[found]
                                                  : sources.sequences.each[0].start(piece);
    if (output.content >= Content::lengths)
      return greater<i64>(sources.sequences.length(matrix.sequence, piece), output.fill);
    const i64 element = ((piece.example - row) * output.entry_size) + index;
    if (output.content == Content::example_values)
      return sources.column(output.column, sources.shard_of(piece.example))[element];
    const Tokens tokens = Tokens::of(sources, matrix.sequence, piece);
    const u32 segment = arrangement.segment_of_example(matrix, static_cast<u32>(row));
    return tokens.moved_index(output.column, element, origin_of(matrix, segment, tokens.span.length));
  }

  // Writes entry `index` of each of the matrix's lists that has one.
  SNUG_HD void write_lists_at(const Matrix& matrix, i64 index) const {
    const OutputRange range = outputs.ranges[matrix.sequence];
    for (u32 k = range.first_list; k < range.end; ++k) {
      const Output& output = outputs.each[k];
      if (index >= list_size(matrix, output)) continue;
      const i64 value = output.content == Content::bounds_without_gaps
                            ? arrangement.start_without_gaps(matrix, static_cast<u32>(index))
                            : list_value(matrix, output, index);
      store_value(output.data, output.dtype, list_offset(matrix, output) + index, relabel(k, value));
    }
  }

  [[nodiscard]] i64 longest_list(const Matrix& matrix) const {
    const OutputRange range = outputs.ranges[matrix.sequence];
    i64 most = 0;
    for (u32 k = range.first_list; k < range.end; ++k)
      most = greater(most, list_size(matrix, outputs.each[k]));
    return most;
  }

  template <class Objective>
  [[nodiscard]] SNUG_HD i64 cell_value(const Objective& objective, const Output& output, u32 segment,
                                       const Cell& cell) const {
    const bool real = cell.position >= 0 && cell.position < cell.length;
    switch (output.content) {
      case Content::tokens:
        return real ? cell.tokens.at(output.column, cell.position) : output.fill;
      case Content::new_tokens:
        if (cell.tokens.is_new(cell.position)) return cell.tokens.at(output.column, cell.position);
        return real && output.fill >= 0 ? kNoLabel : output.fill;  // Such a fill is a class.
      case Content::token_indices:
        return real ? cell.tokens.moved_index(output.column, cell.tokens.span.source(cell.position),
                                              cell.origin)
                    : output.fill;
      case Content::mask: {
        // In an empty row, these are the first cell and the last.
        const bool at_edge = cell.position == 0 || cell.position == -1;
        return real || (outputs.attend_fillers && cell.length == 0 && at_edge) ? output.fill : 0;
      }
      case Content::positions:
        if (real) return outputs.position_offset + cell.position;
        return cell.shares_row ? outputs.position_offset + lesser(cell.position, arrangement.last_position)
                               : 0;
      case Content::segment_index:
        return segment;
      default:
        return objective.cell(output, cell);
    }
  }
};

}  // namespace snugbatch::detail

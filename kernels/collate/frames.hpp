// Copies the columns whose entries are vectors, and the sequences that are not token ids.
#pragma once

#include "collate/task.hpp"

namespace snugbatch::detail {

// Thread:  one value of one frame.
// Traffic: for each value, a search for its segment, and its piece's place and offsets.
// Why:     this is the rule. Each backend moves whole frames where it can.
struct WriteFrameValue {
  CollateTask task;
  u32 output_index;
  u32 sequence;
  u32 sequences;
  i64 most_values;  // Of any matrix.

  SNUG_HD void operator()(i64 i) const {
    const Matrix& matrix = task.arrangement.matrices[(i / most_values * sequences) + sequence];
    const Output& output = task.outputs.each[output_index];
    const i64 index = i % most_values;
    const i64 own = index / output.entry_size;
    if (own * task.outputs.context_size >= matrix.cells) return;
    const u32 segment =
        task.arrangement.segment_holding(matrix, static_cast<u32>(own) * task.outputs.context_size);
    const Cell cell = task.cell(matrix, segment, task.cell_of_rank(matrix, segment, static_cast<u32>(own)));
    i64 value = output.fill;
    if (cell.tokens.holds(cell.position)) {
      const i64 first = cell.tokens.span.source(cell.position) * output.entry_size;
      value = task.sources.column(output.column, cell.tokens.shard)[first + (index % output.entry_size)];
    }
    store_value(output.data, output.dtype, (i64{matrix.cells_at} * output.entry_size) + index, value);
  }
};

// The most cells that this rank has in a matrix of the sequence.
inline i64 most_cells(const CollateTask& task, u32 sequence) {
  i64 most = 0;
  for (const Matrix& matrix : task.arrangement.all_matrices())
    most = greater<i64>(most, matrix.sequence == sequence ? matrix.cells / task.outputs.context_size : 0);
  return most;
}

template <class Exec>
void write_frames_plainly(Exec& exec, const CollateTask& task, u32 sequence, u32 output) {
  const u32 sequences = task.sources.sequences.count;
  const i64 most = most_cells(task, sequence) * task.outputs.each[output].entry_size;
  exec.for_each(most * (task.arrangement.matrix_count / sequences),
                WriteFrameValue{task, output, sequence, sequences, most});
}

}  // namespace snugbatch::detail

// The plain collator. It runs any objective on either backend, and the tuned collators must equal it.
#pragma once

#include <algorithm>

#include "collate/task.hpp"

namespace snugbatch::detail {

// Thread:  one index of one matrix. It writes that entry of each output.
// Traffic: for each cell, a search for its segment, and its piece's place and offsets.
// Why:     there is nothing here but the rule.
template <class Objective>
struct WriteEntry {
  CollateTask task;
  Objective objective;
  i64 most_entries;  // Of any output of any matrix.

  SNUG_HD void operator()(i64 i) const {
    const Matrix& matrix = task.arrangement.matrices[i / most_entries];
    const i64 index = i % most_entries;
    const OutputRange range = task.outputs.ranges[matrix.sequence];
    if (const i64 place = index * task.outputs.context_size; place < matrix.cells) {
      const u32 segment = task.arrangement.segment_holding(matrix, static_cast<u32>(place));
      const Cell cell =
          task.cell(matrix, segment, task.cell_of_rank(matrix, segment, static_cast<u32>(index)));
      for (u32 k = range.first; k < range.first_list; ++k) {
        const Output& output = task.outputs.each[k];
        store_value(output.data, output.dtype, matrix.cells_at + index,
                    task.relabel(k, task.cell_value(objective, output, segment, cell)));
      }
    }
    task.write_lists_at(matrix, index);
  }
};

template <class Exec, class Objective>
void collate_plainly(Exec& exec, const CollateTask& task, const Objective& objective) {
  i64 most = 0;
  for (const Matrix& matrix : task.arrangement.all_matrices())
    most = std::max<i64>({most, matrix.cells / task.outputs.context_size, task.longest_list(matrix)});
  exec.for_each(most * task.arrangement.matrix_count, WriteEntry<Objective>{task, objective, most});
}

}  // namespace snugbatch::detail

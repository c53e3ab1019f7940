// What fits in a batch.
#pragma once

#include <algorithm>

#include "common/errors.hpp"
#include "common/executor.hpp"
#include "corpus/schema.hpp"
#include "snugbatch/options.hpp"

namespace snugbatch::detail {

struct Budget {
  u32 cells = 0;      // 0: no limit.
  u32 quadratic = 0;  // 0: cost is linear.
  u32 width_multiple = 1;
  u32 row_multiple = 1;
  bool summed = false;  // A batch costs the sum of its examples, and not its rows times the widest.

  // With `max_tokens_by_sequence`, `cells` is only the sum of these.
  bool by_sequence = false;
  u32 own_cells[kMaxSequences] = {};
  u32 own_multiples[kMaxSequences] = {};  // 0: `width_multiple`, which is otherwise the greatest.

  [[nodiscard]] SNUG_HD u32 multiple_of(u32 sequence) const {
    return own_multiples[sequence] > 0 ? own_multiples[sequence] : width_multiple;
  }

  [[nodiscard]] SNUG_HD u32 width(u32 length, u32 sequence = 0) const {
    return width_multiple == 1 ? greater(length, 1U) : round_up(greater(length, 1U), multiple_of(sequence));
  }

  // Costs of rows are scaled by `quadratic`, which keeps them whole.
  [[nodiscard]] SNUG_HD u64 row_cost(u32 width) const {
    return quadratic == 0 ? width : u64{width} * (u64{width} + quadratic);
  }
  [[nodiscard]] SNUG_HD u64 scaled_cells() const { return u64{cells} * greater(quadratic, 1U); }
  [[nodiscard]] SNUG_HD bool fits(u32 rows, u64 cost) const { return u128{rows} * cost <= scaled_cells(); }

  [[nodiscard]] SNUG_HD u64 scaled_cells_of(u32 sequence) const {
    return u64{own_cells[sequence]} * greater(quadratic, 1U);
  }

  // What one sequence of one example adds to a summed cost, in cells. With several sequences, even an empty
  // one adds 1, since its matrix is at least that wide.
  [[nodiscard]] SNUG_HD u32 summed_cost(u32 length, u32 sequences) const {
    const u64 cost = quadratic == 0 ? length : divide_up<u64>(row_cost(length), quadratic);
    return static_cast<u32>(lesser<u64>(greater<u64>(cost, sequences > 1 ? 1 : 0), kMaxCells + 1));
  }

  // The budget of flat batches, which leaves room for rounding their widths up.
  [[nodiscard]] Budget for_sums(u32 sequences) const {
    Budget sums = *this;
    sums.summed = true;
    for (u32 i = 0; i < sequences && cells > 0; ++i) {
      u32& own = by_sequence ? sums.own_cells[i] : sums.cells;
      const bool is_exact = (by_sequence || sequences == 1) && quadratic == 0;
      own -= lesser(is_exact ? own % multiple_of(i) : multiple_of(i) - 1, own);
    }
    return sums;
  }

  // The rows before part `part`, when a batch is split into near-equal parts that keep to the row multiple.
  [[nodiscard]] SNUG_HD u32 rows_before_part(u32 rows, u32 part, u32 parts) const {
    const u32 unit = rows % row_multiple == 0 && rows / row_multiple >= parts ? row_multiple : 1;
    return static_cast<u32>(u64{rows / unit} * part / parts) * unit;
  }

  [[nodiscard]] SNUG_HD u32 preferred_rows(u32 rows) const {
    return row_multiple > 1 && rows > row_multiple ? rows - (rows % row_multiple) : rows;
  }
};

inline Budget make_budget(const PlanOptions& options, const Schema& schema) {
  Budget budget{static_cast<u32>(options.max_tokens.value_or(0)),
                static_cast<u32>(options.quadratic_length.value_or(0)),
                static_cast<u32>(options.pad_to_multiple_of),
                static_cast<u32>(options.batch_size_multiple_of)};
  for (const auto& [name, cells] : options.max_tokens_by_sequence)
    budget.own_cells[schema.sequence_called(name, "max_tokens")] = static_cast<u32>(cells);
  budget.by_sequence = !options.max_tokens_by_sequence.empty() && schema.size() > 1;
  for (u32 i = 0; budget.by_sequence && i < schema.size(); ++i) {
    if (budget.own_cells[i] == 0)
      refuse("max_tokens has no budget for '", schema.sequences[i].ids->name,
             "'; give each sequence one, or one number for their sum");
  }
  if (options.pad_to_multiple_of_by_sequence.empty()) return budget;
  std::fill_n(budget.own_multiples, schema.size(), budget.width_multiple);
  for (const auto& [name, multiple] : options.pad_to_multiple_of_by_sequence)
    budget.own_multiples[schema.sequence_called(name, "pad_to_multiple_of")] = static_cast<u32>(multiple);
  budget.width_multiple = std::ranges::max(budget.own_multiples);
  return budget;
}

}  // namespace snugbatch::detail

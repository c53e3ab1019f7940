// Reads from a batch which pieces stand in which row.
#include <gtest/gtest.h>

#include <algorithm>
#include <limits>
#include <utility>

#include "support/oracle.hpp"
#include "support/require.hpp"

namespace snugbatch::test {
namespace {

constexpr const char* kTokenNumbers = "token_numbers";

/// The piece in `slot`, whose first token is in cell `start`.
Piece piece_at(const Recipe& recipe, const Sequence& sequence, const HostBatch& batch, Int slot, Int start) {
  const Int example = batch.example_ids.at(slot);
  require(example >= 0 && example < sequence.column->examples(), "slot ", slot, " holds example ", example);
  const PlanOptions& plan = recipe.plan;
  if (plan.truncation_side == Side::random) {
    const Int spare = sequence.column->length(example) - sequence.kept(plan, {example});
    const Int crop = batch.starts.at(slot);
    require(crop >= 0 && crop <= spare, "slot ", slot, " is cropped at ", crop);
    return {.example = example, .crop = crop};
  }
  if (plan.overlong != Overlong::split || sequence.column->length(example) == 0) return {example};
  if (repeats_tokens(plan) || sequence.corruption != nullptr)
    return {.example = example, .part = batch.starts.at(slot) / sequence.step(plan, example)};
  const Int number = batch[kTokenNumbers].values.at(start);
  require(number >= 1 && number <= sequence.column->length(example), "slot ", slot, " starts at ", number);
  return {.example = example, .part = (number - 1) / sequence.limit.value_or(1)};
}

Placement packed_placement(const Recipe& recipe, const Sequence& sequence, const HostBatch& batch) {
  const Int width = batch[sequence.name].shape.at(1);
  const Ints& bounds = batch[recipe.plan.context_size > 1 ? "cu_seq_lens_q_padded" : "cu_seq_lens_q"].values;
  const Int most = recipe.plan.max_examples_per_row.value_or(std::numeric_limits<Int>::max());
  Placement rows(batch[sequence.name].shape[0]);
  Int slot = 0;
  bool after_tail = true;
  for (Int segment = 0; segment + 1 < std::ssize(bounds) && slot < batch.num_examples; ++segment) {
    const Int start = bounds[segment];
    const bool empty = bounds[segment + 1] == start;
    const bool tail = !empty && batch[kTokenNumbers].values.at(start) == 0;
    if (!tail) {
      // An empty example between two rows could be in either. It goes in the first while that has room.
      Int row = start / width;
      if (empty && start % width == 0 && !after_tail && std::ssize(rows.at(row - 1)) < most) --row;
      require(row < std::ssize(rows), "no row has room for slot ", slot);
      rows[row].push_back(piece_at(recipe, sequence, batch, slot++, start));
    }
    after_tail = tail || (after_tail && empty);
  }
  require_equal("the number of example segments", slot, batch.num_examples);
  return rows;
}

}  // namespace

Recipe with_token_numbers(Recipe recipe) {
  if (!has_full_rows(recipe.plan) && recipe.plan.overlong != Overlong::split) return recipe;
  if (std::holds_alternative<SpanCorruption>(recipe.collate.objective))
    return recipe;  // It would refuse them.
  const TableColumn& ids = *sequences_of(recipe).front().column;
  TableColumn numbers = tokens(ids.lengths(), kTokenNumbers);
  numbers.data.dtype = c10::kInt;
  numbers.pad_before = ids.pad_before;
  numbers.pad_after = ids.pad_after;
  for (Int example = 0; example < numbers.examples(); ++example) {
    for (Int token = 0; token < numbers.length(example); ++token) {
      numbers.data.values[numbers.offsets[example] + token] = token + 1;
    }
  }
  recipe.table.push_back(std::move(numbers));
  return recipe;
}

Placement placement_of(const Recipe& recipe, const HostBatch& batch) {
  const Sequence sequence = sequences_of(recipe).front();
  const Ints& shape = batch[sequence.name].shape;
  require(shape.size() >= 2 && shape[0] >= 1 && shape[1] >= 1, "shape ", testing::PrintToString(shape));
  const bool is_mix = !recipe.plan.weights.empty();
  require(batch.num_examples >= 1 || recipe.plan.world_size > 1 || is_mix, "a batch holds no example");
  if (has_full_rows(recipe.plan)) return packed_placement(recipe, sequence, batch);

  const bool flat = recipe.plan.layout == Layout::flat;
  require(flat ? shape[0] == 1 : shape[0] >= batch.num_examples, shape[0], " rows for ", batch.num_examples);
  const Ints& lengths = batch.lengths.at(sequence.name);
  Placement rows(shape[0]);
  Int before = 0;
  for (Int slot = 0; slot < batch.num_examples; ++slot) {
    const Int indent = sequence.pad_left ? shape[1] - lengths.at(slot) : 0;
    const Int start = flat ? before : (slot * shape[1]) + indent;
    rows[flat ? 0 : slot].push_back(piece_at(recipe, sequence, batch, slot, start));
    before += with_gap(recipe.plan, lengths.at(slot));
  }
  return rows;
}

}  // namespace snugbatch::test

#include "support/context.hpp"

#include <algorithm>
#include <functional>
#include <numeric>

#include "support/host_batch.hpp"
#include "support/require.hpp"

namespace snugbatch::test {
namespace {

bool has_cells(const Recipe& recipe, const std::string& name) {
  const TableColumn* column = find_column(recipe.table, name);
  if (column != nullptr) return column->is_ragged();
  if (name == "labels") return recipe.collate.objective.index() != 0;  // Or it is the column `label`.
  return name.find("cu_seq_lens") == std::string::npos;
}

/// Where the segments of a tensor's sequence start and end, in the whole batch.
Ints bounds_of(const Recipe& recipe, const HostBatch& batch, const std::string& name, const Ints& shape) {
  if (recipe.plan.layout != Layout::padded) {
    const std::vector<Sequence> sequences = sequences_of(recipe);
    return batch[sequences[sequence_of(sequences, name)].prefix + "cu_seq_lens_q_padded"].values;
  }
  Ints bounds = counting(shape[0] + 1);
  for (Int& bound : bounds) bound *= shape[1];
  return bounds;
}

}  // namespace

HostBatch join_shares(const Recipe& recipe, const std::vector<HostBatch>& shares) {
  const Int ranks = std::ssize(shares);
  if (ranks == 1) return shares.front();
  std::vector<HostBatch> wholes = shares;
  for (auto& [name, whole] : wholes.front().tensors) {
    if (!has_cells(recipe, name)) continue;
    whole.shape.at(1) *= ranks;
    whole.values.clear();
    const Ints bounds = bounds_of(recipe, shares.front(), name, whole.shape);
    const Int frame = std::reduce(whole.shape.begin() + 2, whole.shape.end(), Int{1}, std::multiplies<>());
    Ints taken(ranks);
    for (std::size_t i = 1; i < bounds.size(); ++i) {
      require((bounds[i] - bounds[i - 1]) % (2 * ranks) == 0, "segment ", i - 1, " cannot be cut evenly");
      for (Int chunk = 0; chunk < 2 * ranks; ++chunk) {
        const Int rank = chunk < ranks ? chunk : (2 * ranks) - 1 - chunk;
        for (Int cell = 0; cell < frame * (bounds[i] - bounds[i - 1]) / (2 * ranks); ++cell)
          whole.values.push_back(shares[rank][name].values.at(taken[rank]++));
      }
    }
    for (Int rank = 0; rank < ranks; ++rank) {
      require_equal("a rank's cells", std::ssize(shares[rank][name].values), taken[rank]);
      wholes[rank].tensors[name] = whole;
    }
  }
  for (const HostBatch& other : wholes) {
    const testing::AssertionResult result = same(other, wholes.front());
    require(result, "context ranks differ: ", result.message());
  }
  return wholes.front();
}

}  // namespace snugbatch::test

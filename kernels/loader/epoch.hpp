// A planned epoch as the host sees it: which batch comes when, and what it holds.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "plan/blueprint.hpp"
#include "snugbatch/report.hpp"

namespace snugbatch::detail {

// Batches that a loader hands out in each epoch.
u32 epoch_size(const Blueprint& blueprint);

class Epoch {
 public:
  Epoch(const Blueprint& blueprint, EpochPlan plan);

  [[nodiscard]] const EpochPlan& plan() const { return plan_; }

  // Of the batch at this position in the epoch. Fills one block for each sequence.
  void describe(u32 position, std::span<Block> blocks) const { describe_batch(batch_at(position), blocks); }
  [[nodiscard]] BatchCounts counts(u32 position);

  [[nodiscard]] Report report() const;

 private:
  [[nodiscard]] u32 entry(u32 field, u32 batch) const { return plan_.table.field(field)[batch]; }
  [[nodiscard]] u32 span_of(u32 field, u32 batch) const {
    return entry(field, batch + 1) - entry(field, batch);
  }

  [[nodiscard]] u32 batch_at(u32 position) const;
  [[nodiscard]] u32 shuffled(u32 position) const;
  void list_batches();
  void move_largest_first();

  void describe_batch(u32 batch, std::span<Block> blocks) const;
  [[nodiscard]] i64 tokens(u32 batch) const;
  [[nodiscard]] i64 labels(u32 batch) const;

  const Blueprint* blueprint_;
  EpochPlan plan_;
  u32 size_;
  u32 unit_;  // Consecutive batches that are shuffled as one.
  Permutation permutation_;
  std::vector<u32> listed_;  // Empty where the shuffle alone decides, which spares a plan any work per batch.

  u32 counted_step_ = kNone;
  i64 labels_in_step_ = 0;
};

}  // namespace snugbatch::detail

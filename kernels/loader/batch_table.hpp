// Reads shapes and counts from a table that the device has measured.
#pragma once

#include <span>

#include "plan/blueprint.hpp"

namespace snugbatch::detail {

class BatchTable {
 public:
  BatchTable(const Blueprint& blueprint, Table table) : blueprint_(&blueprint), table_(std::move(table)) {}

  [[nodiscard]] u32 first_row(u32 batch) const { return entry(blueprint_->fields.first_row, batch); }
  [[nodiscard]] u32 rows(u32 batch) const { return span_of(blueprint_->fields.first_row, batch); }
  [[nodiscard]] u32 bucket(u32 batch) const;
  [[nodiscard]] i64 tokens(u32 batch) const;
  [[nodiscard]] i64 labels(u32 batch) const;
  [[nodiscard]] i64 examples(u32 batch) const;  // A split one counts with its first part.

  // What the budget charges for it.
  [[nodiscard]] u64 cost(u32 batch) const;

  // Fills one block for each sequence. A batch of no rows is a filler.
  void describe(u32 batch, std::span<Block> blocks) const;

 private:
  [[nodiscard]] u32 entry(u32 field, u32 batch, u32 beyond = 0) const {
    return table_.field(field)[(table_.paired ? 2 * batch : batch) + beyond];
  }
  [[nodiscard]] u32 span_of(u32 field, u32 batch) const {
    return entry(field, batch, 1) - entry(field, batch);
  }

  const Blueprint* blueprint_;
  Table table_;
};

// Completes a block that has its sequence, its places in the plan and its longest segment.
void set_shape(Block& block, const Blueprint& blueprint, const Bucket& bucket, u32 rows, u32 tokens);

}  // namespace snugbatch::detail

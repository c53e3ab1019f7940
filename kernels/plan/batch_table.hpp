// Reads each batch's shape, counts and cost from an epoch's table. The executor and the host share this.
#pragma once

#include "plan/blueprint.hpp"
#include "plan/check_options.hpp"

namespace snugbatch::detail {

class ShapeRule {
 public:
  explicit ShapeRule(const Blueprint& blueprint)
      : layout_(blueprint.options.layout),
        fixed_(blueprint.options.fixed_shapes),
        pads_to_bucket_(pads_to_bucket(blueprint.options)),
        budget_(blueprint.budget),
        max_tokens_(static_cast<u32>(blueprint.options.max_tokens.value_or(0))),
        most_examples_(blueprint.most_examples),
        most_bounds_(blueprint.most_bounds) {}

  [[nodiscard]] SNUG_HD bool padded() const { return layout_ == Layout::padded; }

  // Completes a block that has its sequence, its places in the plan and its longest segment.
  SNUG_HD void set_shape(Block& block, const Bucket& bucket, u32 rows, u32 tokens) const {
    const u32 full_rows = fixed_ ? bucket.rows : greater(rows, 1U);
    if (padded()) {
      block.width = pads_to_bucket_ ? bucket.widths[block.sequence] : budget_.width(block.longest_segment);
      block.longest_segment = block.width;
      block.example_rows = full_rows;
      block.cells = full_rows * block.width;
      return;
    }
    if (layout_ == Layout::packed) {
      block.width = bucket.widths[0];
      block.covered = rows * block.width;
      block.cells = full_rows * block.width;
    } else {
      block.covered = tokens;
      block.cells = block.width =
          fixed_ ? max_tokens_ - (max_tokens_ % budget_.width_multiple) : budget_.width(tokens);
    }
    const u32 tail = block.cells - block.covered;
    block.example_rows = fixed_ ? most_examples_ : greater(block.examples, 1U);
    block.bounds = fixed_ ? most_bounds_ : block.segments + (tail > 0 ? 2 : 1);
    block.longest_segment = fixed_ ? block.width : greater(block.longest_segment, tail);
  }

  // What the budget charges for a block.
  [[nodiscard]] SNUG_HD u64 cost(const Block& block) const {
    // The table does not have a flat batch's squares, so there every token is charged as its longest's are.
    const u64 reach = layout_ == Layout::flat ? block.longest_segment : block.width;
    return u64{block.cells} * (budget_.quadratic == 0 ? 1 : budget_.quadratic + reach);
  }

 private:
  Layout layout_;
  bool fixed_;
  bool pads_to_bucket_;
  Budget budget_;
  u32 max_tokens_;
  u32 most_examples_;
  u32 most_bounds_;
};

// A view, which the blueprint and the table must outlive.
class BatchTable {
 public:
  // Of a table on the host.
  BatchTable(const Blueprint& blueprint, const Table& table)
      : BatchTable(blueprint, table, blueprint.buckets.data()) {}

  // `buckets` lie where the table does.
  BatchTable(const Blueprint& blueprint, const Table& table, const Bucket* buckets)
      : entries_(table.entries.data()),
        stride_(table.stride),
        paired_(table.paired),
        fields_(blueprint.fields),
        sequences_(blueprint.sequences),
        buckets_(buckets),
        bucket_count_(static_cast<u32>(blueprint.buckets.size())),
        shapes_(blueprint) {}

  [[nodiscard]] SNUG_HD u32 first_row(u32 batch) const { return entry(fields_.first_row, batch); }
  [[nodiscard]] SNUG_HD u32 rows(u32 batch) const { return span_of(fields_.first_row, batch); }

  [[nodiscard]] SNUG_HD u32 bucket(u32 batch) const {
    return last_starting_by(buckets_, bucket_count_, first_row(batch));
  }

  [[nodiscard]] i64 tokens(u32 batch) const {
    i64 sum = 0;
    for (u32 i = 0; i < sequences_; ++i) sum += entry(fields_.tokens + i, batch);
    return sum;
  }

  [[nodiscard]] i64 labels(u32 batch) const { return count_or_slots(fields_.labels, batch); }

  // A split example counts with its first part.
  [[nodiscard]] i64 examples(u32 batch) const { return count_or_slots(fields_.examples, batch); }

  // Fills one block for each sequence. A batch of no rows is a filler.
  void describe(u32 batch, std::span<Block> blocks) const {
    for (u32 i = 0; i < sequences_; ++i) describe(batch, i, blocks[i]);
  }

  [[nodiscard]] SNUG_HD u64 cost(u32 batch) const {
    u64 sum = 0;
    for (u32 i = 0; i < sequences_; ++i) {
      Block block;
      describe(batch, i, block);
      sum += shapes_.cost(block);
    }
    return sum;
  }

  // These two need a table that was sorted by cost. Place 0 is the cheapest batch's.
  [[nodiscard]] u32 batch_by_cost(u32 place) const { return entry(fields_.by_cost, place); }
  [[nodiscard]] u64 sorted_cost(u32 place) const {
    const u64 high = fields_.high_costs == kNone ? 0 : entry(fields_.high_costs, place);
    return (high << 32) | entry(fields_.low_costs, place);
  }

 private:
  SNUG_HD void describe(u32 batch, u32 sequence, Block& block) const {
    block = {};
    block.sequence = sequence;
    block.first_slot = entry(fields_.first_slot, batch);
    block.examples = span_of(fields_.first_slot, batch);
    block.longest_segment = entry(fields_.longest + sequence, batch);
    if (!shapes_.padded()) {
      block.first_segment = entry(fields_.first_segment, batch);
      block.segments = span_of(fields_.first_segment, batch);
    }
    shapes_.set_shape(block, buckets_[bucket(batch)], rows(batch), entry(fields_.tokens + sequence, batch));
  }

  [[nodiscard]] SNUG_HD u32 entry(u32 field, u32 batch, u32 beyond = 0) const {
    return entries_[(field * stride_) + (paired_ ? 2 * batch : batch) + beyond];
  }
  [[nodiscard]] SNUG_HD u32 span_of(u32 field, u32 batch) const {
    return entry(field, batch, 1) - entry(field, batch);
  }
  [[nodiscard]] u32 count_or_slots(u32 field, u32 batch) const {
    return field == kNone ? span_of(fields_.first_slot, batch) : entry(field, batch);
  }

  const u32* entries_;
  i64 stride_;
  bool paired_;
  Fields fields_;
  u32 sequences_;
  const Bucket* buckets_;
  u32 bucket_count_;
  ShapeRule shapes_;
};

}  // namespace snugbatch::detail

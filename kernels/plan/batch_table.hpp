// Reads each batch's counts, shape and cost from an epoch's table, on the device or on the host.
#pragma once

#include "plan/setup.hpp"

namespace snugbatch::detail {

// A view, which the set-up and the table must outlive.
class BatchTable {
 public:
  // `buckets` lie on the same device as the table.
  BatchTable(const PlanSetup& setup, const Table& table, const Bucket* buckets)
      : entries_(table.entries.data()),
        stride_(table.stride),
        paired_(table.paired),
        fields_(setup.fields),
        sequences_(setup.sequences),
        budget_(setup.budget),
        break_even_(static_cast<u32>(setup.options.attention_break_even.value_or(0))),
        buckets_(buckets),
        bucket_count_(static_cast<u32>(setup.buckets.size())) {}

  [[nodiscard]] SNUG_HD u32 first_row(u32 batch) const { return entry(fields_.first_row, batch); }
  [[nodiscard]] SNUG_HD u32 rows(u32 batch) const { return difference(fields_.first_row, batch); }

  [[nodiscard]] SNUG_HD u32 bucket(u32 batch) const {
    return last_starting_by(buckets_, bucket_count_, first_row(batch));
  }

  [[nodiscard]] i64 tokens(u32 batch, u32 sequence) const {
    return entry(fields_.tokens + sequence, batch) -
           (fields_.gaps == kNone ? 0 : entry(fields_.gaps + sequence, batch));
  }
  [[nodiscard]] i64 tokens(u32 batch) const {
    i64 sum = 0;
    for (u32 i = 0; i < sequences_; ++i) sum += tokens(batch, i);
    return sum;
  }

  [[nodiscard]] i64 labels(u32 batch) const { return count_or_slots(fields_.labels, batch); }

  [[nodiscard]] i64 pieces(u32 batch) const { return count_or_slots(kNone, batch); }

  // A split example counts with its first part.
  [[nodiscard]] i64 examples(u32 batch) const { return count_or_slots(fields_.examples, batch); }

  // A batch of no rows is a filler.
  template <class Layout>
  [[nodiscard]] SNUG_HD Matrix matrix(const Layout& layout, u32 batch, u32 sequence) const {
    Matrix matrix{.sequence = sequence,
                  .first_slot = entry(fields_.first_slot, batch),
                  .examples = difference(fields_.first_slot, batch),
                  .first_segment = entry(fields_.first_segment, batch),
                  .segments = difference(fields_.first_segment, batch),
                  .longest_segment = entry(fields_.longest + sequence, batch),
                  .tokens = entry(fields_.tokens + sequence, batch)};
    layout.shape(matrix, budget_, buckets_[bucket(batch)], rows(batch));
    return matrix;
  }

  template <class Layout>
  [[nodiscard]] SNUG_HD u64 cost(const Layout& layout, u32 batch) const {
    const u64 quadratic = break_even_ > 0 ? break_even_ : budget_.quadratic;
    u64 sum = fields_.attention == kNone ? 0 : entry(fields_.attention, batch) * quadratic;
    for (u32 i = 0; i < sequences_; ++i) {
      const Matrix own = matrix(layout, batch, i);
      const u32 keys = fields_.attention == kNone ? Layout::keys_per_query(own) : 0;
      sum += u64{own.cells} * (quadratic == 0 ? 1 : quadratic + keys);
      if (fields_.attention == kNone) continue;
      const u32 tail = own.cells - own.covered;  // Its segments attend too, but the table lacks them.
      const u64 rest = tail % tail_step(own);
      sum += ((tail - rest) * tail_step(own)) + (rest * rest);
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
  [[nodiscard]] SNUG_HD u32 entry(u32 field, u32 batch, u32 beyond = 0) const {
    return entries_[(field * stride_) + (paired_ ? 2 * batch : batch) + beyond];
  }
  [[nodiscard]] SNUG_HD u32 difference(u32 field, u32 batch) const {
    return entry(field, batch, 1) - entry(field, batch);
  }
  [[nodiscard]] u32 count_or_slots(u32 field, u32 batch) const {
    return field == kNone ? difference(fields_.first_slot, batch) : entry(field, batch);
  }

  const u32* entries_;
  i64 stride_;
  bool paired_;
  Fields fields_;
  u32 sequences_;
  Budget budget_;
  u32 break_even_;
  const Bucket* buckets_;
  u32 bucket_count_;
};

}  // namespace snugbatch::detail

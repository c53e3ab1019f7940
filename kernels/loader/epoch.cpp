#include "loader/epoch.hpp"

#include <algorithm>
#include <array>
#include <set>
#include <utility>

#include "plan/check_options.hpp"

namespace snugbatch::detail {

u32 epoch_size(const Blueprint& blueprint) {
  const PlanOptions& options = blueprint.options;
  return blueprint.batches -
         (options.drop_last ? blueprint.batches % static_cast<u32>(options.accumulation) : 0);
}

Epoch::Epoch(const Blueprint& blueprint, EpochPlan plan)
    : blueprint_(&blueprint),
      plan_(std::move(plan)),
      size_(epoch_size(blueprint)),
      // A window is a random sample only as long as its batches stay together.
      unit_(blueprint.options.sort_window ? static_cast<u32>(blueprint.options.accumulation) : 1),
      permutation_(size_ / unit_, key_for(Use::steps, plan_.key)) {
  if (size_ == 0) return;
  if (size_ < blueprint.batches || blueprint.options.largest_first) list_batches();
  if (blueprint.options.largest_first) move_largest_first();
}

u32 Epoch::shuffled(u32 position) const {
  if (!blueprint_->options.shuffle || position >= size_ - (size_ % unit_)) return position;
  return (permutation_(position / unit_) * unit_) + (position % unit_);
}

u32 Epoch::batch_at(u32 position) const { return listed_.empty() ? shuffled(position) : listed_[position]; }

void Epoch::list_batches() {
  const Permutation dropping(blueprint_->batches, key_for(Use::drop_batches, plan_.key));
  std::vector<u32> kept;
  for (u32 batch = 0; batch < blueprint_->batches; ++batch) {
    if (size_ == blueprint_->batches || dropping(batch) < size_) kept.push_back(batch);
  }
  listed_.resize(size_);
  for (u32 position = 0; position < size_; ++position) listed_[position] = kept[shuffled(position)];
}

void Epoch::move_largest_first() {
  std::array<Block, kMaxSequences> blocks;
  u32 largest = 0;
  std::pair<u64, u64>
      most{};  // The cost against the budget; then the longest segment, which attention pays for.
  for (u32 position = 0; position < size_; ++position) {
    describe(position, blocks);
    std::pair<u64, u64> cost{};
    for (const Block& block : std::span(blocks).first(blueprint_->sequences)) {
      cost.first += blueprint_->flat() ? block.cells
                                       : block.cells / block.width * blueprint_->budget.row_cost(block.width);
      cost.second += block.longest_segment;
    }
    if (cost > most) {
      most = cost;
      largest = position;
    }
  }
  // Its unit moves as a whole, unless that is the short last one.
  const auto unit = listed_.begin() + (largest - (largest % unit_));
  if (listed_.end() - unit < unit_) {
    std::swap(listed_.front(), listed_[largest]);
    return;
  }
  std::iter_swap(unit, listed_.begin() + largest);
  std::rotate(listed_.begin(), unit, unit + unit_);
}

void Epoch::describe_batch(u32 batch, std::span<Block> blocks) const {
  const Blueprint& blueprint = *blueprint_;
  const PlanOptions& options = blueprint.options;
  const Fields& fields = blueprint.fields;
  const Bucket& bucket = blueprint.buckets[last_starting_by(
      blueprint.buckets.data(), static_cast<u32>(blueprint.buckets.size()), entry(fields.first_row, batch))];
  const u32 rows = span_of(fields.first_row, batch);
  const u32 full_rows = options.fixed_shapes ? bucket.rows : rows;

  for (u32 i = 0; i < blueprint.sequences; ++i) {
    Block& block = blocks[i];
    block = {.sequence = i,
             .first_slot = entry(fields.first_slot, batch),
             .examples = span_of(fields.first_slot, batch),
             .longest_segment = entry(fields.longest + i, batch)};
    if (options.layout == Layout::padded) {
      block.width =
          pads_to_bucket(options) ? bucket.widths[i] : blueprint.budget.width(block.longest_segment);
      block.longest_segment = block.width;
      block.example_rows = full_rows;
      block.cells = full_rows * block.width;
      continue;
    }
    block.first_segment = entry(fields.first_segment, batch);
    block.segments = span_of(fields.first_segment, batch);
    if (blueprint.packed()) {
      block.width = bucket.widths[i];
      block.covered = rows * block.width;
      block.cells = full_rows * block.width;
    } else {
      block.covered = entry(fields.tokens + i, batch);
      const auto most = static_cast<u32>(options.max_tokens.value_or(0));
      block.cells = block.width = options.fixed_shapes ? most - (most % blueprint.budget.width_multiple)
                                                       : blueprint.budget.width(block.covered);
    }
    const u32 tail = block.cells - block.covered;
    block.example_rows = options.fixed_shapes ? blueprint.fixed_examples : block.examples;
    block.bounds = options.fixed_shapes ? blueprint.fixed_bounds : block.segments + (tail > 0 ? 2 : 1);
    block.longest_segment = options.fixed_shapes ? block.width : std::max(block.longest_segment, tail);
  }
}

i64 Epoch::tokens(u32 batch) const {
  i64 sum = 0;
  for (u32 i = 0; i < blueprint_->sequences; ++i) sum += entry(blueprint_->fields.tokens + i, batch);
  return sum;
}

i64 Epoch::labels(u32 batch) const {
  if (blueprint_->labels == Labels::per_token) return entry(blueprint_->fields.labels, batch);
  return blueprint_->labels == Labels::per_example ? span_of(blueprint_->fields.first_slot, batch) : 0;
}

BatchCounts Epoch::counts(u32 position) {
  const auto accumulation = static_cast<u32>(blueprint_->options.accumulation);
  const u32 step = position / accumulation;
  const u32 end = std::min((step + 1) * accumulation, size_);
  if (step != counted_step_) {
    counted_step_ = step;
    labels_in_step_ = 0;
    for (u32 i = step * accumulation; i < end; ++i) labels_in_step_ += labels(batch_at(i));
  }
  const u32 batch = batch_at(position);
  return {tokens(batch), labels(batch), labels_in_step_, position + 1 == end};
}

Report Epoch::report() const {
  const Census& census = blueprint_->census;
  Report report{.batches = size_,
                .truncated_tokens = census.truncated_tokens,
                .unlabelled_examples = census.unlabelled_examples};
  std::set<std::array<u32, kMaxSequences + 1>> shapes;
  std::array<Block, kMaxSequences> blocks;
  for (u32 position = 0; position < size_; ++position) {
    const u32 batch = listed_.empty() ? position : listed_[position];
    describe_batch(batch, blocks);
    std::array<u32, kMaxSequences + 1> shape{blocks[0].cells / blocks[0].width};
    for (u32 i = 0; i < blueprint_->sequences; ++i) {
      report.cells += blocks[i].cells;
      shape[i + 1] = blocks[i].width;
    }
    shapes.insert(shape);
    report.tokens += tokens(batch);
    const u32 first_parts = blueprint_->fields.examples;
    report.examples += first_parts == kNone ? blocks[0].examples : entry(first_parts, batch);
  }
  report.shapes = std::ssize(shapes);
  if (report.cells > 0)
    report.efficiency = static_cast<double>(report.tokens) / static_cast<double>(report.cells);
  report.dropped_examples = census.examples - report.examples;
  report.dropped_tokens = census.tokens - census.truncated_tokens - report.tokens;
  return report;
}

}  // namespace snugbatch::detail

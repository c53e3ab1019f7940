#include "loader/epoch.hpp"

#include <algorithm>
#include <array>
#include <ranges>
#include <set>
#include <utility>

#include "backend.hpp"
#include "common/errors.hpp"
#include "plan/measure.hpp"
#include "plan/sort_by_cost.hpp"

namespace snugbatch::detail {
namespace {

// A resume deals the earlier stretches again, and those may have had other world sizes.
bool needs_costs(const PlanOptions& options, const std::vector<LoaderState::Stretch>& earlier) {
  i64 most_ranks = options.world_size;
  for (const LoaderState::Stretch& stretch : earlier) most_ranks = std::max(most_ranks, stretch.world_size);
  return deals_by_cost(options, most_ranks);
}

}  // namespace

u32 epoch_size(const Blueprint& blueprint) {
  const PlanOptions& options = blueprint.options;
  return count_rounds(blueprint.batches, static_cast<u32>(options.world_size),
                      static_cast<u32>(options.accumulation), options.drop_last);
}

void check_progress(const Blueprint& blueprint, std::span<const LoaderState::Stretch> progress) {
  i64 most_left = blueprint.batches;
  for (const auto& [world_size, accumulation, batches] : progress) {
    const i64 rounds = count_rounds(static_cast<u32>(most_left), static_cast<u32>(world_size),
                                    static_cast<u32>(accumulation), blueprint.options.drop_last);
    if (batches >= rounds) {
      refuse("the state's number of batches is ", batches, ", but its epoch had at most ", rounds,
             " left for each of ", world_size, " ranks, and would have ended");
    }
    // A round uses a batch for each rank, unless it splits some; then it uses at least one.
    most_left = blueprint.options.drop_last ? most_left - (batches * world_size)
                                            : std::min(most_left - batches, (rounds - batches) * world_size);
  }
}

Epoch::Epoch(const Blueprint& blueprint, i64 number, std::vector<LoaderState::Stretch> earlier,
             Runtime& runtime)
    : blueprint_(&blueprint),
      number_(number),
      earlier_(std::move(earlier)),
      plan_(backend_for(runtime).plan_epoch(blueprint, number, needs_costs(blueprint.options, earlier_),
                                            runtime)),
      table_(blueprint, plan_.table),
      schedule_(deal(runtime)) {}

Schedule Epoch::deal(Runtime& runtime) {
  std::optional<std::vector<u32>> left;
  const auto schedule = [&](i64 world_size, i64 accumulation, std::size_t stretch) {
    return Schedule(*blueprint_, table_, std::move(left), static_cast<u32>(world_size),
                    static_cast<u32>(accumulation), draw(key_for(Use::steps, plan_.key), stretch),
                    [&](const std::vector<u32>& rows) {
                      return backend_for(runtime).parts(*blueprint_, plan_, rows, runtime);
                    });
  };
  for (std::size_t i = 0; i < earlier_.size(); ++i) {
    const Schedule past = schedule(earlier_[i].world_size, earlier_[i].accumulation, i);
    require_within("the state's number of batches", earlier_[i].batches, 1, i64{past.size()} - 1);
    const std::vector<u32> used = past.used(static_cast<u32>(earlier_[i].batches));
    used_.insert(used_.end(), used.begin(), used.end());
    std::ranges::sort(used_);
    std::ranges::set_difference(std::views::iota(0U, blueprint_->batches), used_,
                                std::back_inserter(left.emplace()));
  }
  return schedule(blueprint_->options.world_size, blueprint_->options.accumulation, earlier_.size());
}

void Epoch::describe(u32 position, std::span<Block> blocks) const {
  const auto [table, batch] = turn(position);
  table.describe(batch, blocks);
}

i64 Epoch::tokens(u32 position) const {
  const auto [table, batch] = turn(position);
  return table.tokens(batch);
}

bool Epoch::add_to(RunBuilder& builder, u32 position, StepLabels& step) const {
  const auto accumulation = static_cast<u32>(blueprint_->options.accumulation);
  const auto world_size = static_cast<u32>(blueprint_->options.world_size);
  const auto [table, batch] = turn(position);
  const u32 first = position - (position % accumulation);
  const u32 end = std::min(first + accumulation, size());
  if (accumulation == 1 && world_size == 1) {
    step.labels = table.labels(batch);
  } else if (step.step != first) {
    step = {first, 0};
    for (u32 round = first; round < end; ++round) {
      for (u32 rank = 0; rank < world_size; ++rank) {
        const Turn other = schedule_.at(round, rank);
        step.labels += other.table.labels(other.batch);
      }
    }
  }
  std::array<Block, kMaxSequences> blocks;
  table.describe(batch, blocks);
  return builder.add(
      std::span(blocks).first(blueprint_->sequences),
      {table.bucket(batch), table.tokens(batch), table.labels(batch), step.labels, position + 1 == end});
}

void Epoch::aim(CollateTask& task) const {
  task.pieces = blueprint_->pieces.table();
  task.order = plan_.order.data();
  task.segment_pieces = plan_.segment_pieces.data();
  task.segment_starts = plan_.segment_starts.data();
  task.segment_stride = i64{blueprint_->rows} + 1;
  task.masking = masking_for_epoch(*blueprint_, plan_.key);
}

Report Epoch::report() const {
  const Census& census = blueprint_->census;
  Report report{.truncated_tokens = census.truncated_tokens,
                .unlabelled_examples = census.unlabelled_examples};
  std::set<std::array<u32, kMaxSequences + 1>> shapes;
  const auto count = [&](const Turn& turn) {
    std::array<Block, kMaxSequences> blocks;
    turn.table.describe(turn.batch, blocks);
    std::array<u32, kMaxSequences + 1> shape{blocks[0].cells / blocks[0].width};
    for (u32 i = 0; i < blueprint_->sequences; ++i) {
      report.cells += blocks[i].cells;
      shape[i + 1] = blocks[i].width;
    }
    shapes.insert(shape);
    ++report.batches;
    report.tokens += turn.table.tokens(turn.batch);
    report.examples += turn.table.examples(turn.batch);
  };
  for (const u32 batch : used_) count({table_, batch});
  for (u32 position = 0; position < size(); ++position) {
    for (u32 rank = 0; rank < blueprint_->options.world_size; ++rank) count(schedule_.at(position, rank));
  }
  report.shapes = std::ssize(shapes);
  if (report.cells > 0)
    report.efficiency = static_cast<double>(report.tokens) / static_cast<double>(report.cells);
  report.dropped_examples = census.examples - report.examples;
  report.dropped_tokens = census.tokens - census.truncated_tokens - report.tokens;
  return report;
}

}  // namespace snugbatch::detail

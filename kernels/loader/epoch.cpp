#include "loader/epoch.hpp"

#include <algorithm>
#include <array>
#include <ranges>
#include <set>
#include <utility>

namespace snugbatch::detail {
namespace {

// A resume deals the earlier stretches again, and those may have had other world sizes.
bool needs_costs(const PlanOptions& options, const std::vector<LoaderState::Stretch>& earlier) {
  i64 most_ranks = options.world_size;
  for (const LoaderState::Stretch& stretch : earlier) most_ranks = std::max(most_ranks, stretch.world_size);
  return deals_by_cost(options, most_ranks);
}

}  // namespace

u32 epoch_size(const PlanSetup& setup) {
  const PlanOptions& options = setup.options;
  return count_rounds(setup.batches, static_cast<u32>(options.world_size),
                      static_cast<u32>(options.accumulation), options.drop_last);
}

void check_progress(const PlanSetup& setup, std::span<const LoaderState::Stretch> progress) {
  i64 most_left = setup.batches;
  for (const auto& [world_size, accumulation, batches] : progress) {
    const i64 rounds = count_rounds(static_cast<u32>(most_left), static_cast<u32>(world_size),
                                    static_cast<u32>(accumulation), setup.options.drop_last);
    if (batches >= rounds) {
      refuse("the state's number of batches is ", batches, ", but its epoch had at most ", rounds,
             " left for each of ", world_size, " ranks, and would have ended");
    }
    // A round uses a batch for each rank, unless it splits some; then it uses at least one.
    most_left = setup.options.drop_last ? most_left - (batches * world_size)
                                        : std::min(most_left - batches, (rounds - batches) * world_size);
  }
}

Epoch::Epoch(const Planner& planner, i64 number, std::vector<LoaderState::Stretch> earlier, Runtime& runtime,
             std::vector<Buffer> spare)
    : planner_(&planner),
      number_(number),
      earlier_(std::move(earlier)),
      plan_(backend_for(runtime).draw_plan(runtime, planner, number,
                                           needs_costs(planner.setup.options, earlier_), std::move(spare))),
      table_(planner.setup, planner.layout, plan_.table),
      schedule_(deal(runtime)) {}

Schedule Epoch::deal(Runtime& runtime) {
  std::optional<std::vector<u32>> left;
  const auto schedule = [&](i64 world_size, i64 accumulation, std::size_t stretch) {
    return Schedule(*planner_, table_, std::move(left), static_cast<u32>(world_size),
                    static_cast<u32>(accumulation), draw(key_for(Use::steps, plan_.key), stretch),
                    [&](const std::vector<u32>& rows) {
                      return backend_for(runtime).measure_parts(runtime, *planner_, plan_, rows);
                    });
  };
  for (std::size_t i = 0; i < earlier_.size(); ++i) {
    const Schedule past = schedule(earlier_[i].world_size, earlier_[i].accumulation, i);
    require_within("the state's number of batches", earlier_[i].batches, 1, i64{past.size()} - 1);
    const std::vector<u32> used = past.used(static_cast<u32>(earlier_[i].batches));
    used_.insert(used_.end(), used.begin(), used.end());
    std::ranges::sort(used_);
    std::ranges::set_difference(std::views::iota(0U, planner_->setup.batches), used_,
                                std::back_inserter(left.emplace()));
  }
  return schedule(planner_->setup.options.world_size, planner_->setup.options.accumulation, earlier_.size());
}

Matrix Epoch::matrix(u32 position, u32 sequence) const {
  const auto [table, batch] = own_batch(position);
  return table.matrix_of(batch, sequence);
}

i64 Epoch::tokens(u32 position) const {
  const auto [table, batch] = own_batch(position);
  return table.tokens(batch);
}

bool Epoch::add_to(RunBuilder& builder, u32 position, StepTotals& step) const {
  const auto accumulation = static_cast<u32>(planner_->setup.options.accumulation);
  const auto world_size = static_cast<u32>(planner_->setup.options.world_size);
  const auto [table, batch] = own_batch(position);
  const u32 first = position - (position % accumulation);
  const u32 end = std::min(first + accumulation, size());
  if (accumulation == 1 && world_size == 1) {
    step = {first, table.labels(batch), table.pieces(batch)};
  } else if (step.step != first) {
    step = {.step = first};
    for (u32 round = first; round < end; ++round) {
      for (u32 rank = 0; rank < world_size; ++rank) {
        const BatchRef other = schedule_.at(round, rank);
        step.labels += other.table.labels(other.batch);
        step.pieces += other.table.pieces(other.batch);
      }
    }
  }
  std::array<Matrix, kMaxSequences> matrices;
  for (u32 i = 0; i < planner_->setup.sequences; ++i) matrices[i] = table.matrix_of(batch, i);
  return builder.add(std::span(matrices).first(planner_->setup.sequences),
                     {table.bucket(batch), table.tokens(batch), table.labels(batch), step.labels,
                      position + 1 == end, step.pieces});
}

Report Epoch::report() const {
  const Totals& totals = planner_->setup.totals;
  Report report{.truncated_tokens = totals.truncated_tokens,
                .unlabelled_examples = totals.unlabelled_examples,
                .removed_padding = totals.removed_padding,
                .cut_positions = totals.cut_positions};
  std::set<std::array<u32, kMaxSequences + 1>> shapes;
  const auto count = [&](const BatchRef& each) {
    std::array<u32, kMaxSequences + 1> shape{};
    for (u32 i = 0; i < planner_->setup.sequences; ++i) {
      const Matrix matrix = each.table.matrix_of(each.batch, i);
      report.cells += matrix.cells;
      shape[0] = matrix.cells / matrix.width;
      shape[i + 1] = matrix.width;
    }
    shapes.insert(shape);
    ++report.batches;
    report.tokens += each.table.tokens(each.batch);
    report.examples += each.table.examples(each.batch);
  };
  for (const u32 batch : used_) count({table_, batch});
  for (u32 position = 0; position < size(); ++position) {
    for (u32 rank = 0; rank < planner_->setup.options.world_size; ++rank) count(schedule_.at(position, rank));
  }
  report.shapes = std::ssize(shapes);
  if (report.cells > 0)
    report.efficiency = static_cast<double>(report.tokens) / static_cast<double>(report.cells);
  report.dropped_examples = totals.examples - report.examples;
  report.dropped_tokens = totals.tokens - totals.truncated_tokens - report.tokens;
  return report;
}

}  // namespace snugbatch::detail

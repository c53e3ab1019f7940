#include "loader/epoch.hpp"

#include <algorithm>
#include <array>
#include <ranges>
#include <set>
#include <utility>

#include "mix/host_lengths.hpp"

namespace snugbatch::detail {

u32 batches_for_each_rank(u32 batches, const PlanOptions& options) {
  return count_rounds(batches, static_cast<u32>(options.world_size), static_cast<u32>(options.accumulation),
                      options.drop_last);
}

void check_progress(u32 all_batches, bool drop_last, std::span<const LoaderState::Stretch> progress) {
  i64 most_left = all_batches;
  for (const auto& [world_size, accumulation, batches] : progress) {
    const i64 rounds = count_rounds(static_cast<u32>(most_left), static_cast<u32>(world_size),
                                    static_cast<u32>(accumulation), drop_last);
    if (batches >= rounds) {
      refuse("the state's number of batches is ", batches, ", but its epoch had at most ", rounds,
             " left for each of ", world_size, " ranks, and would have ended");
    }
    // A round uses a batch for each rank, unless it splits some; then it uses at least one.
    most_left = drop_last ? most_left - (batches * world_size)
                          : std::min(most_left - batches, (rounds - batches) * world_size);
  }
}

Epoch::Epoch(PlannedEpoch planned, std::span<const LoaderState::Stretch> earlier, Runtime& runtime)
    : planned_(std::move(planned)),
      planner_(planned_.planner.get()),
      table_(planner_->setup, planner_->layout, plan().table),
      schedule_(deal(earlier, runtime)) {
  if (!planner_->host_lengths || planner_->setup.batches == 0) return;
  const Matrix last = table_.matrix_of(planner_->setup.batches - 1, 0);
  host_order_ = fetch_array(runtime, plan().arrangement.order, last.first_slot + last.examples);
  host_lengths_ = fetch_array(runtime, plan().pieces.lengths.data(), plan().pieces.lengths.size());
}

Schedule Epoch::deal(std::span<const LoaderState::Stretch> earlier, Runtime& runtime) {
  check_progress(planner_->setup.batches, planner_->setup.options.drop_last, earlier);
  std::optional<std::vector<u32>> left;
  const auto schedule = [&](i64 world_size, i64 accumulation, std::size_t stretch) {
    return Schedule(*planner_, table_, plan().laps.batch_ends, std::move(left), static_cast<u32>(world_size),
                    static_cast<u32>(accumulation), draw(key_for(Use::steps, plan().key), stretch),
                    [&](const std::vector<u32>& rows) {
                      return backend_for(runtime).measure_parts(runtime, *planner_, plan(), rows);
                    });
  };
  for (std::size_t i = 0; i < earlier.size(); ++i) {
    const Schedule past = schedule(earlier[i].world_size, earlier[i].accumulation, i);
    require_within("the state's number of batches", earlier[i].batches, 1, i64{past.size()} - 1);
    const std::vector<u32> used = past.used(static_cast<u32>(earlier[i].batches));
    used_.insert(used_.end(), used.begin(), used.end());
    std::ranges::sort(used_);
    std::ranges::set_difference(std::views::iota(0U, planner_->setup.batches), used_,
                                std::back_inserter(left.emplace()));
  }
  return schedule(planner_->setup.options.world_size, planner_->setup.options.accumulation, earlier.size());
}

Matrix Epoch::matrix(u32 position, u32 sequence) const {
  const auto [table, batch] = own_batch(position);
  return table.matrix_of(batch, sequence);
}

std::vector<Matrix> Epoch::matrices(u32 position) const { return matrices_of(own_batch(position)); }

std::vector<Matrix> Epoch::matrices_of(const BatchRef& batch) const {
  std::vector<Matrix> all;
  all.reserve(planner_->setup.sequences);
  for (u32 i = 0; i < planner_->setup.sequences; ++i) all.push_back(batch.table.matrix_of(batch.batch, i));
  return all;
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
  const bool added = builder.add(std::span(matrices).first(planner_->setup.sequences),
                                 {planner_->setup.buckets[table.bucket(batch)].number, table.tokens(batch),
                                  table.labels(batch), step.labels, position + 1 == end, step.pieces});
  if (added && planner_->host_lengths) {
    const LengthTable lengths{host_lengths_.data(), plan().pieces.count};
    builder.add_host_lengths(
        [&](u32 sequence, u32 slot) { return lengths.at(sequence, host_order_.data()[slot]); });
  }
  return added;
}

void Epoch::for_each_batch(const std::function<void(const BatchRef&)>& visit) const {
  for (const u32 batch : used_) visit({table_, batch});
  for (u32 position = 0; position < size(); ++position) {
    for (u32 rank = 0; rank < planner_->setup.options.world_size; ++rank) visit(schedule_.at(position, rank));
  }
}

BatchBound Epoch::largest_batch() const {
  BatchBound most;
  for (u32 batch = 0; batch < planner_->setup.batches; ++batch) {
    BatchBound own;
    own.add(matrices_of({table_, batch}));
    most.widen(own);
  }
  return most;
}

SequenceReport Epoch::report_sequence(u32 sequence) const {
  SequenceReport report;
  for_each_batch([&](const BatchRef& each) {
    report.tokens += each.table.tokens(each.batch, sequence);
    report.cells += each.table.matrix_of(each.batch, sequence).cells;
  });
  if (report.cells > 0)
    report.efficiency = static_cast<double>(report.tokens) / static_cast<double>(report.cells);
  return report;
}

Report Epoch::report() const {
  const Totals& totals = planner_->setup.totals;
  Report report{.truncated_tokens = totals.truncated_tokens,
                .unlabelled_examples = totals.unlabelled_examples,
                .removed_padding = totals.removed_padding,
                .cut_positions = totals.cut_positions,
                .repeated_tokens = totals.repeated_tokens};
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
  for_each_batch(count);
  report.shapes = std::ssize(shapes);
  if (report.cells > 0)
    report.efficiency = static_cast<double>(report.tokens) / static_cast<double>(report.cells);
  report.dropped_examples = totals.examples - report.examples;
  report.dropped_tokens = totals.tokens - totals.truncated_tokens - report.tokens;
  return report;
}

}  // namespace snugbatch::detail

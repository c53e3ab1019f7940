// A planned epoch as the host sees it: which batch this rank gets when, and what it holds.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "loader/schedule.hpp"
#include "mix/list_plan.hpp"
#include "snugbatch/report.hpp"
#include "snugbatch/state.hpp"

namespace snugbatch::detail {

// What each rank gets of an epoch's batches.
u32 batches_for_each_rank(u32 batches, const PlanOptions& options);

// Refuses stretches that no epoch has room for, without the work of dealing them.
void check_progress(u32 all_batches, bool drop_last, std::span<const LoaderState::Stretch> progress);

// The totals of one optimizer step, remembered from one of its batches to the next.
struct StepTotals {
  u32 step = kNone;
  i64 labels = 0;
  i64 pieces = 0;
};

class Epoch {
 public:
  // Deals out what `earlier` stretches have left. Throws if they took more than there is.
  Epoch(PlannedEpoch planned, std::span<const LoaderState::Stretch> earlier, Runtime& runtime);

  [[nodiscard]] const PlannedEpoch& planned() const { return planned_; }
  [[nodiscard]] const EpochPlan& plan() const { return planned_.plan; }
  [[nodiscard]] const HostTable& table() const { return table_; }
  [[nodiscard]] const std::vector<u32>& used() const { return used_; }
  [[nodiscard]] u32 size() const { return schedule_.size(); }

  [[nodiscard]] Matrix matrix(u32 position, u32 sequence) const;
  [[nodiscard]] std::vector<Matrix> matrices(u32 position) const;

  // False if the run is too full.
  bool add_to(RunBuilder& builder, u32 position, StepTotals& step) const;

  // Of all ranks, with those of the earlier stretches.
  void for_each_batch(const std::function<void(const BatchRef&)>& visit) const;
  [[nodiscard]] Report report() const;
  [[nodiscard]] SequenceReport report_sequence(u32 sequence) const;

  // At least that of any batch.
  [[nodiscard]] BatchBound largest_batch() const;

 private:
  Schedule deal(std::span<const LoaderState::Stretch> earlier, Runtime& runtime);
  [[nodiscard]] std::vector<Matrix> matrices_of(const BatchRef& batch) const;
  [[nodiscard]] BatchRef own_batch(u32 position) const {
    return schedule_.at(position, static_cast<u32>(planner_->setup.options.rank));
  }

  PlannedEpoch planned_;
  const Planner* planner_;
  HostTable table_;
  std::vector<u32> used_;  // By the earlier stretches.
  Schedule schedule_;
  Array<u32> host_order_;  // These two are for `host_lengths`.
  Array<u32> host_lengths_;
};

}  // namespace snugbatch::detail

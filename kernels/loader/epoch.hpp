// A planned epoch as the host sees it: which batch this rank gets when, and what it holds.
#pragma once

#include <span>
#include <vector>

#include "backend/backend.hpp"
#include "loader/schedule.hpp"
#include "snugbatch/report.hpp"
#include "snugbatch/state.hpp"

namespace snugbatch::detail {

// Batches that each rank gets in a whole epoch.
u32 epoch_size(const PlanSetup& setup);

// Refuses stretches that no epoch has room for, without the work of dealing them.
void check_progress(const PlanSetup& setup, std::span<const LoaderState::Stretch> progress);

// The totals of one optimizer step, remembered from one of its batches to the next.
struct StepTotals {
  u32 step = kNone;
  i64 labels = 0;
  i64 pieces = 0;
};

class Epoch {
 public:
  // Plans the epoch, and deals out what `earlier` stretches have left. Throws if they took more than there
  // is. `spare` has the last epoch's memory.
  Epoch(const Planner& planner, i64 number, std::vector<LoaderState::Stretch> earlier, Runtime& runtime,
        std::vector<Buffer> spare = {});

  [[nodiscard]] i64 number() const { return number_; }
  [[nodiscard]] const std::vector<LoaderState::Stretch>& earlier() const { return earlier_; }
  [[nodiscard]] const EpochPlan& plan() const { return plan_; }
  [[nodiscard]] u32 size() const { return schedule_.size(); }

  [[nodiscard]] Matrix matrix(u32 position, u32 sequence) const;
  [[nodiscard]] i64 tokens(u32 position) const;

  // False if the run is too full.
  bool add_to(RunBuilder& builder, u32 position, StepTotals& step) const;

  [[nodiscard]] Report report() const;

 private:
  Schedule deal(Runtime& runtime);
  [[nodiscard]] BatchRef own_batch(u32 position) const {
    return schedule_.at(position, static_cast<u32>(planner_->setup.options.rank));
  }

  const Planner* planner_;
  i64 number_;
  std::vector<LoaderState::Stretch> earlier_;
  EpochPlan plan_;
  HostTable table_;
  std::vector<u32> used_;  // By the earlier stretches.
  Schedule schedule_;
};

}  // namespace snugbatch::detail

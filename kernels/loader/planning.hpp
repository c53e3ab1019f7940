// A loader's way from its options and its place in training to a planned epoch.
#pragma once

#include <memory>
#include <optional>

#include "loader/epoch.hpp"
#include "mix/mixer.hpp"

namespace snugbatch::detail {

// All that an epoch's batches depend on, beside the corpus and the options.
struct EpochStart {
  i64 number = 0;
  std::vector<double> weights{};  // These two are for a mix.
  Walk walk{};
  std::vector<LoaderState::Resize> resizes{};
  std::vector<LoaderState::Stretch> earlier{};

  friend bool operator==(const EpochStart&, const EpochStart&) = default;
};

struct StartedEpoch {
  EpochStart start;
  Walk end;
  Epoch epoch;
};

class Planning {
 public:
  // `options` are from `resolve_options`. Refuses what `make_planner` does.
  Planning(Collator collator, PlanOptions options, MakeRuntime runtime_for);
  Planning(const Planning&) = delete;
  Planning& operator=(const Planning&) = delete;

  [[nodiscard]] Collator& collator() { return collator_; }
  [[nodiscard]] const Collator& collator() const { return collator_; }
  [[nodiscard]] const PlanOptions& options() const { return options_; }
  [[nodiscard]] const Planner& planner() const { return *planner_; }

  // Null unless it is a mix.
  [[nodiscard]] Mixer* mixer() const { return mixer_.get(); }

  // As cut, in a whole epoch.
  [[nodiscard]] u32 batches(const std::vector<double>& weights) const;

  // `spare` has the last epoch's memory.
  [[nodiscard]] std::unique_ptr<StartedEpoch> plan(EpochStart start, Runtime& home,
                                                   std::vector<Buffer> spare) const;

  // The epoch's report, with what only the pieces tell: each source's part, and a list's counts of labels.
  [[nodiscard]] Report report(const StartedEpoch& started, i64 epoch) const;

 private:
  [[nodiscard]] PlannedEpoch plan_whole(const EpochStart& start,
                                        std::span<const LoaderState::Stretch> progress, Walk& end,
                                        Runtime& home, std::vector<Buffer> spare) const;
  [[nodiscard]] PlannedEpoch plan_rest(const Planning& before, const Epoch& epoch, u64 key,
                                       Runtime& home) const;
  [[nodiscard]] std::unique_ptr<Planning> resized(const Fingerprint& sizes) const;

  Collator collator_;
  PlanOptions options_;
  MakeRuntime runtime_for_;
  std::shared_ptr<Mixer> mixer_;
  std::shared_ptr<const Planner> planner_;
};

}  // namespace snugbatch::detail

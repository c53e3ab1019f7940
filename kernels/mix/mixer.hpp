// Plans the epochs of a mix, so that all epochs with the same weights have one number of batches.
#pragma once

#include <map>

#include "mix/list_plan.hpp"
#include "mix/walk.hpp"

namespace snugbatch::detail {

// Where a mix stands between two epochs.
struct Walk {
  std::vector<Cursor> cursors{};
  i64 lag = 0;  // What earlier epochs fell short of `epoch_size`.

  friend bool operator==(const Walk&, const Walk&) = default;
};

class Mixer {
 public:
  // `options` are from `resolve_options`. The collator must outlive this.
  Mixer(const Collator& collator, const PlanOptions& options, Runtime& home);

  // It has the buckets and shapes of every epoch. Its own pieces are only specimens.
  [[nodiscard]] const Planner& planner() const { return planner_; }
  [[nodiscard]] const HostLengths& lengths() const { return members_.lengths(); }

  // Here and below, no weights at all stand for each source's own share of the corpus.
  [[nodiscard]] const std::vector<double>& first_weights() const { return first_weights_; }
  [[nodiscard]] std::vector<u64> shares(std::span<const double> weights) const;

  [[nodiscard]] Walk start() const { return {std::vector<Cursor>(members_.sources())}; }
  void check(const Walk& walk) const;
  [[nodiscard]] double passes(const Walk& walk, u32 source) const;

  // Plans a few epochs to find how many batches these weights will have. It must precede the next two.
  void count_batches(const std::vector<double>& weights, Runtime& host);
  [[nodiscard]] u32 batches(const std::vector<double>& weights) const { return batches_.at(weights); }

  struct Epoch {
    ListPlan plan;
    Walk end;
  };
  [[nodiscard]] Epoch plan(i64 epoch, const std::vector<double>& weights, const Walk& walk,
                           Runtime& host) const;

 private:
  class Drawer;

  void check_weights(std::span<const double> weights) const;
  [[nodiscard]] WalkRules rules() const { return {&members_, census_.totals, &planner_.setup.options}; }

  const Collator* collator_;
  Members members_;
  Census census_;
  Planner planner_;
  std::vector<double> first_weights_;
  i64 epoch_size_ = 0;
  std::map<std::vector<double>, u32> batches_;
};

}  // namespace snugbatch::detail

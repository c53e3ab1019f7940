// Deals an epoch's batches out to the ranks, in *rounds* of one batch each, and orders the rounds.
//
// Ten batches do not divide among four ranks, so the last round has two batches, each split into two parts.
// Cutting ignores the world size, and a round always uses up whole batches. So what is left after any number
// of rounds can be dealt again, to any number of ranks.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "layouts/planner.hpp"

namespace snugbatch::detail {

// Rounds that this many batches make.
u32 count_rounds(u32 batches, u32 world_size, u32 accumulation, bool drop_last);

// What one rank gets in one round: a whole batch, or a part of one.
struct BatchRef {
  const HostTable& table;
  u32 batch;
};

// Takes the first and the end row of each part.
using MeasureParts = std::function<Table(const std::vector<u32>&)>;

class Schedule {
 public:
  // `batches` rises. Without it, all of the epoch's are dealt. Where `deals_by_cost` holds, the table must
  // be sorted by cost, unless there are `lap_ends`. Batches then keep to their own lap's part of the epoch.
  Schedule(const Planner& planner, const HostTable& table, std::span<const u32> lap_ends,
           std::optional<std::vector<u32>> batches, u32 world_size, u32 accumulation, u64 key,
           const MeasureParts& measure);

  [[nodiscard]] u32 size() const { return rounds_; }
  [[nodiscard]] BatchRef at(u32 position, u32 rank) const;

  // The batches that the first `positions` rounds use up.
  [[nodiscard]] std::vector<u32> used(u32 positions) const;

 private:
  [[nodiscard]] u32 whole_rounds() const { return rounds_ - static_cast<u32>(split_rounds_.size()); }
  [[nodiscard]] u32 whole_batch(u32 round, u32 index) const;
  [[nodiscard]] u32 round_at(u32 position) const;
  [[nodiscard]] BatchRef in_round(u32 round, u32 index) const;

  void drop_surplus(const PlanSetup& setup, u64 key);
  void order_by_cost(u32 all_batches);
  void order_laps_by_cost(std::span<const u32> lap_ends);
  void shuffle_within_laps(std::span<const u32> lap_ends, u64 key);
  void choose_split_rounds(const HostTable& table, u32 missing, bool only_last);
  void split(const std::vector<u32>& batches, const PlanSetup& setup, const HostTable& table);
  void move_largest_first();

  HostTable table_;
  u32 world_size_;
  u32 rounds_;
  u32 unit_;  // Consecutive rounds that are shuffled as one.
  bool shuffle_;
  Permutation permutation_;
  u64 rotation_key_;

  // Each of these two is empty if it would be 0, 1, 2 and so on. The usual plan then does no work for each
  // batch.
  std::vector<u32> whole_;  // Round after round.
  std::vector<u32> order_;
  std::vector<std::vector<u32>> split_rounds_;  // They are numbered after the whole ones.
  std::vector<u32> part_rows_;
  Table measured_parts_;
  std::optional<HostTable> parts_;
};

}  // namespace snugbatch::detail

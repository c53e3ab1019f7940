// Plans a list of pieces on the host, lap by lap. The loader's set-up gives the buckets and the shapes, so
// that they are the same whatever the list holds. The device then counts labels and measures the batches.
#pragma once

#include <memory>

#include "mix/piece_list.hpp"

namespace snugbatch::detail {

struct ListRules {
  const Planner* planner;
  Runtime* host;
  u64 key;
  BatchBound most;  // Of pieces and segments in a batch. A row or a batch ends early rather than pass these.

  [[nodiscard]] const PlanSetup& setup() const { return planner->setup; }
  [[nodiscard]] const PlanOptions& options() const { return planner->setup.options; }
};

struct ListPlan {
  PieceList pieces{};
  std::vector<u32> order{};        // The piece in each slot. Those that `drop_last` takes are left out.
  std::vector<u32> row_slots{};    // If a row holds several slots: each row's first, and then the end.
  std::vector<u32> first_rows{0};  // Of each batch, and then the end.
  std::vector<Bucket> buckets{};   // One for each range of rows that are of one bucket, with its `start`.

  [[nodiscard]] u32 batches() const { return static_cast<u32>(first_rows.size() - 1); }
  [[nodiscard]] u32 rows() const { return first_rows.back(); }
  [[nodiscard]] u32 first_slot(u32 row) const { return row_slots.empty() ? row : row_slots[row]; }
};

// For the padded and flat layouts, and for the two with full rows.
ListPlan plan_in_order(const ListRules& rules, PieceList pieces);
ListPlan plan_in_rows(const ListRules& rules, PieceList pieces);

inline ListPlan plan_list(const ListRules& rules, PieceList pieces) {
  const bool ordered = std::visit([](const auto& layout) { return layout.kOrdered; }, rules.planner->layout);
  return ordered ? plan_in_order(rules, std::move(pieces)) : plan_in_rows(rules, std::move(pieces));
}

// Splits batches to make `batches`, and adds fillers if there are too few rows. Drops the last of any
// surplus.
void set_batch_count(ListPlan& plan, const Budget& budget, u32 batches);

// An epoch with the set-up that it was planned by.
struct PlannedEpoch {
  std::shared_ptr<const Planner> planner{};
  EpochPlan plan{};
  bool listed = false;
  std::vector<OverlongExample> overlong{};  // If listed.
};

// Sends the plan to the corpus's device, and waits once for its table. `key` is the epoch's.
PlannedEpoch finish_plan(const Planner& loader, ListPlan list, u64 key, Runtime& home);

}  // namespace snugbatch::detail

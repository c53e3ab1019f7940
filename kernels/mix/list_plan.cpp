#include "mix/list_plan.hpp"

#include <algorithm>
#include <utility>

#include "common/huge_pages.hpp"
#include "common/vectorised.hpp"

namespace snugbatch::detail {
namespace {

// On the host the vector itself is kept.
Array<u32> move_to(Runtime& home, std::vector<u32> values, Storage& storage) {
  const std::size_t bytes = values.size() * sizeof(u32);
  if (home.device().cuda)
    return {storage.buffers.emplace_back(backend_for(home).send(home, values.data(), bytes))};
  const auto owner = std::make_shared<std::vector<u32>>(std::move(values));
  return {storage.buffers.emplace_back(owner, owner->data(), bytes)};
}

// Batches may change places with those that lie wholly in the same lap. One that spans laps stays where it
// is.
std::vector<u32> find_batch_ends(const ListPlan& list) {
  const std::vector<u32>& laps = list.pieces.lap_ends;
  std::vector<u32> ends;
  u32 last_lap = kNone;
  for (u32 batch = 0; batch < list.batches(); ++batch) {
    u32 least = kNone;
    u32 greatest = 0;
    for (u32 slot = list.first_slot(list.first_rows[batch]),
             end = list.first_slot(list.first_rows[batch + 1]);
         slot < end; ++slot) {
      least = lesser(least, list.order[slot]);
      greatest = greater(greatest, list.order[slot]);
    }
    const bool in_last =
        last_lap != kNone && greatest < laps[last_lap] && (last_lap == 0 || least >= laps[last_lap - 1]);
    if (in_last) continue;
    if (batch > 0) ends.push_back(batch);
    const auto lap = std::ranges::upper_bound(laps, least);
    last_lap = lap != laps.end() && greatest < *lap ? static_cast<u32>(lap - laps.begin()) : kNone;
  }
  ends.push_back(list.batches());
  return ends;
}

void add_flat_segments(const ListPlan& list, u32 sequences, EpochPlan& plan, Runtime& home) {
  std::vector<u32> starts;
  reserve_huge(starts, (list.order.size() + 1) * sequences);
  for (std::size_t i = 0; i < sequences; ++i) {
    const u32* lengths = list.pieces.lengths.data() + (i * list.pieces.size());
    starts.push_back(0);
    for (const u32 piece : list.order) starts.push_back(starts.back() + lengths[piece]);
  }
  plan.arrangement.segment_starts = move_to(home, std::move(starts), plan.storage).data();
  plan.arrangement.segment_stride = std::ssize(list.order) + 1;
  plan.segments = static_cast<u32>(list.order.size());
}

void add_row_segments(const ListPlan& list, u32 width, EpochPlan& plan, Runtime& home) {
  std::vector<u32> pieces;
  std::vector<u32> starts;
  for (auto* each : {&pieces, &starts}) {
    reserve_huge(*each, list.order.size() + list.rows() + 1);
    each->resize(each->capacity());
  }
  std::vector<u32> row_segments{0};
  const u32* lengths = list.pieces.lengths.data();
  std::size_t segment = 0;
  for (u32 row = 0; row < list.rows(); ++row) {
    u32 cell = 0;
    for (const u32 piece :
         std::span(list.order).subspan(list.row_slots[row], list.row_slots[row + 1] - list.row_slots[row])) {
      pieces[segment] = piece;
      starts[segment++] = (row * width) + std::exchange(cell, cell + lengths[piece]);
    }
    pieces[segment] = kNone;
    starts[segment] = (row * width) + cell;
    segment += cell < width ? 1 : 0;
    row_segments.push_back(static_cast<u32>(segment));
  }
  starts[segment] = list.rows() * width;
  plan.segments = static_cast<u32>(segment);
  plan.arrangement.segment_pieces = move_to(home, std::move(pieces), plan.storage).data();
  plan.arrangement.segment_starts = move_to(home, std::move(starts), plan.storage).data();
  plan.row_segments = move_to(home, std::move(row_segments), plan.storage).data();
  plan.row_slots = move_to(home, list.row_slots, plan.storage).data();
}

}  // namespace

// The cuts are handed out as `JoinTiles` does.
void set_batch_count(ListPlan& plan, const Budget& budget, u32 batches) {
  const u32 count = plan.batches();
  const u32 rows = plan.rows();
  if (const u64 extra = lesser(batches, rows) > count ? lesser(batches, rows) - count : 0; extra > 0) {
    const auto cuts_before = [&](u32 batch) {
      return static_cast<u32>((plan.first_rows[batch] - batch) * extra / (rows - count));
    };
    std::vector<u32> first_rows;
    for (u32 batch = 0; batch < count; ++batch) {
      const u32 first = plan.first_rows[batch];
      const u32 parts = 1 + cuts_before(batch + 1) - cuts_before(batch);
      for (u32 part = 0; part < parts; ++part)
        first_rows.push_back(first +
                             budget.rows_before_part(plan.first_rows[batch + 1] - first, part, parts));
    }
    plan.first_rows = std::move(first_rows);
  }
  plan.first_rows.resize(batches + 1, rows);
}

PlannedEpoch finish_plan(const Planner& loader, ListPlan list, u64 key, Runtime& home) {
  const auto planner = std::make_shared<Planner>(loader);
  PlanSetup& setup = planner->setup;
  EpochPlan plan{.key = key, .arrangement = empty_arrangement(setup)};
  run_vectorised([&] { plan.laps = {list.pieces.lap_ends, find_batch_ends(list)}; });
  const bool ordered = list.row_slots.empty();
  if (!ordered) add_row_segments(list, setup.buckets.front().widths[0], plan, home);
  if (ordered && plan.arrangement.shares_rows) add_flat_segments(list, setup.sequences, plan, home);

  const u32 count = list.pieces.size();
  plan.pieces = {count, move_to(home, std::move(list.pieces.examples), plan.storage),
                 move_to(home, std::move(list.pieces.skips), plan.storage),
                 move_to(home, std::move(list.pieces.lengths), plan.storage)};
  plan.pieces.stored = move_to(home, std::move(list.pieces.stored), plan.storage);
  if (!planner->label_rules.empty())
    plan.pieces.labels = {
        plan.storage.buffers.emplace_back(backend_for(home).allocate(home, count * sizeof(u32), "planning"))};
  plan.arrangement.pieces = plan.pieces.table();
  plan.arrangement.key = key_for(Use::objective, key);
  plan.arrangement.order = move_to(home, std::move(list.order), plan.storage).data();
  if (ordered) plan.arrangement.segment_pieces = plan.arrangement.order;

  setup.pieces = plan.pieces;
  setup.totals = list.pieces.totals;
  setup.batches = list.batches();
  setup.rows = list.rows();
  setup.fields = lay_out_fields(setup, ordered);
  if (!list.buckets.empty()) setup.buckets = std::move(list.buckets);
  Storage scratch;
  plan.table = backend_for(home).measure_plan(home, *planner, plan,
                                              move_to(home, std::move(list.first_rows), scratch));
  return {planner, std::move(plan), /*listed=*/true, std::move(list.pieces.overlong)};
}

}  // namespace snugbatch::detail

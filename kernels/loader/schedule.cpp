#include "loader/schedule.hpp"

#include <algorithm>
#include <deque>
#include <limits>
#include <numeric>
#include <queue>
#include <ranges>
#include <tuple>
#include <utility>

namespace snugbatch::detail {
namespace {

// Into how many parts to split each batch, to make `wanted` if the rows allow it. Each cut goes to the batch
// whose parts are costliest so far.
std::vector<u32> count_parts(std::span<const u32> batches, const HostTable& table, u32 wanted) {
  std::vector<u32> parts(batches.size(), 1);
  std::priority_queue<std::pair<u64, std::size_t>> costliest;
  const auto offer = [&](std::size_t i) {
    if (parts[i] < table.rows(batches[i])) costliest.emplace(table.cost_of(batches[i]) / parts[i], i);
  };
  for (std::size_t i = 0; i < batches.size(); ++i) offer(i);
  for (std::size_t total = batches.size(); total < wanted && !costliest.empty(); ++total) {
    const std::size_t i = costliest.top().second;
    costliest.pop();
    ++parts[i];
    offer(i);
  }
  return parts;
}

// A choice of batches for the short last round, from a list by rising cost: `partners` from `first_partner`
// on, and as many from the list's end as complete the round.
struct LastRound {
  std::size_t first_partner = 0;
  u32 partners = 0;
};

// The sum of each round's highest cost. Infinite if the last round has fewer rows than there are ranks.
// `places` are in the table's order by cost, and rise.
double duration(std::span<const u32> places, LastRound choice, const HostTable& table, u32 world_size) {
  std::vector<u32> last;
  for (const std::span<const u32> part : {places.subspan(choice.first_partner, choice.partners),
                                          places.last((places.size() % world_size) - choice.partners)}) {
    for (const u32 place : part) last.push_back(table.batch_by_cost(place));
  }
  const std::vector<u32> parts = count_parts(last, table, world_size);
  if (std::reduce(parts.begin(), parts.end()) < world_size) return std::numeric_limits<double>::infinity();
  u64 costliest = 0;
  for (std::size_t i = 0; i < last.size(); ++i)
    costliest = std::max(costliest, table.cost_of(last[i]) / parts[i]);
  auto sum = static_cast<double>(costliest);
  for (std::size_t i = world_size - 1; i < places.size(); i += world_size)
    sum += static_cast<double>(table.sorted_cost(places[i < choice.first_partner ? i : i + choice.partners]));
  return sum;
}

// The last round of `places` is short, so some of its batches will be split. Ranks wait least if its other
// batches cost as much as one part: a batch of cost 8 in two parts goes well with two partners of cost 4.
// This tries splitting the costliest 1, 2, 4 and so on, and moves the best partners into the last round.
void match_last_round(std::span<u32> places, const HostTable& table, u32 world_size) {
  const auto in_last = static_cast<u32>(places.size() % world_size);
  if (in_last <= 1) return;
  const u32 missing = world_size - in_last;
  const auto cost = [&](u32 place) { return table.sorted_cost(place); };
  LastRound best;
  double shortest = duration(places, best, table, world_size);
  for (u32 split = 1; split < in_last && split <= missing; split *= 2) {
    u64 part = 0;
    for (const u32 place : places.last(split)) part += cost(place) / (missing + split);
    const u32 partners = in_last - split;
    const auto end =
        std::ranges::upper_bound(places.begin() + partners, places.end() - split, part, {}, cost);
    const LastRound choice{static_cast<std::size_t>(end - partners - places.begin()), partners};
    if (const double own = duration(places, choice, table, world_size); own < shortest) {
      shortest = own;
      best = choice;
    }
  }
  const auto first = places.begin() + static_cast<std::ptrdiff_t>(best.first_partner);
  const std::vector<u32> partners(first, first + best.partners);
  std::ranges::copy(partners,
                    std::shift_left(first, places.end() - (in_last - best.partners), best.partners));
}

// The `count` batches with the fewest rows and the `count` with the most, by rising rows. Each entry has the
// rows in its high half, and the batch's index in `batches` in its low half.
std::deque<u64> extremes_by_rows(std::span<const u32> batches, const HostTable& table, u64 count) {
  const auto entries = std::views::iota(0U, static_cast<u32>(batches.size())) |
                       std::views::transform([&](u32 i) { return (u64{table.rows(batches[i])} << 32) | i; });
  std::deque<u64> extremes(std::min<u64>(2 * count, batches.size()));
  const auto middle = extremes.begin() + (std::ssize(extremes) / 2);
  std::ranges::partial_sort_copy(entries, std::ranges::subrange(extremes.begin(), middle));
  std::ranges::partial_sort_copy(entries | std::views::reverse,
                                 std::ranges::subrange(middle, extremes.end()) | std::views::reverse,
                                 std::greater{});
  return extremes;
}

}  // namespace

u32 count_rounds(u32 batches, u32 world_size, u32 accumulation, bool drop_last) {
  return drop_last ? batches / world_size / accumulation * accumulation : divide_up(batches, world_size);
}

Schedule::Schedule(const Planner& planner, const HostTable& table, std::span<const u32> lap_ends,
                   std::optional<std::vector<u32>> batches, u32 world_size, u32 accumulation, u64 key,
                   const MeasureParts& measure)
    : table_(table),
      world_size_(world_size),
      rounds_(count_rounds(batches ? static_cast<u32>(batches->size()) : planner.setup.batches, world_size,
                           accumulation, planner.setup.options.drop_last)),
      // A window is a random sample only as long as its batches stay together.
      unit_(planner.setup.options.sort_window ? accumulation : 1),
      shuffle_(shuffles_batches(planner.setup.options)),
      permutation_(rounds_ / unit_, key_for(Use::steps, key)),
      rotation_key_(key_for(Use::ranks, key)) {
  if (rounds_ == 0) return;
  const PlanSetup& setup = planner.setup;
  if (batches) {
    whole_ = std::move(*batches);
  } else if (world_size > 1 || rounds_ < setup.batches) {
    whole_.resize(setup.batches);
    std::iota(whole_.begin(), whole_.end(), 0U);
  }
  const u64 needed = u64{rounds_} * world_size;
  if (whole_.size() > needed) drop_surplus(setup, key);
  if (deals_by_cost(setup.options, world_size)) {
    if (lap_ends.empty()) order_by_cost(setup.batches);
    order_laps_by_cost(lap_ends);
  }
  // An epoch that keeps its order has one lap, however many passes it holds.
  const bool keeps_order = lap_ends.size() > (shuffle_ ? 1 : 0);
  if (world_size > 1 && whole_.size() < needed)
    choose_split_rounds(table, static_cast<u32>(needed - whole_.size()), keeps_order);
  for (const std::vector<u32>& round : split_rounds_) split(round, setup, table);
  if (!part_rows_.empty()) {
    measured_parts_ = measure(part_rows_);
    parts_.emplace(setup, planner.layout, measured_parts_);
  }
  if (shuffle_ && lap_ends.size() > 1) shuffle_within_laps(lap_ends, key_for(Use::steps, key));
  if (setup.options.largest_first) move_largest_first();
}

void Schedule::drop_surplus(const PlanSetup& setup, u64 key) {
  const u32 kept = rounds_ * world_size_;
  const u64 step = u64{setup.buckets.front().rows} * unit_ * world_size_;
  const std::optional<i64> window = setup.options.sort_window;
  // Windows within a step are random already, and gaps would shift the later steps off theirs.
  if (!window || !setup.tiles.empty() || step % static_cast<u64>(*window) != 0) {
    const Permutation chosen(static_cast<u32>(whole_.size()), key_for(Use::drop_batches, key));
    for (u32 i = kept; i < whole_.size(); ++i) whole_[chosen(i)] = kNone;
    std::erase(whole_, kNone);
  }
  whole_.resize(kept);
}

// Batches of similar cost then make a round. The costliest differ most, and end up in the round that is
// split.
void Schedule::order_by_cost(u32 all_batches) {
  // `whole_` first holds places in the table's order by cost. All batches, in order, are all places too.
  if (whole_.size() < all_batches) {
    std::vector<u8> dealt(all_batches);
    for (const u32 batch : whole_) dealt[batch] = 1;
    std::ranges::copy_if(std::views::iota(0U, all_batches), whole_.begin(),
                         [&](u32 place) { return dealt[table_.batch_by_cost(place)] != 0; });
  }
  match_last_round(whole_, table_, world_size_);
  std::ranges::transform(whole_, whole_.begin(),
                         [table = table_](u32 place) { return table.batch_by_cost(place); });
}

// Neighbouring laps run in opposite directions, for the round that spans them. The last one rises.
void Schedule::order_laps_by_cost(std::span<const u32> lap_ends) {
  std::vector<std::pair<u64, u32>> costs;
  bool rises = true;
  for (auto end = whole_.end(); !lap_ends.empty() && end != whole_.begin();) {
    const auto lap = std::ranges::upper_bound(lap_ends, *(end - 1));
    const auto begin = std::lower_bound(whole_.begin(), end, lap == lap_ends.begin() ? 0 : *(lap - 1));
    costs.clear();
    for (const u32 batch : std::span(begin, end)) costs.emplace_back(table_.cost_of(batch), batch);
    std::ranges::sort(costs);
    if (!rises) std::ranges::reverse(costs);
    std::ranges::copy(costs | std::views::values, begin);
    rises = rises != (costs.size() > 1);
    end = begin;
  }
}

// A unit of rounds that spans laps stays where it is, and so does the round that is split.
void Schedule::shuffle_within_laps(std::span<const u32> lap_ends, u64 key) {
  order_.resize(rounds_);
  std::iota(order_.begin(), order_.end(), 0U);
  const u32 units = whole_rounds() / unit_;
  const auto first_batch = [&](u32 unit) { return whole_batch(unit * unit_, 0); };
  const auto last_batch = [&](u32 unit) { return whole_batch(((unit + 1) * unit_) - 1, world_size_ - 1); };
  for (u32 begin = 0; begin < units;) {
    const u32 lap_end = *std::ranges::upper_bound(lap_ends, first_batch(begin));
    u32 count = 0;
    while (begin + count < units && last_batch(begin + count) < lap_end) ++count;
    const Permutation permutation(std::max(count, 1U), draw(key, begin));
    for (u32 i = 0; i < count * unit_; ++i)
      order_[(begin * unit_) + i] = ((begin + permutation(i / unit_)) * unit_) + (i % unit_);
    begin += std::max(count, 1U);
  }
}

// Moves batches to rounds that have fewer than one for each rank, `missing` fewer in all.
void Schedule::choose_split_rounds(const HostTable& table, u32 missing, bool only_last) {
  const auto last = whole_.end() - (world_size_ - missing);
  const auto add_rows = [&](u64 sum, u32 batch) { return sum + table.rows(batch); };
  if (only_last || std::accumulate(last, whole_.end(), u64{0}, add_rows) >= world_size_) {
    split_rounds_.emplace_back(last, whole_.end());
    whole_.erase(last, whole_.end());
    return;
  }
  // The last batches have fewer rows than there are ranks. So split the batches with the most rows instead,
  // in several rounds if need be, and complete a round with a small batch where that is enough.
  // Each such round makes up for at least one missing batch, so there are at most `missing` rounds.
  std::deque<u64> by_rows = extremes_by_rows(whole_, table, u64{missing} * world_size_);
  while (missing > 0) {
    // If nothing can be split any more, the last batches and all the fillers make one round.
    const u32 wanted_rows = high_half(by_rows.back()) > 1 ? world_size_ : 0;
    std::vector<u32>& round = split_rounds_.emplace_back();
    for (u64 rows = 0; !by_rows.empty() && (rows < wanted_rows || round.size() < world_size_ - missing);) {
      const bool smallest =
          !round.empty() && rows < wanted_rows && rows + high_half(by_rows.front()) >= wanted_rows;
      const u64 taken = smallest ? by_rows.front() : by_rows.back();
      by_rows.erase(smallest ? by_rows.begin() : by_rows.end() - 1);
      round.push_back(std::exchange(whole_[low_half(taken)], kNone));
      rows += high_half(taken);
    }
    missing -= world_size_ - static_cast<u32>(round.size());
    std::ranges::sort(round);
  }
  std::erase(whole_, kNone);
}

// Makes one part for each rank.
void Schedule::split(const std::vector<u32>& batches, const PlanSetup& setup, const HostTable& table) {
  const std::vector<u32> parts = count_parts(batches, table, world_size_);
  const std::size_t total = std::reduce(parts.begin(), parts.end());
  for (std::size_t i = 0; i < batches.size(); ++i) {
    for (u32 edge = 1; edge <= 2 * parts[i]; ++edge) {
      part_rows_.push_back(table.first_row(batches[i]) +
                           setup.budget.rows_before_part(table.rows(batches[i]), edge / 2, parts[i]));
    }
  }
  // A filler has no rows. It starts where a batch of its round does, so that it gets the same bucket.
  part_rows_.insert(part_rows_.end(), 2 * (world_size_ - total), table.first_row(batches.back()));
}

void Schedule::move_largest_first() {
  std::vector<u32> order(rounds_);
  u32 largest = 0;
  std::pair<u64, i64> most{};  // Of equal costs, the one with the most real tokens.
  for (u32 position = 0; position < rounds_; ++position) {
    const u32 round = order[position] = round_at(position);
    for (u32 index = 0; index < world_size_; ++index) {
      const auto [table, batch] = in_round(round, index);
      const std::pair cost(table.cost_of(batch), table.tokens(batch));
      if (cost > most) std::tie(most, largest) = std::pair(cost, position);
    }
  }
  order_ = std::move(order);
  // Its unit moves as a whole, unless that is the short last one.
  const auto unit = order_.begin() + (largest - (largest % unit_));
  if (order_.end() - unit < unit_) {
    std::swap(order_.front(), order_[largest]);
    return;
  }
  std::iter_swap(unit, order_.begin() + largest);
  std::rotate(order_.begin(), unit, unit + unit_);
}

u32 Schedule::whole_batch(u32 round, u32 index) const {
  return whole_.empty() ? round : whole_[(round * world_size_) + index];
}

u32 Schedule::round_at(u32 position) const {
  if (!order_.empty()) return order_[position];
  if (!shuffle_ || position >= rounds_ - (rounds_ % unit_)) return position;
  return (permutation_(position / unit_) * unit_) + (position % unit_);
}

BatchRef Schedule::at(u32 position, u32 rank) const {
  const u32 round = round_at(position);
  // Rotated, or the last rank would always have the costliest batch.
  const u32 index = shuffle_ && world_size_ > 1
                        ? (rank + scale(high_half(draw(rotation_key_, round)), world_size_)) % world_size_
                        : rank;
  return in_round(round, index);
}

BatchRef Schedule::in_round(u32 round, u32 index) const {
  if (round < whole_rounds() || !parts_) return {table_, whole_batch(round, index)};
  return {*parts_, ((round - whole_rounds()) * world_size_) + index};
}

std::vector<u32> Schedule::used(u32 positions) const {
  std::vector<u32> batches;
  for (u32 position = 0; position < positions; ++position) {
    const u32 round = round_at(position);
    if (round < whole_rounds()) {
      for (u32 index = 0; index < world_size_; ++index) batches.push_back(whole_batch(round, index));
    } else {
      const std::vector<u32>& own = split_rounds_[round - whole_rounds()];
      batches.insert(batches.end(), own.begin(), own.end());
    }
  }
  return batches;
}

}  // namespace snugbatch::detail

#include "loader/schedule.hpp"

#include <algorithm>
#include <deque>
#include <limits>
#include <numeric>
#include <queue>
#include <ranges>
#include <tuple>
#include <utility>

#include "plan/sort_by_cost.hpp"

namespace snugbatch::detail {
namespace {

// Into how many parts to split each batch, to make `wanted` if the rows allow it. Each cut goes to the batch
// whose parts are costliest so far.
std::vector<u32> count_parts(std::span<const u32> batches, const BatchTable& table, u32 wanted) {
  std::vector<u32> parts(batches.size(), 1);
  std::priority_queue<std::pair<u64, std::size_t>> costliest;
  const auto offer = [&](std::size_t i) {
    if (parts[i] < table.rows(batches[i])) costliest.emplace(table.cost(batches[i]) / parts[i], i);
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

// A choice of batches for the short last round, from a list by rising cost: `mates` from `first_mate` on, and
// as many from the list's end as complete the round.
struct LastRound {
  std::size_t first_mate = 0;
  u32 mates = 0;
};

// The cost of each round's costliest turn, summed. Infinite if the last round has too few rows to go round.
// `places` are in the table's order by cost, and rise.
double duration(std::span<const u32> places, LastRound choice, const BatchTable& table, u32 world_size) {
  std::vector<u32> last;
  for (const std::span<const u32> part : {places.subspan(choice.first_mate, choice.mates),
                                          places.last((places.size() % world_size) - choice.mates)}) {
    for (const u32 place : part) last.push_back(table.batch_by_cost(place));
  }
  const std::vector<u32> parts = count_parts(last, table, world_size);
  if (std::reduce(parts.begin(), parts.end()) < world_size) return std::numeric_limits<double>::infinity();
  u64 costliest = 0;
  for (std::size_t i = 0; i < last.size(); ++i)
    costliest = std::max(costliest, table.cost(last[i]) / parts[i]);
  auto sum = static_cast<double>(costliest);
  for (std::size_t i = world_size - 1; i < places.size(); i += world_size)
    sum += static_cast<double>(table.sorted_cost(places[i < choice.first_mate ? i : i + choice.mates]));
  return sum;
}

// The last round of `places` is short, and will be split. If only a few batches stand out, ranks wait less
// when the others in that round cost as much as a part of those. So this tries the costliest 1, 2, 4 and so
// on, and moves the best mates into the last round.
void match_last_round(std::span<u32> places, const BatchTable& table, u32 world_size) {
  const auto in_round = static_cast<u32>(places.size() % world_size);
  if (in_round <= 1) return;
  const u32 missing = world_size - in_round;
  const auto cost = [&](u32 place) { return table.sorted_cost(place); };
  LastRound best;
  double shortest = duration(places, best, table, world_size);
  for (u32 split = 1; split < in_round && split <= missing; split *= 2) {
    u64 part = 0;
    for (const u32 place : places.last(split)) part += cost(place) / (missing + split);
    const u32 mates = in_round - split;
    const auto end = std::ranges::upper_bound(places.begin() + mates, places.end() - split, part, {}, cost);
    const LastRound choice{static_cast<std::size_t>(end - mates - places.begin()), mates};
    if (const double own = duration(places, choice, table, world_size); own < shortest) {
      shortest = own;
      best = choice;
    }
  }
  const auto first = places.begin() + static_cast<std::ptrdiff_t>(best.first_mate);
  const std::vector<u32> mates(first, first + best.mates);
  std::ranges::copy(mates, std::shift_left(first, places.end() - (in_round - best.mates), best.mates));
}

// The `count` batches with the fewest rows and the `count` with the most, by rising rows. Each entry has the
// rows in its high half, and the batch's index in `batches` in its low half.
std::deque<u64> extremes_by_rows(std::span<const u32> batches, const BatchTable& table, u64 count) {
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

Schedule::Schedule(const Blueprint& blueprint, const BatchTable& table,
                   std::optional<std::vector<u32>> batches, u32 world_size, u32 accumulation, u64 key,
                   const MeasureParts& measure)
    : table_(table),
      world_size_(world_size),
      rounds_(count_rounds(batches ? static_cast<u32>(batches->size()) : blueprint.batches, world_size,
                           accumulation, blueprint.options.drop_last)),
      // A window is a random sample only as long as its batches stay together.
      unit_(blueprint.options.sort_window ? accumulation : 1),
      shuffle_(blueprint.options.shuffle),
      permutation_(rounds_ / unit_, key_for(Use::steps, key)),
      seat_key_(key_for(Use::ranks, key)) {
  if (rounds_ == 0) return;
  if (batches) {
    whole_ = std::move(*batches);
  } else if (world_size > 1 || rounds_ < blueprint.batches) {
    whole_.resize(blueprint.batches);
    std::iota(whole_.begin(), whole_.end(), 0U);
  }
  const u64 seats = u64{rounds_} * world_size;
  if (whole_.size() > seats) drop_surplus(blueprint, key);
  if (deals_by_cost(blueprint.options, world_size)) order_by_cost(blueprint.batches);
  if (world_size > 1 && whole_.size() < seats)
    choose_split_rounds(table, static_cast<u32>(seats - whole_.size()));
  for (const std::vector<u32>& round : split_rounds_) split(round, blueprint, table);
  if (!part_rows_.empty()) {
    measured_parts_ = measure(part_rows_);
    parts_.emplace(blueprint, measured_parts_);
  }
  if (blueprint.options.largest_first) move_largest_first();
}

void Schedule::drop_surplus(const Blueprint& blueprint, u64 key) {
  const u32 kept = rounds_ * world_size_;
  const u64 step = u64{blueprint.buckets.front().rows} * unit_ * world_size_;
  const std::optional<i64> window = blueprint.options.sort_window;
  // Windows within a step are random already, and gaps would shift the later steps off theirs.
  if (!window || blueprint.tiles.size() > 0 || step % static_cast<u64>(*window) != 0) {
    const Permutation chosen(static_cast<u32>(whole_.size()), key_for(Use::drop_batches, key));
    for (u32 i = kept; i < whole_.size(); ++i) whole_[chosen(i)] = kNone;
    std::erase(whole_, kNone);
  }
  whole_.resize(kept);
}

// Neighbours then make a round, and the costliest, whose costs lie furthest apart, are the ones that get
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

// Moves batches to rounds that have fewer than one for each rank, `missing` fewer in all.
void Schedule::choose_split_rounds(const BatchTable& table, u32 missing) {
  const auto last = whole_.end() - (world_size_ - missing);
  const auto add_rows = [&](u64 sum, u32 batch) { return sum + table.rows(batch); };
  if (std::accumulate(last, whole_.end(), u64{0}, add_rows) >= world_size_) {
    split_rounds_.emplace_back(last, whole_.end());
    whole_.erase(last, whole_.end());
    return;
  }
  // The last batches have too few rows to go round. Split those with the most instead, over several rounds if
  // need be, and waste none of them where a small one completes a round.
  // Each such round has room for at least one part more, so there are at most `missing` of them.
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
void Schedule::split(const std::vector<u32>& batches, const Blueprint& blueprint, const BatchTable& table) {
  const std::vector<u32> parts = count_parts(batches, table, world_size_);
  const std::size_t total = std::reduce(parts.begin(), parts.end());
  for (std::size_t i = 0; i < batches.size(); ++i) {
    for (u32 edge = 1; edge <= 2 * parts[i]; ++edge) {
      part_rows_.push_back(table.first_row(batches[i]) +
                           blueprint.budget.rows_before_part(table.rows(batches[i]), edge / 2, parts[i]));
    }
  }
  // A filler has no rows, and lies where a batch of its round does, to take that one's bucket.
  part_rows_.insert(part_rows_.end(), 2 * (world_size_ - total), table.first_row(batches.back()));
}

void Schedule::move_largest_first() {
  std::vector<u32> order(rounds_);
  u32 largest = 0;
  std::pair<u64, i64> most{};  // Of equal costs, the one with the most real tokens.
  for (u32 position = 0; position < rounds_; ++position) {
    const u32 round = order[position] = round_at(position);
    for (u32 seat = 0; seat < world_size_; ++seat) {
      const auto [table, batch] = in_seat(round, seat);
      const std::pair cost(table.cost(batch), table.tokens(batch));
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

u32 Schedule::whole_batch(u32 round, u32 seat) const {
  return whole_.empty() ? round : whole_[(round * world_size_) + seat];
}

u32 Schedule::round_at(u32 position) const {
  if (!order_.empty()) return order_[position];
  if (!shuffle_ || position >= rounds_ - (rounds_ % unit_)) return position;
  return (permutation_(position / unit_) * unit_) + (position % unit_);
}

Turn Schedule::at(u32 position, u32 rank) const {
  const u32 round = round_at(position);
  // Rotated, or the last rank would always have the costliest batch.
  const u32 seat = shuffle_ && world_size_ > 1
                       ? (rank + scale(high_half(draw(seat_key_, round)), world_size_)) % world_size_
                       : rank;
  return in_seat(round, seat);
}

Turn Schedule::in_seat(u32 round, u32 seat) const {
  if (round < whole_rounds() || !parts_) return {table_, whole_batch(round, seat)};
  return {*parts_, ((round - whole_rounds()) * world_size_) + seat};
}

std::vector<u32> Schedule::used(u32 positions) const {
  std::vector<u32> batches;
  for (u32 position = 0; position < positions; ++position) {
    const u32 round = round_at(position);
    if (round < whole_rounds()) {
      for (u32 seat = 0; seat < world_size_; ++seat) batches.push_back(whole_batch(round, seat));
    } else {
      const std::vector<u32>& own = split_rounds_[round - whole_rounds()];
      batches.insert(batches.end(), own.begin(), own.end());
    }
  }
  return batches;
}

}  // namespace snugbatch::detail

// A list in the padded or flat layout: each lap is sorted by the loader's keys, and cut greedily.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "common/huge_pages.hpp"
#include "common/vectorised.hpp"
#include "mix/list_plan.hpp"

namespace snugbatch::detail {
namespace {

class OrderPlanner {
 public:
  OrderPlanner(const ListRules& rules, PieceList pieces)
      : rules_(rules),
        setup_(rules.setup()),
        options_(rules.options()),
        plan_{std::move(pieces)},
        lengths_{plan_.pieces.lengths.data(), plan_.pieces.size(), setup_.sequences},
        waiting_(setup_.buckets.size()) {
    const auto noise = static_cast<u64>(std::ldexp(options_.noise, 32));
    tables_ =
        make_open_key_tables(setup_.buckets, *options_.group_by_length, noise, batches_sorted_together());
    keys_ = {lengths_, tables_.buckets.data(), static_cast<u32>(tables_.buckets.size()),
             tables_.table.empty() ? nullptr : tables_.table.data(), noise};
  }

  ListPlan plan() && {
    reserve_huge(plan_.order, plan_.pieces.size());
    const std::vector<u32> dropped = choose_dropped();
    u32 begin = 0;
    for (const u32& end : plan_.pieces.lap_ends) {
      lap_.resize(end - begin);
      std::iota(lap_.begin(), lap_.end(), std::exchange(begin, end));
      if (!dropped.empty())
        std::erase_if(lap_, [&](u32 piece) { return std::ranges::binary_search(dropped, piece); });
      sort_lap();
      // A batch that spans two laps of one bucket keeps their order. With several it would not, so a lap ends
      // its batches, unless only full ones are wanted.
      cut_lap(/*ends_batches=*/&end == &plan_.pieces.lap_ends.back() ||
              (waiting_.size() > 1 && !options_.drop_last));
    }
    return std::move(plan_);
  }

 private:
  [[nodiscard]] u32 bucket_of(u32 piece) const {
    return last_starting_by(keys_.buckets, keys_.bucket_count, lengths_.size(piece));
  }

  [[nodiscard]] u64 batches_sorted_together() const {
    const u64 count = plan_.pieces.size();
    const u64 together = std::min(count / std::max<u64>(plan_.pieces.lap_ends.size(), 1),
                                  static_cast<u64>(options_.sort_window.value_or(kMaxExamples)));
    const u64 tokens = static_cast<u64>(plan_.pieces.totals.tokens) / std::max<u64>(count, 1) * together;
    return std::max(together / setup_.buckets.front().rows,
                    setup_.budget.cells > 0 ? tokens / setup_.budget.cells : 0);
  }

  // What `drop_last` takes from each bucket, at random. Rising.
  [[nodiscard]] std::vector<u32> choose_dropped() const {
    if (!options_.drop_last || !setup_.tiles.empty()) return {};
    std::vector<u32> surplus(waiting_.size());
    for (u32 piece = 0; piece < plan_.pieces.size(); ++piece) ++surplus[bucket_of(piece)];
    for (const Bucket& bucket : setup_.buckets) surplus[bucket.number] %= bucket.rows;
    std::vector<u32> dropped;
    const Permutation permutation(std::max(plan_.pieces.size(), 1U), key_for(Use::drop, rules_.key));
    for (u32 i = 0, count = std::reduce(surplus.begin(), surplus.end()); dropped.size() < count; ++i) {
      const u32 piece = permutation(i);
      if (u32& left = surplus[bucket_of(piece)]; left > 0) {
        --left;
        dropped.push_back(piece);
      }
    }
    std::ranges::sort(dropped);
    return dropped;
  }

  template <class Key>
  void sort(std::span<u32> pieces, const Key& key_of) {
    sort_keys_.resize(pieces.size());
    run_vectorised([&] { std::ranges::transform(pieces, sort_keys_.begin(), key_of); });
    sort_on_host(*rules_.host, sort_keys_, pieces, 32);
  }

  // Neighbouring laps and windows run in opposite directions, so that a batch that spans two needs little
  // padding.
  void sort_by_keys(std::span<u32> pieces, const KeyRule& rule, Use use, bool backwards) {
    sort(pieces, [rule, key = key_for(use, rules_.key), flip = backwards ? kNone : 0](u32 piece) {
      return rule.key(piece, draw(key, piece)) ^ flip;
    });
  }

  void sort_lap() {
    if (setup_.input_order) {
      if (waiting_.size() > 1) sort(lap_, [&](u32 piece) { return bucket_of(piece); });
    } else if (!options_.sort_window) {
      sort_by_keys(lap_, keys_, Use::noise, options_.shuffle && laps_ % 2 == 1);
    } else {
      KeyRule random = keys_;
      random.table = nullptr;
      sort_by_keys(lap_, random, Use::noise, false);
      const auto window = static_cast<std::size_t>(*options_.sort_window);
      for (std::size_t first = 0; first < lap_.size();) {
        const std::size_t size = std::min(window - ((sorted_ + first) % window), lap_.size() - first);
        sort_by_keys(std::span(lap_).subspan(first, size), keys_, Use::window,
                     (sorted_ + first) / window % 2 == 1);
        first += size;
      }
    }
    sorted_ += lap_.size();
    ++laps_;
  }

  void cut_lap(bool ends_batches) {
    for (auto first = lap_.begin(); first != lap_.end();) {
      const u32 bucket = bucket_of(*first);
      const auto end =
          std::partition_point(first, lap_.end(), [&](u32 piece) { return bucket_of(piece) == bucket; });
      waiting_[bucket].insert(waiting_[bucket].end(), first, end);
      first = end;
    }
    for (const Bucket& bucket : setup_.buckets) cut_waiting(bucket, ends_batches);
  }

  void cut_waiting(const Bucket& bucket, bool all) {
    std::vector<u32>& pieces = waiting_[bucket.number];
    const bool has_fillers = options_.fixed_shapes && !setup_.budget.summed;
    const u32 most_rows = static_cast<u32>(std::min<i64>(bucket.rows, rules_.most.pieces));
    const u32 start = plan_.rows();
    std::span<const u32> rest = pieces;
    while (!rest.empty()) {
      const u32 rows = rows_that_fit(rest.first(std::min<std::size_t>(rest.size(), most_rows)));
      if (rows == rest.size() && rows < most_rows && !all) break;
      const u32 taken = has_fillers ? rows : setup_.budget.preferred_rows(rows);
      plan_.first_rows.push_back(plan_.rows() + taken);
      rest = rest.subspan(taken);
    }
    const auto end = pieces.end() - std::ssize(rest);
    plan_.order.insert(plan_.order.end(), pieces.begin(), end);
    pieces.erase(pieces.begin(), end);
    if (plan_.rows() > start && (plan_.buckets.empty() || plan_.buckets.back().number != bucket.number))
      plan_.buckets.emplace_back(bucket).start = start;
  }

  [[nodiscard]] u32 rows_that_fit(std::span<const u32> pieces) const {
    if (setup_.tiles.empty()) return static_cast<u32>(pieces.size());
    const GreedyRule rule{setup_.budget, lengths_};
    std::array<u32, kMaxSequences> values{};
    u32 rows = 0;
    for (; rows < pieces.size(); ++rows) {
      u64 cost = 0;
      for (u32 channel = 0; channel < rule.channels(); ++channel) {
        values[channel] = rule.combine(values[channel], rule.slot_value(channel, pieces[rows]));
        cost += rule.cost(values[channel]);
      }
      if (rows > 0 && !rule.fits(rows + 1, cost)) break;
    }
    return rows;
  }

  const ListRules& rules_;
  const PlanSetup& setup_;
  const PlanOptions& options_;
  ListPlan plan_;
  LengthTable lengths_;
  KeyTables tables_;
  KeyRule keys_;
  std::vector<u32> lap_;
  std::vector<u32> sort_keys_;
  std::vector<std::vector<u32>> waiting_;  // For each bucket, sorted pieces that are in no batch yet.
  std::size_t sorted_ = 0;
  u32 laps_ = 0;
};

}  // namespace

ListPlan plan_in_order(const ListRules& rules, PieceList pieces) {
  return OrderPlanner(rules, std::move(pieces)).plan();
}

}  // namespace snugbatch::detail

// A list in the padded or flat layout: each lap is sorted by the loader's keys, and cut greedily.
#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <numeric>

#include "common/huge_pages.hpp"
#include "common/vectorised.hpp"
#include "mix/list_plan.hpp"

namespace snugbatch::detail {
namespace {

// A bucket's sorted pieces that are in no batch yet. The first `rows` fit one, with these channels of a
// `GreedyRule`.
struct Waiting {
  std::vector<u32> pieces;
  u32 rows = 0;
  std::array<u32, kMaxSequences> values{};
};

class OrderPlanner {
 public:
  OrderPlanner(const ListRules& rules, PieceList pieces)
      : rules_(rules),
        setup_(rules.setup()),
        options_(rules.options()),
        plan_{std::move(pieces)},
        lengths_{plan_.pieces.lengths.data(), plan_.pieces.size(), setup_.sequences},
        waiting_(setup_.buckets.size()) {
    for (const Bucket& bucket : setup_.buckets) longest_.push_back(std::ranges::max(bucket.longest));
    if (!setup_.input_order && plan_.pieces.size() > 0) make_keys();
  }

  ListPlan plan() && {
    reserve_huge(plan_.order, plan_.pieces.size());
    const std::vector<u32> dropped = choose_dropped();
    u32 begin = 0;
    for (const u32& end : plan_.pieces.lap_ends) {
      sort_lap(std::exchange(begin, end), end, dropped);
      // A batch that spans two laps of one bucket keeps their order. With several it would not, so a lap ends
      // its batches, unless only full ones are wanted.
      cut_lap(/*ends_batches=*/&end == &plan_.pieces.lap_ends.back() ||
              (waiting_.size() > 1 && !options_.drop_last));
    }
    return std::move(plan_);
  }

 private:
  [[nodiscard]] u32 bucket_of_size(u32 size) const {
    return static_cast<u32>(std::ranges::lower_bound(longest_, size) - longest_.begin());
  }
  [[nodiscard]] u32 bucket_of(u32 piece) const { return bucket_of_size(lengths_.size(piece)); }

  [[nodiscard]] Histogram make_histogram() const {
    std::vector<u32> common(std::min<std::size_t>(longest_.back(), plan_.pieces.size()) + 1);
    std::map<u32, u32> rare;
    const LengthTable lengths = lengths_;
    for (i64 piece = 0; piece < lengths.stride; ++piece) {
      const u32 size = lengths.size(piece);
      ++(size < common.size() ? common[size] : rare[size]);
    }
    Histogram histogram;
    u32 start = 0;
    const auto add = [&](u32 size, u32 count) {
      if (count > 0) histogram.push_back({size, std::exchange(start, start + count), count});
    };
    for (u32 size = 0; size < common.size(); ++size) add(size, common[size]);
    for (const auto& [size, count] : rare) add(size, count);
    return histogram;
  }

  // From this list's own sizes, so that the keys of each lap are spread evenly too.
  void make_keys() {
    const Histogram histogram = make_histogram();
    std::vector<Bucket> buckets;
    for (u32 i = 0; i < histogram.size(); ++i) {
      const u32 number = bucket_of_size(histogram[i].size);
      if (buckets.empty() || buckets.back().number != number)
        buckets.push_back({.first_piece = histogram[i].start, .number = number, .first_class = i});
      buckets.back().count += histogram[i].count;
      ++buckets.back().classes;
    }
    const auto noise = static_cast<u64>(std::ldexp(options_.noise, 32));
    tables_ =
        make_key_tables(histogram, buckets, *options_.group_by_length, noise, batches_sorted_together());
    keys_ = {lengths_,
             tables_.buckets.data(),
             static_cast<u32>(tables_.buckets.size()),
             tables_.table.empty() ? nullptr : tables_.table.data(),
             noise,
             setup_.others_scale};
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
    std::ranges::transform(pieces, sort_keys_.begin(), key_of);
    sort_on_host(*rules_.host, sort_keys_, pieces, 32);
  }

  void sort_by_keys(u32 begin, u32 end, KeyRule rule, bool backwards) {
    sort_keys_.resize(end - begin);
    run_vectorised([rule, begin, end, keys = sort_keys_.data(), key = key_for(Use::noise, rules_.key),
                    flip = backwards ? kNone : 0] {
      const BucketKeys first = rule.buckets[0];
      // The usual case gets a loop of its own, without the rule's tests.
      if (rule.table != nullptr && rule.lengths.sequences == 1 && rule.bucket_count == 1) {
        for (u64 i = begin; i < end; ++i)
          keys[i - begin] =
              rule.key(static_cast<u32>(i), rule.lengths.lengths[i], first, draw(key, i)) ^ flip;
      } else {
        for (u32 i = begin; i < end; ++i) keys[i - begin] = rule.key(i, draw(key, i)) ^ flip;
      }
    });
    sort_spread_keys(*rules_.host, sort_keys_, begin, lap_.data());
  }

  // Neighbouring laps and windows run in opposite directions, so that a batch that spans two needs little
  // padding.
  void sort_lap(u32 begin, u32 end, std::span<const u32> dropped) {
    lap_.resize(end - begin);
    if (setup_.input_order) {
      std::iota(lap_.begin(), lap_.end(), begin);
      if (waiting_.size() > 1) sort(lap_, [&](u32 piece) { return bucket_of(piece); });
    } else {
      KeyRule first = keys_;
      if (options_.sort_window) first.table = nullptr;  // The windows themselves are random.
      sort_by_keys(begin, end, first, options_.shuffle && laps_++ % 2 == 1);
    }
    if (!dropped.empty())
      std::erase_if(lap_, [&](u32 piece) { return std::ranges::binary_search(dropped, piece); });
    const auto window = static_cast<std::size_t>(options_.sort_window.value_or(0));
    for (std::span<u32> rest = lap_; window > 0 && !rest.empty();) {
      const std::size_t size = std::min(window - (sorted_ % window), rest.size());
      const u32 flip = sorted_ / window % 2 == 1 ? kNone : 0;
      sort(rest.first(size),
           [&](u32 piece) { return keys_.key(piece, draw(key_for(Use::window, rules_.key), piece)) ^ flip; });
      rest = rest.subspan(size);
      sorted_ += size;
    }
  }

  void cut_lap(bool ends_batches) {
    for (auto first = lap_.begin(); first != lap_.end();) {
      const u32 bucket = bucket_of(*first);
      const auto end =
          std::partition_point(first, lap_.end(), [&](u32 piece) { return bucket_of(piece) == bucket; });
      waiting_[bucket].pieces.insert(waiting_[bucket].pieces.end(), first, end);
      first = end;
    }
    for (const Bucket& bucket : setup_.buckets) cut_waiting(bucket, ends_batches);
  }

  void cut_waiting(const Bucket& bucket, bool all) {
    Waiting& waiting = waiting_[bucket.number];
    std::vector<u32>& pieces = waiting.pieces;
    const bool has_fillers = options_.fixed_shapes && !setup_.budget.summed;
    const u32 most_rows = static_cast<u32>(std::min<i64>(bucket.rows, rules_.most.pieces));
    const u32 start = plan_.rows();
    std::span<const u32> rest = pieces;
    while (!rest.empty()) {
      const u32 rows = rows_that_fit(waiting, rest.first(std::min<std::size_t>(rest.size(), most_rows)));
      if (rows == rest.size() && rows < most_rows && !all) break;
      const u32 taken = has_fillers ? rows : setup_.budget.preferred_rows(rows);
      plan_.first_rows.push_back(plan_.rows() + taken);
      rest = rest.subspan(taken);
      waiting.rows = 0;
      waiting.values = {};
    }
    const auto end = pieces.end() - std::ssize(rest);
    plan_.order.insert(plan_.order.end(), pieces.begin(), end);
    pieces.erase(pieces.begin(), end);
    if (plan_.rows() > start && (plan_.buckets.empty() || plan_.buckets.back().number != bucket.number))
      plan_.buckets.emplace_back(bucket).start = start;
  }

  [[nodiscard]] u32 rows_that_fit(Waiting& waiting, std::span<const u32> pieces) const {
    if (setup_.tiles.empty()) return static_cast<u32>(pieces.size());
    const GreedyRule rule{setup_.budget, lengths_};
    std::array<u32, kMaxSequences> values = waiting.values;
    u32 rows = waiting.rows;
    for (; rows < pieces.size(); ++rows) {
      u64 cost = 0;
      for (u32 channel = 0; channel < rule.channels(); ++channel) {
        values[channel] = rule.combine(values[channel], rule.slot_value(channel, pieces[rows]));
        cost += rule.cost(channel, values[channel], rows + 1);
      }
      if (rows > 0 && !rule.fits(rows + 1, cost)) break;
    }
    waiting.values = values;
    return waiting.rows = rows;
  }

  const ListRules& rules_;
  const PlanSetup& setup_;
  const PlanOptions& options_;
  ListPlan plan_;
  LengthTable lengths_;
  std::vector<u32> longest_;  // Of each bucket.
  KeyTables tables_;
  KeyRule keys_;
  std::vector<u32> lap_;
  std::vector<u32> sort_keys_;
  std::vector<Waiting> waiting_;
  std::size_t sorted_ = 0;
  u32 laps_ = 0;
};

}  // namespace

ListPlan plan_in_order(const ListRules& rules, PieceList pieces) {
  return OrderPlanner(rules, std::move(pieces)).plan();
}

}  // namespace snugbatch::detail

// Instead of limiting the number of buckets, we charge a price for each. The cheapest cover at one price
// takes one pass over the widths. Each further bucket saves no more cells than the one before, so there is a
// price at which the wanted number is among the cheapest, and a few passes find it.
#include <algorithm>
#include <span>
#include <vector>

#include "plan/budget.hpp"
#include "plan/histogram.hpp"

namespace snugbatch::detail {
namespace {

struct Cover {
  u32 buckets = 0;
  u64 cells = 0;
};

// A bucket from `start` to `end` holds the pieces of widths[start] to widths[end - 1].
class PricedCovers {
 public:
  PricedCovers(std::span<const u64> widths, std::span<const u64> pieces_before)
      : widths_(widths),
        pieces_before_(pieces_before),
        cost_(widths.size() + 1),
        buckets_(widths.size() + 1) {}

  // The cheapest cover of all widths. Among equally cheap ones, it has the most buckets.
  Cover solve(u64 price) {
    price_ = price;
    // The starts that may still be best for the last bucket: the lower convex hull of the points
    // (pieces_before, cost). As the bucket widens, the best start only moves right.
    std::vector<u32> hull{0};
    std::size_t best = 0;
    for (u32 end = 1; end <= widths_.size(); ++end) {
      while (best + 1 < hull.size() && cost_via(hull[best + 1], end) <= cost_via(hull[best], end)) ++best;
      cost_[end] = cost_via(hull[best], end);
      buckets_[end] = buckets_[hull[best]] + 1;
      while (best + 1 < hull.size() && !lies_below(hull[hull.size() - 2], hull.back(), end)) hull.pop_back();
      hull.push_back(end);
    }
    return {buckets_.back(), cost_.back() - (price * buckets_.back())};
  }

  // The widths of a cover with `count` buckets, which must be among the cheapest at the last price. Ties go
  // to the earliest start, from the last bucket to the first. Saved states rely on that choice.
  [[nodiscard]] std::vector<i64> choose(u32 count) const {
    std::vector<i64> chosen(count);
    auto end = static_cast<u32>(widths_.size());
    for (u32 bucket = count; bucket-- > 0;) {
      chosen[bucket] = static_cast<i64>(widths_[end - 1]);
      // No cheapest cover of fewer widths than this has enough buckets.
      auto start = static_cast<u32>(std::ranges::lower_bound(buckets_, bucket) - buckets_.begin());
      while (cost_via(start, end) != cost_[end]) ++start;
      end = start;
    }
    return chosen;
  }

 private:
  [[nodiscard]] u64 cost_via(u32 start, u32 end) const {
    return cost_[start] + price_ + (widths_[end - 1] * (pieces_before_[end] - pieces_before_[start]));
  }

  // Whether the middle point lies below the line through the other two.
  [[nodiscard]] bool lies_below(u32 left, u32 middle, u32 right) const {
    return u128{cost_[middle] - cost_[left]} * (pieces_before_[right] - pieces_before_[middle]) <
           u128{cost_[right] - cost_[middle]} * (pieces_before_[middle] - pieces_before_[left]);
  }

  std::span<const u64> widths_;
  std::span<const u64> pieces_before_;
  u64 price_ = 0;
  std::vector<u64> cost_;     // Cells and prices of the cheapest cover of the first i widths.
  std::vector<u32> buckets_;  // The most buckets that such a cover has. It never falls as i grows.
};

}  // namespace

std::vector<i64> optimal_widths(std::span<const SizeClass> histogram, i64 count, u32 multiple) {
  const Budget rounding{.width_multiple = multiple};
  std::vector<u64> widths;
  std::vector<u64> pieces_before{0};
  u64 fewest_cells = 0;
  for (const SizeClass& each : histogram) {
    if (widths.empty() || widths.back() != rounding.width(each.size)) {
      widths.push_back(rounding.width(each.size));
      pieces_before.push_back(pieces_before.back());
    }
    pieces_before.back() += each.count;
    fewest_cells += widths.back() * each.count;
  }
  if (std::ssize(widths) <= count) return {widths.begin(), widths.end()};

  // `count` lies between two known covers. The next price is what a bucket saves between them on average,
  // rounded up. That finds a cover between the two, unless all from one to the other are equally cheap.
  PricedCovers covers(widths, pieces_before);
  Cover fewer{1, widths.back() * pieces_before.back()};
  Cover more{static_cast<u32>(widths.size()), fewest_cells};
  while (true) {
    const u64 gap = more.buckets - fewer.buckets;
    const Cover found = covers.solve((fewer.cells - more.cells + gap - 1) / gap);
    if (found.buckets == count || found.buckets >= more.buckets)
      return covers.choose(static_cast<u32>(count));
    (found.buckets < count ? fewer : more) = found;
  }
}

}  // namespace snugbatch::detail

#include <algorithm>
#include <limits>

#include "plan/budget.hpp"
#include "plan/histogram.hpp"

namespace snugbatch::detail {
namespace {

// One row of the dynamic programme: the cheapest way to cover the first `end` widths with one more bucket.
// The best start of the last bucket never moves left as `end` grows, so halving `end` halves the search.
struct Layer {
  const std::vector<u64>& widths;
  const std::vector<u64>& pieces_before;
  const std::vector<u64>& previous;
  std::vector<u64> cost;
  std::vector<u32> start;

  // NOLINTNEXTLINE(misc-no-recursion): the depth is logarithmic.
  void solve(u32 first_end, u32 last_end, u32 first_start, u32 last_start) {
    if (first_end > last_end) return;
    const u32 end = first_end + ((last_end - first_end) / 2);
    cost[end] = std::numeric_limits<u64>::max();
    for (u32 from = first_start; from <= std::min(last_start, end - 1); ++from) {
      const u64 total = previous[from] + (widths[end - 1] * (pieces_before[end] - pieces_before[from]));
      if (total < cost[end]) {
        cost[end] = total;
        start[end] = from;
      }
    }
    solve(first_end, end - 1, first_start, start[end]);
    solve(end + 1, last_end, start[end], last_start);
  }
};

}  // namespace

std::vector<i64> optimal_widths(std::span<const SizeClass> histogram, i64 count, u32 multiple) {
  const Budget rounding{.width_multiple = multiple};
  std::vector<u64> widths;
  std::vector<u64> pieces_before{0};
  for (const SizeClass& each : histogram) {
    if (widths.empty() || widths.back() != rounding.width(each.size)) {
      widths.push_back(rounding.width(each.size));
      pieces_before.push_back(pieces_before.back());
    }
    pieces_before.back() += each.count;
  }
  if (std::ssize(widths) <= count) return {widths.begin(), widths.end()};

  const auto total = static_cast<u32>(widths.size());
  std::vector<u64> cost(total + 1);
  std::vector<std::vector<u32>> starts;
  for (u32 buckets = 1; buckets <= count; ++buckets) {
    Layer layer{widths, pieces_before, cost, std::vector<u64>(total + 1), std::vector<u32>(total + 1)};
    layer.solve(buckets, total, buckets - 1, buckets == 1 ? 0 : total - 1);
    cost = std::move(layer.cost);
    starts.push_back(std::move(layer.start));
  }
  std::vector<i64> chosen(starts.size());
  u32 end = total;
  for (std::size_t bucket = starts.size(); bucket-- > 0; end = starts[bucket][end]) {
    chosen[bucket] = static_cast<i64>(widths[end - 1]);
  }
  return chosen;
}

}  // namespace snugbatch::detail

// Flat parts. The budget counts cells while the cost counts attention too, so a part of long examples must
// hold fewer tokens than a part of short ones. Examples go, longest first, to the cheapest part with room.
// Exchanges then take cost from the costliest part.
#include <algorithm>
#include <functional>
#include <queue>
#include <set>

#include "micro/partition.hpp"

namespace snugbatch::detail {
namespace {

constexpr double kEvenEnough = 1.025;  // The costliest part over the mean. Beyond it, a few parts are added.
constexpr double kNearlyEqual = 1.01;  // Exchanges stop here.

struct Item {
  u64 cost = 0;
  u32 cells = 0;
  u32 example = kNone;
};

struct Part {
  u64 cost = 0;
  u64 cells = 0;
  std::vector<Item> items{};

  void add(const Item& item) {
    cost += item.cost;
    cells += item.cells;
    items.push_back(item);
  }

  Item take(std::size_t index) {
    const Item item = std::exchange(items[index], items.back());
    items.pop_back();
    cost -= item.cost;
    cells -= item.cells;
    return item;
  }
};

using Plan = std::vector<Part>;
using Ranked = std::pair<u64, u32>;  // A part's cost or cells, and its number.
using LeastFirst = std::priority_queue<Ranked, std::vector<Ranked>, std::greater<>>;

class Balancer {
 public:
  Balancer(std::vector<Item> items, const PartRule& rule)
      : items_(std::move(items)), room_(rule.budget.cells), most_items_(rule.most_examples) {
    std::ranges::sort(items_, [](const Item& a, const Item& b) {
      return std::tie(b.cells, b.cost, a.example) < std::tie(a.cells, a.cost, b.example);
    });
    u64 cells = 0;
    for (const Item& item : items_) {
      cells += item.cells;
      cost_ += static_cast<double>(item.cost);
      dearest_ = std::max(dearest_, static_cast<double>(item.cost));
    }
    bound_ = static_cast<u32>(std::max(divide_up(cells, room_), divide_up(items_.size(), most_items_)));
  }

  [[nodiscard]] Plan few_parts() const {
    Plan best = fewest_parts();
    even_out(best);
    if (is_even(best)) return best;
    // Full parts leave no room for exchanges. A small call gains less from a further part than it loses.
    u32 too_many = bound_ + (bound_ * 3 / 100) + (bound_ >= 8 ? 1 : 0) + 1;
    for (auto too_few = static_cast<u32>(best.size()); too_few + 1 + (bound_ / 500) < too_many;) {
      const u32 count = (too_few + too_many) / 2;
      Plan plan = deal(count);
      if (!plan.empty()) even_out(plan);
      const bool even = !plan.empty() && is_even(plan);
      (even ? too_many : too_few) = count;
      if (even || (!plan.empty() && !is_even(best) && time_of(plan) < time_of(best))) best = std::move(plan);
    }
    return best;
  }

  [[nodiscard]] Plan exactly(u32 count) const {
    Plan plan = deal(count);
    if (plan.empty()) plan = fewest_parts();
    plan.resize(count);
    even_out(plan);
    return plan;
  }

 private:
  // What the costliest of so many parts must cost.
  [[nodiscard]] double ideal_cost(const Plan& plan) const {
    return std::max(cost_ / static_cast<double>(plan.size()), dearest_);
  }

  static double greatest_cost(const Plan& plan) {
    return static_cast<double>(std::ranges::max_element(plan, {}, &Part::cost)->cost);
  }

  // If each part had to wait for another rank's costliest.
  static double time_of(const Plan& plan) { return greatest_cost(plan) * static_cast<double>(plan.size()); }

  [[nodiscard]] bool is_even(const Plan& plan) const {
    return greatest_cost(plan) <= kEvenEnough * ideal_cost(plan);
  }

  // Empty if some example finds no room.
  [[nodiscard]] Plan deal(u32 count) const {
    Plan plan(count);
    for (Part& part : plan) part.items.reserve((items_.size() / count) + 2);
    LeastFirst open;      // By cost.
    LeastFirst too_full;  // By cells. A shorter example may still fit.
    for (u32 part = 0; part < count; ++part) open.emplace(0, part);
    for (const Item& item : items_) {
      for (; !too_full.empty() && too_full.top().first + item.cells <= room_; too_full.pop())
        open.emplace(plan[too_full.top().second].cost, too_full.top().second);
      for (; !open.empty() && plan[open.top().second].cells + item.cells > room_; open.pop())
        too_full.emplace(plan[open.top().second].cells, open.top().second);
      if (open.empty()) return {};
      const u32 part = open.top().second;
      open.pop();
      plan[part].add(item);
      if (plan[part].items.size() < most_items_) open.emplace(plan[part].cost, part);
    }
    return plan;
  }

  [[nodiscard]] Plan best_fit() const {
    Plan plan;
    std::set<Ranked> open;  // By the room that is left.
    for (const Item& item : items_) {
      auto found = open.lower_bound({item.cells, 0});
      if (found == open.end()) {
        found = open.emplace(room_, static_cast<u32>(plan.size())).first;
        plan.emplace_back();
      }
      auto entry = open.extract(found);
      Part& part = plan[entry.value().second];
      part.add(item);
      entry.value().first -= item.cells;
      if (part.items.size() < most_items_) open.insert(std::move(entry));
    }
    return plan;
  }

  // Best fit is tight when cells are the limit, and dealing when the number of examples is.
  [[nodiscard]] Plan fewest_parts() const {
    if (Plan plan = deal(bound_); !plan.empty()) return plan;
    Plan fewest = best_fit();
    if (Plan plan = deal(static_cast<u32>(fewest.size())); !plan.empty()) fewest = std::move(plan);
    for (u32 too_few = bound_; too_few + 1 < fewest.size();) {
      const u32 count = (too_few + static_cast<u32>(fewest.size())) / 2;
      if (Plan plan = deal(count); !plan.empty()) {
        fewest = std::move(plan);
      } else {
        too_few = count;
      }
    }
    return fewest;
  }

  // Gives `cheap` one example of `dear`, for none or one of its own, if both then cost less than `dear` did.
  bool exchange(Part& dear, Part& cheap) const {
    const std::size_t none = cheap.items.size();
    u64 least = dear.cost;
    std::optional<std::pair<std::size_t, std::size_t>> best;
    for (std::size_t i = 0; i < dear.items.size(); ++i) {
      for (std::size_t k = 0; k < std::min(none + 1, most_items_); ++k) {
        const Item& given = dear.items[i];
        const Item taken = k == none ? Item{} : cheap.items[k];
        if (cheap.cells + given.cells > room_ + taken.cells || dear.cells + taken.cells > room_ + given.cells)
          continue;
        const u64 cost = std::max(dear.cost - given.cost + taken.cost, cheap.cost - taken.cost + given.cost);
        if (cost < least) best = {i, k};
        least = std::min(least, cost);
      }
    }
    if (!best) return false;
    const Item given = dear.take(best->first);
    if (best->second != none) dear.add(cheap.take(best->second));
    cheap.add(given);
    return true;
  }

  // Also fills empty parts.
  void even_out(Plan& plan) const {
    const double goal = kNearlyEqual * ideal_cost(plan);
    std::set<Ranked> by_cost;
    for (u32 part = 0; part < plan.size(); ++part) by_cost.emplace(plan[part].cost, part);
    // Pairs of examples that may be tried, which bounds the time.
    i64 work = (64 * std::ssize(items_)) + 10'000;
    while (by_cost.size() > 1 &&
           (static_cast<double>(by_cost.rbegin()->first) > goal || by_cost.begin()->first == 0)) {
      const u32 dear = by_cost.extract(std::prev(by_cost.end())).value().second;
      if (plan[dear].items.size() < 2) continue;
      const auto other = std::ranges::find_if(by_cost, [&](const Ranked& each) {
        Part& cheap = plan[each.second];
        work -= std::ssize(plan[dear].items) * std::ssize(cheap.items);
        return (work >= 0 || cheap.items.empty()) && exchange(plan[dear], cheap);
      });
      if (other == by_cost.end()) return;
      const u32 cheap = by_cost.extract(other).value().second;
      by_cost.insert({{plan[dear].cost, dear}, {plan[cheap].cost, cheap}});
    }
  }

  std::vector<Item> items_;
  u64 room_;
  std::size_t most_items_;
  u32 bound_ = 0;  // No plan has fewer parts.
  double cost_ = 0;
  double dearest_ = 0;
};

}  // namespace

Parts balance_flat(const LengthTable& lengths, u32 examples, const PartRule& rule, std::optional<u32> count) {
  std::vector<Item> items(examples);
  for (u32 i = 0; i < examples; ++i) {
    items[i].example = i;
    for (u32 s = 0; s < lengths.sequences; ++s) {
      items[i].cost += rule.cost(lengths.at(s, i));
      items[i].cells += rule.budget.summed_cost(lengths.at(s, i), lengths.sequences);
    }
    items[i].cost = std::max<u64>(items[i].cost, 1);  // So that only an empty part costs nothing.
  }
  const Balancer balancer(std::move(items), rule);
  Plan plan = count ? balancer.exactly(*count) : balancer.few_parts();
  std::ranges::stable_sort(plan, std::greater<>(), &Part::cost);
  Parts parts(plan.size());
  for (std::size_t i = 0; i < plan.size(); ++i) {
    parts[i].resize(plan[i].items.size());
    std::ranges::transform(plan[i].items, parts[i].begin(), &Item::example);
  }
  return parts;
}

}  // namespace snugbatch::detail

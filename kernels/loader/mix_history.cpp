#include "loader/mix_history.hpp"

#include <algorithm>
#include <ranges>

namespace snugbatch::detail {
namespace {

constexpr i64 kMostEpochsWalked = 10'000;

// Those that are in force at `epoch` or later, latest first.
WeightHistory changes_from(const WeightHistory& history, i64 epoch) {
  WeightHistory changes;
  for (const auto& [from, weights] : history | std::views::reverse) {
    if (changes.empty() || greater(from, epoch) < changes.back().epoch)
      changes.push_back({greater(from, epoch), weights});
  }
  return changes;
}

}  // namespace

std::vector<double> weights_at(const WeightHistory& history, i64 epoch) {
  const auto found = std::ranges::find_if(history | std::views::reverse,
                                          [&](const auto& each) { return each.epoch <= epoch; });
  return found == history.rend() ? std::vector<double>{} : found->weights;
}

WeightHistory with_change(WeightHistory history, i64 epoch, std::vector<double> weights) {
  if (history.back().epoch > epoch || history.back().weights != weights)
    history.push_back({epoch, std::move(weights)});
  return history;
}

void check_history(const WeightHistory& history, const Mixer& mixer) {
  if (history.empty() || history.front().epoch != 0)
    refuse("the state's weights are damaged: they must start at epoch 0");
  const std::vector<u64> own = mixer.shares(mixer.first_weights());
  bool had_own = false;
  for (const auto& [epoch, weights] : history) had_own |= mixer.shares(weights) == own;
  if (!had_own) {
    refuse(
        "this state is from a mix that never had this loader's weights. Give the weights of the saved run, "
        "and change them with set_weights once the state is loaded");
  }
}

void require_changes_in(const WeightHistory& saved, const WeightHistory& own, const Mixer& mixer) {
  for (const auto& change : own | std::views::drop(1)) {
    const auto is_same = [&](const auto& each) {
      return each.epoch == change.epoch && mixer.shares(each.weights) == mixer.shares(change.weights);
    };
    if (std::ranges::any_of(saved, is_same)) continue;
    refuse("set_weights gave this loader weights for epoch ", change.epoch,
           ", which the state lacks and would undo; call set_weights after loading the state");
  }
}

void count_batches_from(const WeightHistory& history, i64 epoch, Mixer& mixer, Runtime& host) {
  for (const auto& [from, weights] : changes_from(history, epoch)) mixer.count_batches(weights, host);
}

Walk walk_on(Walk walk, i64 from, i64 to, const WeightHistory& history, Mixer& mixer, Runtime& host) {
  if (to - from > kMostEpochsWalked) {
    refuse("set_epoch is ", to, ", but a mix gets there by planning each epoch from ", from,
           " on, and at most ", kMostEpochsWalked, " of them; load a saved state instead");
  }
  count_batches_from(history, from, mixer, host);
  for (i64 epoch = from; epoch < to; ++epoch)
    walk = mixer.plan(epoch, weights_at(history, epoch), walk, host).end;
  return walk;
}

Fingerprint describe_mix(const WeightHistory& history, i64 epoch, const Walk& walk, const Mixer& mixer) {
  std::string weights;
  for (const auto& [from, own] : changes_from(history, epoch))
    weights += text(weights.empty() ? "" : " and ", checksum(mixer.shares(own)), " from epoch ", from);
  return {{"the checksum of the weights", weights},
          {"the checksum of what each source has given", text(checksum(flatten_walk(walk)))}};
}

std::vector<i64> flatten_walk(const Walk& walk) {
  if (walk.cursors.empty()) return {};
  std::vector<i64> numbers{walk.lag};
  for (const auto& [drawn, skip, owed] : walk.cursors) numbers.insert(numbers.end(), {drawn, skip, owed});
  return numbers;
}

Walk parse_walk(std::span<const i64> numbers) {
  if (numbers.size() % 3 != 1) refuse("the state's walk is damaged: it has ", numbers.size(), " numbers");
  Walk walk{.lag = numbers.front()};
  for (std::size_t i = 1; i < numbers.size(); i += 3)
    walk.cursors.push_back({numbers[i], numbers[i + 1], numbers[i + 2]});
  return walk;
}

}  // namespace snugbatch::detail

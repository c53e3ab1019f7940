#include "loader/mix_history.hpp"

#include <algorithm>

namespace snugbatch::detail {
namespace {

constexpr i64 kMostEpochsWalked = 10'000;

}  // namespace

std::vector<double> weights_at(const WeightHistory& history, i64 epoch) {
  if (history.empty()) return {};
  return std::prev(std::ranges::upper_bound(history, epoch, {}, &LoaderState::WeightChange::epoch))->weights;
}

WeightHistory with_change(WeightHistory history, i64 epoch, std::vector<double> weights) {
  while (history.size() > 1 && history.back().epoch >= epoch) history.pop_back();
  if (history.back().weights != weights) history.push_back({epoch, std::move(weights)});
  return history;
}

void check_history(const WeightHistory& history, const Mixer& mixer) {
  if (history.empty() || history.front().epoch != 0 ||
      !std::ranges::is_sorted(history, {}, &LoaderState::WeightChange::epoch))
    refuse("the state's weights are damaged: their epochs must rise from 0");
  const std::vector<u64> own = mixer.shares(mixer.first_weights());
  // Without weights, a loader's are the sources' sizes, which a resize may change.
  bool had_own = mixer.planner().setup.options.weights.empty();
  for (const auto& [epoch, weights] : history) had_own |= mixer.shares(weights) == own;
  if (!had_own) {
    refuse(
        "this state is from a mix that never had this loader's weights. Make the loader with the weights of "
        "the "
        "saved run, load the state, and then call set_weights");
  }
}

void count_batches_from(const WeightHistory& history, i64 epoch, Mixer& mixer, Runtime& host) {
  mixer.count_batches(weights_at(history, epoch), host);
  for (const auto& [from, weights] : history) {
    if (from > epoch) mixer.count_batches(weights, host);
  }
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
  const auto checksum = [](const auto& numbers) {
    u64 hash = 0;
    for (const auto number : numbers) hash = draw(hash, static_cast<u64>(number));
    return hash;
  };
  std::string weights = text(checksum(mixer.shares(weights_at(history, epoch))));
  for (const auto& [from, later] : history) {
    if (from > epoch) weights += text(", and from epoch ", from, " ", checksum(mixer.shares(later)));
  }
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

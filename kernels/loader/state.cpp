#include "loader/state.hpp"

#include <limits>
#include <utility>

#include "common/errors.hpp"
#include "loader/sizes.hpp"
#include "snugbatch/detail/batcher.hpp"

namespace snugbatch::detail {
namespace {

void check_stretches(std::span<const LoaderState::Stretch> progress) {
  for (const LoaderState::Stretch& stretch : progress) {
    require_within("the state's world_size", stretch.world_size, 1, kMaxWorldSize);
    require_within("the state's accumulation", stretch.accumulation, 1, kMaxExamples);
    require_within("the state's number of batches", stretch.batches, 1, kMaxExamples);
  }
}

}  // namespace

std::vector<i64> flatten_progress(std::span<const LoaderState::Stretch> progress) {
  std::vector<i64> numbers;
  for (const auto& [world_size, accumulation, batches] : progress)
    numbers.insert(numbers.end(), {world_size, accumulation, batches});
  return numbers;
}

std::vector<LoaderState::Stretch> parse_progress(std::span<const i64> numbers) {
  if (numbers.size() % 3 != 0)
    refuse("the saved state's progress has ", numbers.size(), " numbers, not triples");
  std::vector<LoaderState::Stretch> progress;
  for (std::size_t i = 0; i < numbers.size(); i += 3)
    progress.push_back({numbers[i], numbers[i + 1], numbers[i + 2]});
  return progress;
}

void check_state_version(i64 version) {
  if (version != 1 && version != 2)
    refuse("the saved state has version ", version, ", but this release reads versions 1 and 2");
}

void check_epoch(i64 epoch) { require_within("epoch", epoch, 0, std::numeric_limits<i64>::max() - 1); }

void check_state(const LoaderState& state) {
  check_state_version(state.version);
  // The planner has one version. A second would have to be passed to it, and saved by `state()`.
  if (const i64 own = LoaderState{}.plan_version; state.plan_version != own) {
    refuse("the state's plan_version is ", state.plan_version, ", but this release plans as version ", own,
           "; resume with the release that saved it, or start a new epoch with set_epoch");
  }
  check_epoch(state.epoch);
  check_stretches(state.progress);
  for (const LoaderState::Resize& resize : state.resizes) check_stretches(resize.progress);
}

void check_fingerprint(const Fingerprint& saved, const Fingerprint& own, ResumeOptions resume) {
  if (resume.resize) {
    require_same(without_sizes(saved), without_sizes(own),
                 ". A resize can change only the sizes of batches, buckets and rows");
    return;
  }
  const bool only_sizes = without_sizes(saved) == without_sizes(own);
  require_same(saved, own, only_sizes ? ". If that is meant, load the state with resize set to true" : "");
}

EpochStart start_of(const LoaderState& state, const Fingerprint& own) {
  EpochStart start{.number = state.epoch, .resizes = state.resizes, .earlier = state.progress};
  if (state.fingerprint != own && !start.earlier.empty())
    start.resizes.push_back({sizes_in(state.fingerprint), std::exchange(start.earlier, {})});
  return start;
}

}  // namespace snugbatch::detail

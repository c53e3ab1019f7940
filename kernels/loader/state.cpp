#include "common/errors.hpp"
#include "snugbatch/detail/batcher.hpp"

namespace snugbatch::detail {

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

}  // namespace snugbatch::detail

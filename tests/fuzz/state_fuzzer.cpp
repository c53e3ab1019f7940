// An input is a byte each for the recipe, the world size, the accumulation and the damage, then the epoch,
// and then stretches.
#include <algorithm>
#include <array>
#include <span>
#include <string>

#include "fuzz/harness.hpp"

namespace snugbatch::detail {
namespace {

using Stretch = LoaderState::Stretch;

constexpr Int kExamples = 61;
constexpr Int kAll = std::numeric_limits<Int>::max();

PlanOptions recipe_for(std::uint8_t choice) {
  const std::array<PlanOptions, 8> recipes = {{
      {.batch_size = 4},
      {.batch_size = 1, .shuffle = false},
      {.max_tokens = 24},
      {.max_tokens = 30, .layout = Layout::flat},
      {.batch_size = 2, .max_length = 12, .layout = Layout::packed},
      {.batch_size = 3, .sort_window = 12},
      {.max_tokens = 27, .num_buckets = 3, .fixed_shapes = true},
      {.max_tokens = 60, .quadratic_length = 8, .batch_size_multiple_of = 2},
  }};
  PlanOptions plan = recipes[choice % 8];
  plan.largest_first = (choice & 8) != 0;
  plan.drop_last = (choice & 48) == 48;
  return plan;
}

std::unique_ptr<Batcher> make_rank(PlanOptions plan, const Stretch& division, Int rank) {
  static HostRuntime runtime(1);
  static const CorpusData corpus = corpus_of(kExamples, 200, runtime);
  plan.rank = rank;
  plan.world_size = division.world_size;
  plan.accumulation = division.accumulation;
  return std::make_unique<Batcher>(corpus, plan, CollateOptions{}, Device{}, std::nullopt, host_runtimes());
}

void damage(LoaderState& state, std::uint8_t kind, std::string_view& input) {
  const auto entry = [&] {
    return std::next(state.fingerprint.begin(), take_byte(input) % std::ssize(state.fingerprint));
  };
  if (kind == 255) state.version = take_number(input);
  if (kind == 254) state.plan_version = take_number(input);
  if (kind == 253) state.fingerprint.erase(entry());
  if (kind == 252) entry()->second = input;
  if (kind == 251) state.fingerprint.emplace(input.substr(0, 12), input);
}

// Resumes every rank, and adds the examples of a stretch to `seen`.
void run_stretch(const PlanOptions& plan, const LoaderState& state, const Stretch& stretch, Ints& seen) {
  for (Int rank = 0; rank < stretch.world_size; ++rank) {
    const auto batcher = make_rank(plan, stretch, rank);
    batcher->load(state);
    require(batcher->state() == state, "the loaded state is saved differently");
    for (const Int example : take_examples(*batcher, stretch.batches)) seen.push_back(example);
  }
}

// A loader lengthens its last stretch rather than add one like it. Long histories only cost time here.
bool can_replay(std::span<const Stretch> progress) {
  const auto alike = [](const Stretch& a, const Stretch& b) {
    return a.world_size == b.world_size && a.accumulation == b.accumulation;
  };
  Int ranks = 0;
  for (const Stretch& stretch : progress) ranks += stretch.world_size;
  return ranks <= 12 && std::ranges::adjacent_find(progress, alike) == progress.end();
}

void check_epoch(const PlanOptions& plan, LoaderState state, const Stretch& rest) {
  Ints seen;
  run_stretch(plan, state, rest, seen);
  const bool replayed = can_replay(state.progress);
  while (replayed && !state.progress.empty()) {
    const Stretch last = state.progress.back();
    state.progress.pop_back();
    run_stretch(plan, state, last, seen);
  }
  std::ranges::sort(seen);
  require(std::ranges::adjacent_find(seen) == seen.end(), "an example came twice");
  require(seen.empty() || (seen.front() >= 0 && seen.back() < kExamples), "an example does not exist");
  require(!replayed || plan.drop_last || std::ssize(seen) == kExamples, "an example was lost");
}

}  // namespace

void try_input(std::string_view input) {
  const PlanOptions plan = recipe_for(take_byte(input));
  const Stretch rest{1 + (take_byte(input) % 5), 1 + (take_byte(input) % 3), kAll};
  const auto batcher = make_rank(plan, rest, 0);
  const LoaderState fresh = batcher->state();

  LoaderState state = fresh;
  damage(state, take_byte(input), input);
  state.epoch = take_number(input);
  while (!input.empty())
    state.progress.push_back({take_number(input), take_number(input), take_number(input)});

  if (is_refused([&] { batcher->load(state); })) {
    require(batcher->state() == fresh, "a refused state moved the loader");
  } else {
    state.version = fresh.version;  // A loader saves the lowest version that holds its state.
    check_epoch(plan, state, rest);
    const Report report = batcher->report();
    require(report.examples + report.dropped_examples == kExamples && report.dropped_examples >= 0 &&
                (plan.drop_last || report.dropped_examples == 0),
            "the report does not add up");
    take_examples(*batcher);
  }
  const Int epoch = batcher->epoch();
  const bool refused = is_refused([&] { take_examples(*batcher); });
  require(refused ? epoch == kAll : batcher->epoch() == epoch + 1, "the next epoch did not end");
}

}  // namespace snugbatch::detail

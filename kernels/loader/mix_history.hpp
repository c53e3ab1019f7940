// A mix's weights, from its first epoch to those that are still to come.
#pragma once

#include "mix/mixer.hpp"
#include "snugbatch/state.hpp"

namespace snugbatch::detail {

// In the order in which they were set, from the options' own on. Each entry overrides all earlier ones from
// its epoch on. None is removed, so a loader that was made with any of them can load the state.
using WeightHistory = std::vector<LoaderState::WeightChange>;

// Empty without a history.
std::vector<double> weights_at(const WeightHistory& history, i64 epoch);

// With `weights` from `epoch` on, in place of whatever was to come from there.
WeightHistory with_change(WeightHistory history, i64 epoch, std::vector<double> weights);

// Refuses a history that is damaged, or that never had the mixer's own weights.
void check_history(const WeightHistory& history, const Mixer& mixer);

// Refuses a saved history that lacks a change of the loader's own, which loading would silently undo.
void require_changes_in(const WeightHistory& saved, const WeightHistory& own, const Mixer& mixer);

// Has the mixer count the batches of `epoch` and of all later ones.
void count_batches_from(const WeightHistory& history, i64 epoch, Mixer& mixer, Runtime& host);

// Where the mix stands at epoch `to`, if it stood at `walk` at epoch `from`. It plans the epochs in between.
Walk walk_on(Walk walk, i64 from, i64 to, const WeightHistory& history, Mixer& mixer, Runtime& host);

// What ranks must agree on from `epoch` on.
Fingerprint describe_mix(const WeightHistory& history, i64 epoch, const Walk& walk, const Mixer& mixer);

// As a state holds it: the lag, and then three numbers for each source. Empty if it is no mix.
std::vector<i64> flatten_walk(const Walk& walk);
Walk parse_walk(std::span<const i64> numbers);

}  // namespace snugbatch::detail

// The contenders of the plan suite. All are timed by the wall clock, as a plan waits for its stream.
#pragma once

#include <c10/core/Device.h>

#include <memory>

#include "data.hpp"
#include "snugbatch/corpus.hpp"
#include "snugbatch/options.hpp"
#include "suite.hpp"

namespace snugbatch::bench {

/// A corpus of these lengths. A plan reads no token, so all are 0, in one byte each.
struct BlankCorpus {
  BlankCorpus(std::shared_ptr<const Lengths> of, c10::Device device);

  std::shared_ptr<const Lengths> lengths;
  Corpus corpus;
};

/// A new epoch on an existing loader, up to its first batch. `peak_bytes` covers constructing and planning.
Job plan_job(const BlankCorpus& input, const PlanOptions& options);

/// As `plan_job`. Separate benchmarks drift by more than ranks cost, so the counter `over_one_rank` is the
/// median ratio of epochs that take turns with one rank's.
Job ranks_job(const BlankCorpus& input, const PlanOptions& options);

/// The host thread's own work for such an epoch. On a GPU that is its CPU time. On the CPU it is the time to
/// deal the batches out to the ranks, the part that the host does for a GPU too.
Job host_work_job(const BlankCorpus& input, const PlanOptions& options);

/// A loader's constructor, which packs and makes the trial plans.
Job construct_job(const BlankCorpus& input, const PlanOptions& options);

// The rivals only sort. They neither cut batches nor shuffle them.

/// Draws the noise and sorts it, with each key and index in one integer.
Job std_sort_job(const Lengths& lengths);

/// Sorts noisy lengths that are on the device already.
Job aten_sort_job(const Lengths& lengths, c10::Device device);

/// Sorts the same as 32-bit pairs, in buffers that are there already.
Job cub_sort_job(const Lengths& lengths, c10::Device device);

}  // namespace snugbatch::bench

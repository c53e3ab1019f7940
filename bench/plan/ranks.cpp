// What several ranks add to a plan.
#include <algorithm>
#include <array>
#include <ctime>
#include <memory>

#include "clock.hpp"
#include "common/heap_runtime.hpp"
#include "gpu.hpp"
#include "plan/plan.hpp"
#include "planned.hpp"
#include "snugbatch/loader.hpp"

namespace snugbatch::bench {
namespace {

double thread_seconds() {
  timespec now{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
  return static_cast<double>(now.tv_sec) + (1e-9 * static_cast<double>(now.tv_nsec));
}

// The thread sleeps while it waits for the GPU, so its CPU time is its work: launches, and dealing.
Job whole_plan_job(const BlankCorpus& input, const PlanOptions& options) {
  const auto loader = std::make_shared<Loader>(input.corpus, options);
  require(loader->report().examples == input.corpus.size(), "the epoch's totals");
  return {[loader] {
    const bool slept = sleep_while_waiting(true);
    const double start = thread_seconds();
    loader->set_epoch(loader->epoch() + 1);
    loader->begin();
    const double seconds = thread_seconds() - start;
    sleep_while_waiting(slept);
    return seconds;
  }};
}

// Dealing the executor's table out to the ranks, which the host does whatever the device.
Job dealing_job(const Lengths& lengths, const PlanOptions& options) {
  detail::HeapRuntime host(/*threads=*/1);
  Lengths own = lengths;
  const detail::RawArray raw{
      detail::DType::int32, {std::ssize(own)}, {{}, own.data(), own.size() * sizeof(own[0])}};
  const auto planned =
      std::make_shared<Planned>(detail::make_corpus_of_lengths(raw, host), options, CollateOptions{}, host);
  require(planned->epoch.report().examples == std::ssize(lengths), "the epoch's totals");
  return {[planned] {
    detail::HeapRuntime runtime(/*threads=*/1);
    const detail::Planner& planner = planned->planner;
    // Planned anew, so that the table is no warmer in the cache than a loader finds it.
    const detail::EpochPlan plan = detail::cpu_backend().draw_plan(runtime, planner, 0, /*by_cost=*/true, {});
    return wall_seconds(c10::kCPU, [&] {
      const detail::Schedule schedule(
          planner, {planner.setup, planner.layout, plan.table}, {}, std::nullopt,
          static_cast<detail::u32>(planner.setup.options.world_size), 1, plan.key, [&](const auto& rows) {
            return detail::cpu_backend().measure_parts(runtime, planner, plan, rows);
          });
      require(schedule.size() == planned->epoch.size(), "the number of rounds");
    });
  }};
}

}  // namespace

Job ranks_job(const BlankCorpus& input, const PlanOptions& options) {
  PlanOptions alone = options;
  alone.world_size = 1;
  const Job one_rank = plan_job(input, alone);
  Job job = plan_job(input, options);
  std::array<double, 9> ratios{};
  for (double& ratio : ratios) ratio = job.run() / one_rank.run();
  std::ranges::sort(ratios);
  job.counters["over_one_rank"] = ratios[ratios.size() / 2];
  return job;
}

Job host_work_job(const BlankCorpus& input, const PlanOptions& options) {
  return input.corpus.device().is_cuda() ? whole_plan_job(input, options)
                                         : dealing_job(*input.lengths, options);
}

}  // namespace snugbatch::bench

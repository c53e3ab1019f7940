#include <cstring>

#include "cpu/exec.hpp"
#include "cuda/cut_kernel.cuh"
#include "cuda/verbs.cuh"
#include "plain_runtime.hpp"
#include "plan/cut.hpp"
#include "planned.hpp"
#include "sweep/contest.hpp"

namespace snugbatch::bench {
namespace {

using detail::u32;

// What the cut reads and writes.
struct Cut {
  template <class Exec>
  Cut(Exec exec, const Planned& planned)
      : lengths(detail::gather_lengths(exec, planned.planner.setup, planned.epoch.plan().arrangement.order)),
        starts(detail::allocate<u32>(exec, planned.planner.setup.rows)),
        counts(detail::allocate<u32>(exec, std::ssize(planned.planner.setup.tiles))),
        view{planned.planner.setup.tiles.data(), static_cast<u32>(counts.size()), starts.data(),
             counts.data()} {}

  detail::SlotLengths lengths;
  detail::Array<u32> starts;
  detail::Array<u32> counts;
  detail::TileCuts view;
};

template <bool kStaged, bool kLookAhead>
Alternative alternative(const Cut& cut, PlainRuntime& gpu) {
  const auto launch = [&](int /*number*/) {
    detail::launch_cut<kStaged, kLookAhead>(detail::CudaExec(gpu), cut.lengths.rule, cut.view);
  };
  return {kLookAhead ? "three steps at once" : "step by step",
          kStaged ? "chunks in shared memory" : "chunks in global memory", launch, !kStaged && !kLookAhead};
}

void sweep_input(Sweep& sweep, const std::string& name, const Distribution& distribution,
                 const PlanOptions& plan) {
  Lengths lengths = draw_lengths(distribution, sweep.checking() ? 20'000 : 10'000'000);
  PlainRuntime host(false);
  PlainRuntime gpu(true);
  const Planned on_host(detail::make_corpus_of_lengths(borrow(lengths, detail::DType::int32), host), plan, {},
                        host);
  const Planned on_gpu(upload(*on_host.collator.corpus), plan, {}, gpu);

  detail::CpuExec cpu(host);
  const Cut right(cpu, on_host);
  for (const auto& array : {right.starts, right.counts})
    std::memset(array.data(), kUnwritten, array.buffer.bytes);
  detail::cut_tiles(cpu, right.lengths.rule, right.view);

  const Cut cut(detail::CudaExec(gpu), on_gpu);
  sweep.run({name,
             {{cut.starts.buffer, right.starts.buffer}, {cut.counts.buffer, right.counts.buffer}},
             {alternative<detail::kCutStages, detail::kCutLooksAhead>(cut, gpu),
              alternative<!detail::kCutStages, detail::kCutLooksAhead>(cut, gpu),
              alternative<detail::kCutStages, !detail::kCutLooksAhead>(cut, gpu),
              alternative<!detail::kCutStages, !detail::kCutLooksAhead>(cut, gpu)}});
}

}  // namespace

void sweep_cutting(Sweep& sweep) {
  sweep_input(sweep, "Cut 10M short, padded", kShort, {.max_tokens = 4096});
  sweep_input(sweep, "Cut 10M short, flat", kShort, {.max_tokens = 4096, .layout = Layout::flat});
  sweep_input(sweep, "Cut 10M heavy-tailed, padded", kHeavyTailed, {.max_tokens = 4096});
}

}  // namespace snugbatch::bench

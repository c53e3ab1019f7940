#pragma once

#include "common/errors.hpp"
#include "cuda/collate_kernel.cuh"
#include "sweep/kernels.hpp"

namespace snugbatch::bench {

using detail::Goal;
using detail::u32;

template <Goal kGoal, u32 kWarps = detail::kCollateWarps,
          u32 kResident = detail::resident_collate_blocks(kGoal), u32 kAtOnce = detail::kMaskedAtOnce>
CollateKernel kernel() {
  const auto launch = [](detail::Runtime& gpu, const detail::CollateTask& task,
                         const detail::Sizing& sizing) {
    detail::launch_collate<kGoal, kWarps, kResident, kAtOnce>(detail::CudaExec(gpu), task, sizing);
  };
  const std::string cells = kGoal == Goal::masked ? detail::text(", ", kAtOnce, " at once") : "";
  return {detail::text(kResident, " blocks of ", kWarps, " warps", cells), launch,
          kWarps == detail::kCollateWarps && kResident == detail::resident_collate_blocks(kGoal) &&
              (kGoal != Goal::masked || kAtOnce == 1)};
}

}  // namespace snugbatch::bench

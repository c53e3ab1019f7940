#pragma once

#include "common/errors.hpp"
#include "cuda/collate_kernel.cuh"
#include "sweep/kernels.hpp"

namespace snugbatch::bench {

using detail::u32;

template <class Objective, u32 kWarps = detail::kCollateWarps,
          u32 kResident = detail::WarpMemory<Objective>::kResidentBlocks, u32 kAtOnce = detail::kDrawsAtOnce>
CollateKernel kernel() {
  const auto launch = [](detail::Runtime& gpu, const detail::CollateTask& task,
                         const detail::AnyObjective& objective, const detail::Sizing& sizing) {
    detail::launch_collate<Objective, kWarps, kResident, kAtOnce>(detail::CudaExec(gpu), task,
                                                                  std::get<Objective>(objective), sizing);
  };
  constexpr bool kMasked = std::is_same_v<Objective, detail::Masked>;
  const std::string cells = kMasked ? detail::text(", ", kAtOnce, " at once") : "";
  return {detail::text(kResident, " blocks of ", kWarps, " warps", cells), launch,
          kWarps == detail::kCollateWarps && kResident == detail::WarpMemory<Objective>::kResidentBlocks &&
              (!kMasked || kAtOnce == 1)};
}

}  // namespace snugbatch::bench

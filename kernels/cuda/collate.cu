#include "cuda/collate_kernel.cuh"

namespace snugbatch::detail {

void collate_tuned(CudaExec& exec, const CollateTask& task, const AnyObjective& any) {
  const auto launch = [&]<class Objective>(const Objective& objective) {
    if constexpr (Objective::kHasFastPath) launch_collate(exec, task, objective, {});
  };
  std::visit(launch, any);
}

}  // namespace snugbatch::detail

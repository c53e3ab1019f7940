#include "backend/backend_of.hpp"
#include "cuda/verbs.cuh"

namespace snugbatch::detail {

void collate_any(CudaExec& exec, const CollateTask& task, const AnyObjective& any, bool cells_are_tuned) {
  for (u32 i = 0; i < task.sources.sequences.count; ++i) {
    for (u32 k = task.outputs.ranges[i].first_frames; k < task.outputs.ranges[i].first; ++k)
      write_frames(exec, task, i, k);
  }
  if (cells_are_tuned) {
    collate_tuned(exec, task, any);
  } else {
    std::visit([&](const auto& objective) { collate_plainly(exec, task, objective); }, any);
  }
}

const Backend& cuda_backend() {
  static const Backend backend = backend_of<CudaExec>();
  return backend;
}

}  // namespace snugbatch::detail

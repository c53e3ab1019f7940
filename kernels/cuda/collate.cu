#include "cuda/collate_kernel.cuh"

namespace snugbatch::detail {

void collate_blocks(CudaExec& exec, const CollateTask& task) {
  switch (task.goal) {
    case Goal::none:
      return launch_collate<Goal::none>(exec, task, {});
    case Goal::causal:
      return launch_collate<Goal::causal>(exec, task, {});
    case Goal::masked:
      return launch_collate<Goal::masked>(exec, task, {});
    case Goal::seq2seq:
      return launch_collate<Goal::seq2seq>(exec, task, {});
  }
}

}  // namespace snugbatch::detail

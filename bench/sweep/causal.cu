#include "sweep/kernel.cuh"

namespace snugbatch::bench {

std::vector<CollateKernel> causal_kernels() {
  return {kernel<Goal::causal>(), kernel<Goal::causal, 4, 3>(), kernel<Goal::causal, 4, 5>(),
          kernel<Goal::causal, 2, 8>()};
}

}  // namespace snugbatch::bench

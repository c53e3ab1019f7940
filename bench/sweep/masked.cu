#include "sweep/kernel.cuh"

namespace snugbatch::bench {

std::vector<CollateKernel> masked_kernels() {
  return {kernel<Goal::masked>(), kernel<Goal::masked, 4, 4, 1>(), kernel<Goal::masked, 4, 5, 1>(),
          kernel<Goal::masked, 4, 3, 2>(), kernel<Goal::masked, 4, 3, 4>()};
}

}  // namespace snugbatch::bench

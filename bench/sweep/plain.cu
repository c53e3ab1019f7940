#include "sweep/kernel.cuh"

namespace snugbatch::bench {

std::vector<CollateKernel> plain_kernels() {
  return {kernel<Goal::none>(),       kernel<Goal::none, 4, 4>(),  kernel<Goal::none, 4, 6>(),
          kernel<Goal::none, 4, 8>(), kernel<Goal::none, 2, 10>(), kernel<Goal::none, 8, 3>()};
}

}  // namespace snugbatch::bench

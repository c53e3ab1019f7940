#include "sweep/kernel.cuh"

namespace snugbatch::bench {

std::vector<CollateKernel> no_objective_kernels() {
  using detail::NoObjective;
  return {kernel<NoObjective>(),       kernel<NoObjective, 4, 4>(),  kernel<NoObjective, 4, 6>(),
          kernel<NoObjective, 4, 8>(), kernel<NoObjective, 2, 10>(), kernel<NoObjective, 8, 3>()};
}

}  // namespace snugbatch::bench

#include "sweep/kernel.cuh"

namespace snugbatch::bench {

std::vector<CollateKernel> masked_kernels() {
  using detail::Masked;
  return {kernel<Masked>(), kernel<Masked, 4, 4, 1>(), kernel<Masked, 4, 5, 1>(), kernel<Masked, 4, 3, 2>(),
          kernel<Masked, 4, 3, 4>()};
}

}  // namespace snugbatch::bench

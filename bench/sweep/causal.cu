#include "sweep/kernel.cuh"

namespace snugbatch::bench {

std::vector<CollateKernel> causal_kernels() {
  using detail::Causal;
  return {kernel<Causal>(), kernel<Causal, 4, 3>(), kernel<Causal, 4, 5>(), kernel<Causal, 2, 8>()};
}

}  // namespace snugbatch::bench

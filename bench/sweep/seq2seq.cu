#include "sweep/kernel.cuh"

namespace snugbatch::bench {

std::vector<CollateKernel> seq2seq_kernels() {
  return {kernel<Goal::seq2seq>(), kernel<Goal::seq2seq, 4, 5>()};
}

}  // namespace snugbatch::bench

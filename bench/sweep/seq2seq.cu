#include "sweep/kernel.cuh"

namespace snugbatch::bench {

std::vector<CollateKernel> seq2seq_kernels() {
  using detail::EncoderDecoder;
  return {kernel<EncoderDecoder>(), kernel<EncoderDecoder, 4, 5>()};
}

}  // namespace snugbatch::bench

#include "cuda/verbs.cuh"
#include "plain_runtime.hpp"
#include "verbs.hpp"

namespace snugbatch::detail {

VerbResults run_verbs_on_cuda(const std::vector<u32>& keys, int bits, const std::vector<u32>& starts) {
  bench::PlainRuntime gpu(true);
  return run_verbs(CudaExec(gpu), keys, bits, starts);
}

}  // namespace snugbatch::detail

#include "backend_of.hpp"
#include "cuda/verbs.cuh"

namespace snugbatch::detail {

const Backend& cuda_backend() {
  static const BackendOf<CudaExec> backend;
  return backend;
}

}  // namespace snugbatch::detail

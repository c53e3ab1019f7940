#include "backend/backend_of.hpp"
#include "cuda/verbs.cuh"

namespace snugbatch::detail {

const Backend& cuda_backend() {
  static const Backend backend = backend_of<CudaExec>();
  return backend;
}

}  // namespace snugbatch::detail

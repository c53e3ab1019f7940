// Linked in place of the CUDA backend when there was no CUDA compiler.
#include <stdexcept>

#include "backend.hpp"
#include "stream/ferry.hpp"

namespace snugbatch::detail {

const Backend& cuda_backend() {
  throw std::runtime_error(
      "snugbatch: a CUDA device was asked for, but this build has no CUDA backend, because it was built "
      "without "
      "nvcc; build or install it again with nvcc on PATH");
}

void require_device(Device device) {
  if (device.cuda) cuda_backend();
}

std::unique_ptr<Ferry> make_ferry(std::size_t /*berths*/, std::size_t /*bytes*/, Runtime& gpu) {
  require_device(gpu.device());
  return nullptr;
}

}  // namespace snugbatch::detail

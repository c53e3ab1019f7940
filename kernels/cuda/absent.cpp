// Linked in place of the CUDA backend when that was not built.
#include <stdexcept>
#include <string>

#include "backend/backend.hpp"
#include "stream/transfer.hpp"

namespace snugbatch::detail {

const Backend& cuda_backend() {
  const std::string cause_and_remedy =
#if __has_include("why_no_cuda.inc")
#include "why_no_cuda.inc"  // Written by cmake/Cuda.cmake.
#else
      "CMake was not used. Use CMake, with nvcc on PATH."
#endif
      ;
  throw std::runtime_error(
      "snugbatch: a CUDA device was asked for, but this build has no CUDA backend. The reason at build "
      "time: " +
      cause_and_remedy + " Then build it again; give pip --force-reinstall --no-deps --no-cache-dir.");
}

void require_device(Device device) {
  if (device.cuda) cuda_backend();
}

std::unique_ptr<Transfer> make_transfer(std::size_t /*buffers*/, std::size_t /*bytes*/, Runtime& gpu) {
  require_device(gpu.device());
  return nullptr;
}

}  // namespace snugbatch::detail

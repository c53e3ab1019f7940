// Stands in for gpu.cu in a build without nvcc.
#include <stdexcept>

#include "gpu.hpp"

namespace snugbatch::bench {

std::optional<std::string> gpu_name() { return std::nullopt; }

bool sleep_while_waiting(bool /*sleep*/) { throw std::logic_error("built without CUDA"); }

void clear_async(void* /*device*/, std::size_t /*bytes*/, void* /*stream*/) {
  throw std::logic_error("built without CUDA");
}

void upload_async(void* /*device*/, const void* /*pinned*/, std::size_t /*bytes*/, void* /*stream*/) {
  throw std::logic_error("built without CUDA");
}

void cub_sort_pairs(void* /*scratch*/, std::size_t& /*scratch_bytes*/, const SortBuffers& /*buffers*/,
                    void* /*stream*/) {
  throw std::logic_error("built without CUDA");
}

}  // namespace snugbatch::bench

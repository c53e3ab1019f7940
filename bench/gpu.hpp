// The benchmarks' few direct CUDA calls. A stream is a cudaStream_t.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>

namespace snugbatch::bench {

/// The first GPU's name, if there is one and this build can use it.
std::optional<std::string> gpu_name();

/// Sets whether threads that wait for the GPU sleep or spin. Returns whether they slept before.
bool sleep_while_waiting(bool sleep);

void clear_async(void* device, std::size_t bytes, void* stream);
void upload_async(void* device, const void* pinned, std::size_t bytes, void* stream);

struct SortBuffers {
  const std::uint32_t* keys;
  const std::uint32_t* values;
  std::uint32_t* sorted_keys;
  std::uint32_t* sorted_values;
  int count;
};

/// One cub::DeviceRadixSort::SortPairs over all 32 bits. With no scratch, it only sets `scratch_bytes`.
void cub_sort_pairs(void* scratch, std::size_t& scratch_bytes, const SortBuffers& buffers, void* stream);

}  // namespace snugbatch::bench

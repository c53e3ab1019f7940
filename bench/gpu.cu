#include <cuda_runtime.h>

#include <cub/device/device_radix_sort.cuh>
#include <stdexcept>

#include "gpu.hpp"

namespace snugbatch::bench {
namespace {

void check(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}

}  // namespace

std::optional<std::string> gpu_name() {
  cudaDeviceProp properties{};
  if (cudaGetDeviceProperties(&properties, 0) != cudaSuccess) return std::nullopt;
  return properties.name;
}

bool sleep_while_waiting(bool sleep) {
  unsigned flags = 0;
  check(cudaGetDeviceFlags(&flags));
  check(cudaSetDeviceFlags(sleep ? cudaDeviceScheduleBlockingSync : cudaDeviceScheduleAuto));
  return (flags & cudaDeviceScheduleMask) == cudaDeviceScheduleBlockingSync;
}

void clear_async(void* device, std::size_t bytes, void* stream) {
  check(cudaMemsetAsync(device, 0, bytes, static_cast<cudaStream_t>(stream)));
}

void upload_async(void* device, const void* pinned, std::size_t bytes, void* stream) {
  check(cudaMemcpyAsync(device, pinned, bytes, cudaMemcpyHostToDevice, static_cast<cudaStream_t>(stream)));
}

void cub_sort_pairs(void* scratch, std::size_t& scratch_bytes, const SortBuffers& buffers, void* stream) {
  check(cub::DeviceRadixSort::SortPairs(scratch, scratch_bytes, buffers.keys, buffers.sorted_keys,
                                        buffers.values, buffers.sorted_values, buffers.count, 0, 32,
                                        static_cast<cudaStream_t>(stream)));
}

}  // namespace snugbatch::bench

#pragma once

#include <cstddef>
#include <memory>

#include "snugbatch/detail/runtime.hpp"

namespace snugbatch::detail {

// Carries bytes from a gathering thread to the device, beside the trainer's stream. Each *berth* is a host
// buffer and its twin on the device. The caller sees to it that only one thread has a berth at a time.
class Ferry {
 public:
  Ferry() = default;
  Ferry(const Ferry&) = delete;
  Ferry(Ferry&&) = delete;
  Ferry& operator=(const Ferry&) = delete;
  Ferry& operator=(Ferry&&) = delete;
  virtual ~Ferry() = default;

  // For the gathering thread. `open` waits until the host buffer's last load has left.
  virtual void* open(std::size_t berth) = 0;
  virtual void send(std::size_t berth, std::size_t bytes) = 0;
  [[nodiscard]] virtual const void* destination(std::size_t berth) const = 0;

  // For the trainer's thread, around work that reads a destination. Neither makes the host wait.
  virtual void before_use(std::size_t berth, Runtime& runtime) = 0;
  virtual void after_use(Runtime& runtime) = 0;
};

// Throws in a build without CUDA.
std::unique_ptr<Ferry> make_ferry(std::size_t berths, std::size_t bytes, Runtime& gpu);

}  // namespace snugbatch::detail

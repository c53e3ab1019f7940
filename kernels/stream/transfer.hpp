#pragma once

#include <cstddef>
#include <memory>

#include "snugbatch/detail/runtime.hpp"

namespace snugbatch::detail {

// Copies bytes from a gathering thread to the device, beside the trainer's stream. Each of its numbered
// buffers has memory on the host and on the device. The caller lets only one thread use a buffer at a time.
class Transfer {
 public:
  virtual ~Transfer() = default;

  // For the gathering thread. `open` waits until the buffer's last copy has finished, and gives its host
  // side.
  virtual void* open(std::size_t buffer) = 0;
  virtual void send(std::size_t buffer, std::size_t bytes) = 0;
  [[nodiscard]] virtual const void* destination(std::size_t buffer) const = 0;

  // For the trainer's thread, around work that reads a destination. Neither makes the host wait.
  virtual void before_use(std::size_t buffer, Runtime& runtime) = 0;
  virtual void after_use(Runtime& runtime) = 0;
};

// Throws in a build without CUDA.
std::unique_ptr<Transfer> make_transfer(std::size_t buffers, std::size_t bytes, Runtime& gpu);

}  // namespace snugbatch::detail

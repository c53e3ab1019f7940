// Choosing where to train, and timing work there.
#pragma once

#include <c10/core/Device.h>

#include <chrono>
#include <cstdint>
#include <string>

#include "common/flags.hpp"

namespace examples {

struct DeviceChoice {
  std::string name = "auto";
  std::int64_t threads = 0;  ///< 0 leaves the number to Torch.
};

void add_flags(Flags& flags, DeviceChoice& choice);

/// Sets Torch up for the choice. "auto" is the GPU if both Torch and snugbatch can use one.
/// @throws std::exception for an unknown name, which it blames on `flag`, or for a GPU that is not there.
c10::Device open_device(const DeviceChoice& choice, const std::string& flag = "--device");

/// Such as "cpu (2 threads)".
std::string describe(c10::Device device);

/// Wall time that counts all the work queued on a device after its start, and none from before.
class Stopwatch {
 public:
  explicit Stopwatch(c10::Device device);
  [[nodiscard]] double seconds() const;  ///< Waits for the device.

 private:
  c10::Device device_;
  std::chrono::steady_clock::time_point start_;
};

}  // namespace examples

#include "clock.hpp"

#include <c10/core/Event.h>

#include <chrono>
#include <cstdlib>

#include "gpu.hpp"
#include "tensors.hpp"

namespace snugbatch::bench {

double wall_seconds(c10::Device device, const std::function<void()>& work) {
  const c10::Stream stream = current_stream(device);
  if (device.is_cuda()) stream.synchronize();
  const auto start = std::chrono::steady_clock::now();
  work();
  if (device.is_cuda()) stream.synchronize();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

double device_seconds(c10::Device device, const std::function<void()>& work) {
  if (!device.is_cuda()) return wall_seconds(device, work);

  // Clearing a gigabyte takes the fastest GPUs a quarter of a millisecond, and leaves no input in L2.
  static const std::int64_t ballast_bytes = simulated() ? 1 << 10 : 1 << 28;
  for (int i = 0; i < 4; ++i) zero_bytes(ballast_bytes, device);

  const c10::Stream stream = current_stream(device);
  c10::Event start(device.type(), c10::EventFlag::BACKEND_DEFAULT);  // Torch's default flag keeps no time.
  c10::Event stop(device.type(), c10::EventFlag::BACKEND_DEFAULT);
  start.record(stream);
  work();
  stop.record(stream);
  stop.synchronize();
  return start.elapsedTime(stop) / 1e3;
}

bool simulated() {
  return std::getenv("CUDASIM") != nullptr || gpu_name().value_or("").find("cudasim") != std::string::npos;
}

}  // namespace snugbatch::bench

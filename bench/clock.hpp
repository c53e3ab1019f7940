// The two ways to time work.
#pragma once

#include <c10/core/Device.h>

#include <functional>

namespace snugbatch::bench {

/// Times `work` as its caller sees it: from an idle device until the device has finished.
double wall_seconds(c10::Device device, const std::function<void()>& work);

/// Times what `work` asks of a GPU, by events. The GPU is first given enough to do for the host to get ahead,
/// so that it never waits for a launch. On the CPU this is the wall clock.
double device_seconds(c10::Device device, const std::function<void()>& work);

using Clock = double (*)(c10::Device, const std::function<void()>&);

/// Whether this process runs on a CUDA simulator, whose times mean nothing.
bool simulated();

}  // namespace snugbatch::bench

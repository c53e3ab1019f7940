#pragma once

#include <c10/core/Device.h>

#include <functional>

namespace snugbatch::bench {

/// The most bytes that `work` holds at once from Torch's allocator for `device`, beyond what was there
/// before. It sees the calling thread only.
double peak_bytes(c10::Device device, const std::function<void()>& work);

}  // namespace snugbatch::bench

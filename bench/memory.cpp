#include "memory.hpp"

#include <c10/core/Allocator.h>
#include <c10/util/ThreadLocalDebugInfo.h>

#include <algorithm>
#include <memory>
#include <unordered_set>

#include "suite.hpp"

namespace snugbatch::bench {
namespace {

// The allocators of all devices report to the profiler, so this takes its place.
struct Meter final : c10::MemoryReportingInfoBase {
  explicit Meter(c10::Device of) : device(of) {}

  bool memoryProfilingEnabled() const override { return true; }

  void reportMemoryUsage(void* block, std::int64_t change, std::size_t /*allocated*/,
                         std::size_t /*reserved*/, c10::Device where) override {
    if (where.type() != device.type()) return;
    if (change > 0 ? blocks.insert(block).second : blocks.erase(block) > 0) held += change;
    peak = std::max(peak, held);
  }

  c10::Device device;
  std::unordered_set<void*> blocks;  // Freeing an older one earns no credit.
  std::int64_t held = 0;
  std::int64_t peak = 0;
};

}  // namespace

double peak_bytes(c10::Device device, const std::function<void()>& work) {
  const auto meter = std::make_shared<Meter>(device);
  const c10::DebugInfoGuard guard(c10::DebugInfoKind::PROFILER_STATE, meter);
  work();
  require(meter->peak > 0, "Torch's allocator reported nothing");
  return static_cast<double>(meter->peak);
}

}  // namespace snugbatch::bench

#pragma once

#include <memory>
#include <vector>

#include "common/heap_runtime.hpp"
#include "plain_runtime.hpp"

namespace snugbatch::bench {

inline constexpr detail::Device kGpu{.cuda = true};

// Freeing memory would count as a wait, which Torch's caching allocators spare.
class KeepingRuntime final : public detail::Runtime {
 public:
  using Buffer = detail::Buffer;

  [[nodiscard]] detail::Device device() const override { return kGpu; }
  [[nodiscard]] void* stream() const override { return nullptr; }
  [[nodiscard]] int threads() const override { return 1; }
  [[nodiscard]] Buffer allocate(std::size_t bytes, std::string_view purpose) override {
    return keep(plain_.allocate(bytes, purpose));
  }
  [[nodiscard]] Buffer allocate_pinned(std::size_t bytes) override {
    return keep(plain_.allocate_pinned(bytes));
  }
  void start_upload(const Buffer& to, const Buffer& pinned, std::size_t bytes) override {
    plain_.start_upload(to, pinned, bytes);
  }
  void share_with_stream(const Buffer& /*buffer*/) override {}

 private:
  static Buffer keep(const Buffer& buffer) {
    static auto* const kept = new std::vector<Buffer>();
    return kept->emplace_back(buffer);
  }

  PlainRuntime plain_{true};
};

inline std::shared_ptr<detail::Runtime> keeping_runtime(detail::Device device) {
  if (!device.cuda) return std::make_shared<detail::HeapRuntime>(/*threads=*/1);
  return std::make_shared<KeepingRuntime>();
}

}  // namespace snugbatch::bench

#include <sys/mman.h>

#include "backend_of.hpp"
#include "cpu/exec.hpp"

namespace snugbatch::detail {

Buffer CpuExec::allocate(std::size_t bytes, std::string_view purpose) {
  Buffer buffer = runtime_->allocate(bytes, purpose);
#ifdef MADV_HUGEPAGE
  // Faulting fresh memory in by 4 kB pages would take longer than sorting it. This is a hint, and may fail.
  constexpr std::size_t kHugePage = std::size_t{2} << 20;
  void* first = buffer.data;
  std::size_t room = bytes;
  if (std::align(kHugePage, kHugePage, first, room) != nullptr)
    madvise(first, room - (room % kHugePage), MADV_HUGEPAGE);
#endif
  return buffer;
}

namespace {

// On the host there is nowhere to go, and batches are collated at once.
class MooredFerry final : public Ferry {
 public:
  explicit MooredFerry(std::vector<Buffer> berths) : berths_(std::move(berths)) {}

  void* open(std::size_t berth) override { return berths_[berth].data; }
  void send(std::size_t /*berth*/, std::size_t /*bytes*/) override {}
  [[nodiscard]] const void* destination(std::size_t berth) const override { return berths_[berth].data; }
  void before_use(std::size_t /*berth*/, Runtime& /*runtime*/) override {}
  void after_use(Runtime& /*runtime*/) override {}

 private:
  std::vector<Buffer> berths_;
};

}  // namespace

std::unique_ptr<Ferry> make_ferry(CpuExec& exec, std::size_t berths, std::size_t bytes) {
  std::vector<Buffer> buffers(berths);
  for (Buffer& buffer : buffers) buffer = exec.allocate(bytes, "streaming");
  return std::make_unique<MooredFerry>(std::move(buffers));
}

const Backend& cpu_backend() {
  static const BackendOf<CpuExec> backend;
  return backend;
}

}  // namespace snugbatch::detail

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

const Backend& cpu_backend() {
  static const BackendOf<CpuExec> backend;
  return backend;
}

}  // namespace snugbatch::detail

#include <sys/mman.h>

#include "backend/backend_of.hpp"
#include "cpu/exec.hpp"

namespace snugbatch::detail {

// Every epoch asks for the same sizes, and clearing a fresh page takes longer than filling it. Reusing the
// last epoch's arrays makes a packed plan 1.2× as fast.
Buffer CpuExec::allocate(std::size_t bytes, std::string_view purpose) {
  for (Buffer& buffer : spare_) {
    if (buffer.bytes == bytes && buffer.owner.use_count() == 1) return std::exchange(buffer, {});
  }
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
  static const Backend backend = backend_of<CpuExec>();
  return backend;
}

}  // namespace snugbatch::detail

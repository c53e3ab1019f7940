#pragma once

#include <sys/mman.h>

#include <memory>
#include <vector>

namespace snugbatch::detail {

// Faulting fresh memory in by 4 kB pages would take longer than sorting it. This is a hint, and may fail.
inline void ask_for_huge_pages([[maybe_unused]] void* first, [[maybe_unused]] std::size_t bytes) {
#ifdef MADV_HUGEPAGE
  constexpr std::size_t kHugePage = std::size_t{2} << 20;
  if (std::align(kHugePage, kHugePage, first, bytes) != nullptr)
    madvise(first, bytes - (bytes % kHugePage), MADV_HUGEPAGE);
#endif
}

template <class T>
void reserve_huge(std::vector<T>& values, std::size_t count) {
  values.reserve(count);
  ask_for_huge_pages(values.data(), values.capacity() * sizeof(T));
}

}  // namespace snugbatch::detail

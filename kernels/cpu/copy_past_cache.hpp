// A copy for results that are too large to stay in the cache anyway.
#pragma once

#include <cstdint>
#include <cstring>

#ifdef __x86_64__
#include <immintrin.h>
#endif

namespace snugbatch::detail {

#ifdef __x86_64__
// A plain store first reads the line that it writes. These do not, which saves a third of the traffic.
[[gnu::target("avx2")]] inline void stream_vectors(char* to, const char* from, std::size_t bytes) {
  for (std::size_t i = 0; i < bytes; i += sizeof(__m256i))
    _mm256_stream_si256(reinterpret_cast<__m256i*>(to + i),
                        _mm256_loadu_si256(reinterpret_cast<const __m256i*>(from + i)));
  _mm_sfence();
}
#endif

inline void copy_past_cache(char* to, const char* from, std::size_t bytes) {
  std::size_t done = 0;
#ifdef __x86_64__
  constexpr std::size_t kLine = 64;
  constexpr std::size_t kWorthAFence = 8192;
  if (bytes >= kWorthAFence && __builtin_cpu_supports("avx2")) {
    const std::size_t head = -reinterpret_cast<std::uintptr_t>(to) % kLine;
    done = head + ((bytes - head) / kLine * kLine);
    std::memcpy(to, from, head);
    stream_vectors(to + head, from + head, done - head);
  }
#endif
  std::memcpy(to + done, from + done, bytes - done);
}

}  // namespace snugbatch::detail

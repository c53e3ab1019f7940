#pragma once

namespace snugbatch::detail {

#ifdef __x86_64__
template <class Work>
[[gnu::target("avx2,bmi2,lzcnt,popcnt"), gnu::flatten]] void run_with_avx2(const Work& work) {
  work();
}
#endif

// Runs `work`, compiled with all that it calls for the widest vectors that this processor has, in a portable
// build.
template <class Work>
void run_vectorised(const Work& work) {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi2")) {
    run_with_avx2(work);
    return;
  }
#endif
  work();
}

}  // namespace snugbatch::detail

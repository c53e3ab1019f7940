// What the kernels need of a CUDA toolkit. CudaToolkit.cmake picks a remedy by the words of the first error.
#if __cplusplus < 202002L || !__has_include(<span>)
#error "the host compiler lacks C++20"
#endif

#ifndef __CUDA_ARCH__  // Only in the host's pass, since parsing these for each architecture takes seconds.
#include <thrust/iterator/counting_iterator.h>

#include <cub/util_type.cuh>
#elif __CUDA_ARCH__ < 700  // For __grid_constant__, and kernel arguments over 4 kB.
#error "the kernels need a GPU architecture of 70 or newer"
#endif

int main() { return cudaDeviceSynchronize(); }

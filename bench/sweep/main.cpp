// Times alternatives to the kernels' launch constants. bench/README.md says how to use the result.
#include <cstdlib>
#include <iostream>
#include <string_view>

#include "plain_runtime.hpp"
#include "sweep/contest.hpp"

namespace snugbatch::bench {
namespace {

int run(int argc, char** argv) {
  const std::string_view flag = argc > 1 ? argv[1] : "";
  const bool checking = flag == "--check";
  if (argc > 2 || (argc == 2 && !checking)) {
    const bool asked = flag == "--help";
    (asked ? std::cout : std::cerr)
        << "snugbatch_sweep          checks and times alternatives to the kernels' launch constants\n"
           "snugbatch_sweep --check  only checks them, on tiny inputs\n";
    return asked ? 0 : 2;
  }
  detail::require_device({.cuda = true});
  if (!checking && std::getenv("CUDASIM") != nullptr) {
    std::cerr << "A simulator's times say nothing about a GPU, so none are taken. Use --check.\n";
    return 2;
  }
  cudaDeviceProp gpu{};
  check_cuda(cudaGetDeviceProperties(&gpu, 0));
  std::cout << "## Sweep on " << static_cast<const char*>(gpu.name) << "\n\n"
            << (checking ? "Results are compared with the CPU backend's, and not timed."
                         : "Microseconds a launch. Each table's first cell is what the library does.")
            << "\n\n";
  Sweep sweep(checking);
  sweep_collating(sweep);
  sweep_cutting(sweep);
  sweep.finish();
  return 0;
}

}  // namespace
}  // namespace snugbatch::bench

int main(int argc, char** argv) {
  try {
    return snugbatch::bench::run(argc, argv);
  } catch (const std::exception& error) {
    std::cerr << "snugbatch_sweep: " << error.what() << '\n';
    return 1;
  }
}

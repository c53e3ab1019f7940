#include <ATen/Parallel.h>
#include <benchmark/benchmark.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>
#include <torch/version.h>

#include <cstdlib>
#include <exception>
#include <fstream>
#include <iostream>

#include "benchmarks.hpp"
#include "clock.hpp"
#include "gpu.hpp"

namespace snugbatch::bench {
namespace {

void print_help() {
  std::cout
      << "snugbatch_bench --check [TEXT]  checks, on tiny inputs, the benchmarks with TEXT in their name\n"
         "snugbatch_bench [OPTION...]     checks and times them; bench/report.py makes the tables\n\n";
  benchmark::PrintDefaultHelp();
}

std::string cpu_name() {
  std::ifstream info("/proc/cpuinfo");
  for (std::string line; std::getline(info, line);) {
    if (line.starts_with("model name")) return line.substr(line.find(':') + 2);
  }
  return "unknown CPU";
}

int run(int argc, char** argv) {
  const bool checking = argc > 1 && argc <= 3 && std::string_view(argv[1]) == "--check";
  if (!checking) {
    benchmark::Initialize(&argc, argv, print_help);
    if (benchmark::ReportUnrecognizedArguments(argc, argv)) return 2;
    if (simulated()) {
      std::cerr << "A simulator's times say nothing about a GPU, so none are taken. Use --check.\n";
      return 2;
    }
  }

  const auto gpu = c10::impl::hasDeviceGuardImpl(c10::kCUDA) ? gpu_name() : std::nullopt;
  if (!gpu) {
    std::cerr << "No usable GPU: the CUDA benchmarks are left out.\n";
    const char* required = std::getenv("SNUGBATCH_REQUIRE_CUDA");
    if (required != nullptr && std::string_view(required) == "1") return 1;
  }

  at::set_num_threads(1);
  Suite suite;
  for (const c10::Device device : {c10::Device(c10::kCUDA, 0), c10::Device(c10::kCPU)}) {
    if (device.is_cuda() && !gpu) continue;
    const Setting setting{
        .device = device, .tiny = checking, .torch_kernels = device.is_cpu() || !simulated()};
    add_collate_benchmarks(suite, setting);
    add_plan_benchmarks(suite, setting);
  }
  if (checking) return suite.check(argc == 3 ? argv[2] : "") ? 0 : 1;

  benchmark::AddCustomContext("cpu", cpu_name());
  benchmark::AddCustomContext("gpu", gpu.value_or("none"));
  benchmark::AddCustomContext("torch", TORCH_VERSION);
  const bool passed = suite.time();
  benchmark::Shutdown();
  return passed ? 0 : 1;
}

}  // namespace
}  // namespace snugbatch::bench

int main(int argc, char** argv) {
  try {
    return snugbatch::bench::run(argc, argv);
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}

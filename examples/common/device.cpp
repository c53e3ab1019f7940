#include "common/device.hpp"

#include <ATen/Context.h>
#include <ATen/Parallel.h>
#include <torch/cuda.h>

#include <iostream>
#include <stdexcept>
#include <vector>

#include "snugbatch/corpus.hpp"

namespace examples {
namespace {

/// Torch may see a GPU that snugbatch, built without CUDA, cannot use. An upload settles it.
c10::Device checked(c10::Device device) {
  const std::vector<std::vector<int>> rows = {{0}};
  return snugbatch::Corpus({snugbatch::Column("input_ids", rows)}).to(device).device();
}

c10::Device best_device() {
  if (!torch::cuda::is_available()) return c10::kCPU;
  try {
    return checked(c10::kCUDA);
  } catch (const std::runtime_error& error) {
    std::cerr << "Using the CPU, although Torch sees a GPU: " << error.what() << '\n';
    return c10::kCPU;
  }
}

c10::Device named_device(const std::string& name, const std::string& flag) {
  if (name == "auto") return best_device();
  if (name == "cpu") return c10::kCPU;
  if (name == "cuda" || name.starts_with("cuda:")) return checked(c10::Device(name));
  throw std::invalid_argument(flag + " must be auto, cpu, cuda or cuda:N, not '" + name + "'");
}

std::chrono::steady_clock::time_point when_idle(c10::Device device) {
  if (device.is_cuda()) torch::cuda::synchronize(device.index());
  return std::chrono::steady_clock::now();
}

}  // namespace

void add_flags(Flags& flags, DeviceChoice& choice) {
  flags.add_text("--device", "NAME", choice.name,
                 "cpu, cuda or cuda:N. Default: auto, a GPU if there is one.");
  flags.add_number("--threads", choice.threads, "Torch's CPU threads. Default: one for each core.", 1, 1024);
}

c10::Device open_device(const DeviceChoice& choice, const std::string& flag) {
  if (choice.threads > 0) at::set_num_threads(static_cast<int>(choice.threads));
  const c10::Device device = named_device(choice.name, flag);
  if (device.is_cuda()) at::globalContext().setAllowTF32CuBLAS(true);
  return device;
}

std::string describe(c10::Device device) {
  if (device.is_cuda()) return device.str() + " (float32, with TF32 where the GPU has it)";
  const int threads = at::get_num_threads();
  return "cpu (" + std::to_string(threads) + (threads == 1 ? " thread)" : " threads)");
}

Stopwatch::Stopwatch(c10::Device device) : device_(device), start_(when_idle(device)) {}

double Stopwatch::seconds() const {
  return std::chrono::duration<double>(when_idle(device_) - start_).count();
}

}  // namespace examples

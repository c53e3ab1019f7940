#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <vector>

namespace examples {

struct ParameterGroup {
  std::vector<at::Tensor> parameters;
  double peak_rate = 0;
};

/// Adam, with a rate that rises for a tenth of the run and then falls linearly.
///
/// An update costs the same however a batch is padded, so a slow optimizer would hide what batching changes.
/// `torch::optim::Adam` launches several kernels for each tensor and refuses sparse gradients. With it, a
/// step of the small classifier takes four times as long on the CPU.
///
/// This class calls Torch's private `at::_fused_adam_` once for each group. Where a gradient is sparse it
/// updates only the rows in use, as Python's `SparseAdam` does. Finding those rows waits for the device, so
/// keep gradients dense on a GPU.
class Optimizer {
 public:
  /// The parameters must be on their final device.
  Optimizer(const std::vector<ParameterGroup>& groups, std::int64_t total_steps);

  /// Applies the gradients, then clears them.
  void step();

 private:
  struct Slot {
    at::Tensor parameter;
    at::Tensor mean;
    at::Tensor mean_square;
  };
  struct Group {
    std::vector<Slot> slots;
    double peak_rate = 0;
  };

  void update(const std::vector<Slot>& slots, const std::vector<at::Tensor>& gradients, double rate) const;
  void update_rows(const Slot& slot, const at::Tensor& sparse_gradient, double rate) const;

  std::vector<Group> groups_;
  std::int64_t total_steps_;
  std::int64_t steps_ = 0;
  at::Tensor steps_on_device_;  // The fused kernel reads the count from there.
};

}  // namespace examples

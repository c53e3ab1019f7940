#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <string>

namespace examples {

/// Shows on stderr how far a run is, and its recent loss: one moving line on a terminal, a few lines in a
/// log.
class Progress {
 public:
  Progress(std::string title, std::int64_t total_steps);

  /// Takes one batch's share of a step's loss. It stays on its device.
  void add_loss(const at::Tensor& loss);

  /// Waits for the device only when it prints, which is at most twenty times a run.
  void end_step();

 private:
  std::string title_;
  std::int64_t total_steps_;
  bool terminal_;
  std::int64_t steps_ = 0;
  std::int64_t steps_shown_ = 0;
  at::Tensor loss_;  // Summed since the last line.
};

}  // namespace examples

// What the examples that train a causal language model share.
#pragma once

#include <cstdint>

#include "common/transformer.hpp"
#include "snugbatch/batch.hpp"

namespace examples {

/// For packed or concatenated rows.
at::Tensor hidden_states(Transformer& model, const snugbatch::Batch& batch);

/// Over the batch's `shift_labels`.
at::Tensor summed_loss(Transformer& model, const snugbatch::Batch& batch);

/// Prints the loss of the first step, then the mean over each tenth of the run. Only printing waits for the
/// GPU.
class LossLog {
 public:
  LossLog(std::int64_t total_steps, at::Device device);

  void add(const at::Tensor& loss, std::int64_t labels);
  void end_step(std::int64_t step);

 private:
  std::int64_t total_steps_;
  at::Tensor loss_;
  std::int64_t labels_ = 0;
};

}  // namespace examples

#include "common/causal.hpp"

#include <iomanip>
#include <iostream>

namespace examples {

at::Tensor hidden_states(Transformer& model, const snugbatch::Batch& batch) {
  // Without this mask, each example would read the ones before it in its row.
  const at::Tensor mask = snugbatch::segment_mask(batch, /*causal=*/true);
  return model.forward(batch["input_ids"], batch["position_ids"], mask);
}

at::Tensor summed_loss(Transformer& model, const snugbatch::Batch& batch) {
  const at::Tensor logits = model.logits(hidden_states(model, batch));
  return at::cross_entropy_loss(logits.flatten(0, 1), batch["shift_labels"].flatten(), {},
                                at::Reduction::Sum);
}

LossLog::LossLog(std::int64_t total_steps, at::Device device)
    : total_steps_(total_steps), loss_(at::zeros({}, device)) {
  std::cout << "    step  loss per label\n";
}

void LossLog::add(const at::Tensor& loss, std::int64_t labels) {
  loss_ += loss.detach();
  labels_ += labels;
}

void LossLog::end_step(std::int64_t step) {
  const bool due = step == 1 || step * 10 / total_steps_ != (step - 1) * 10 / total_steps_;
  if (!due || labels_ == 0) return;
  std::cout << std::setw(8) << step << std::setw(16) << std::fixed << std::setprecision(3)
            << loss_.item<double>() / static_cast<double>(labels_) << '\n'
            << std::flush;
  loss_.zero_();
  labels_ = 0;
}

}  // namespace examples

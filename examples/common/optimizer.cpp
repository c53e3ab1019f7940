#include "common/optimizer.hpp"

#include <ATen/core/grad_mode.h>
#include <ATen/ops/_fused_adam.h>
#include <ATen/ops/zeros.h>
#include <ATen/ops/zeros_like.h>

#include <algorithm>
#include <utility>

namespace examples {

Optimizer::Optimizer(const std::vector<ParameterGroup>& groups, std::int64_t total_steps)
    : total_steps_(total_steps),
      steps_on_device_(at::zeros({}, groups.at(0).parameters.at(0).options().dtype(at::kFloat))) {
  for (const ParameterGroup& given : groups) {
    Group& group = groups_.emplace_back();
    group.peak_rate = given.peak_rate;
    for (const at::Tensor& parameter : given.parameters) {
      group.slots.push_back({.parameter = parameter,
                             .mean = at::zeros_like(parameter),
                             .mean_square = at::zeros_like(parameter)});
    }
  }
}

void Optimizer::step() {
  const at::NoGradGuard no_grad;
  const double done = (static_cast<double>(steps_++) + 0.5) / static_cast<double>(total_steps_);
  const double schedule = std::min(done / 0.1, (1 - done) / 0.9);
  steps_on_device_.add_(1);

  for (const Group& group : groups_) {
    const double rate = group.peak_rate * schedule;
    std::vector<Slot> dense;
    std::vector<at::Tensor> gradients;
    for (const Slot& slot : group.slots) {
      at::Tensor gradient = std::exchange(slot.parameter.mutable_grad(), at::Tensor());
      if (!gradient.defined()) continue;
      if (gradient.is_sparse()) {
        update_rows(slot, gradient, rate);
      } else {
        dense.push_back(slot);
        gradients.push_back(std::move(gradient));
      }
    }
    if (!dense.empty()) update(dense, gradients, rate);
  }
}

void Optimizer::update(const std::vector<Slot>& slots, const std::vector<at::Tensor>& gradients,
                       double rate) const {
  std::vector<at::Tensor> parameters;
  std::vector<at::Tensor> means;
  std::vector<at::Tensor> mean_squares;
  for (const Slot& slot : slots) {
    parameters.push_back(slot.parameter);
    means.push_back(slot.mean);
    mean_squares.push_back(slot.mean_square);
  }
  const std::vector<at::Tensor> steps(slots.size(), steps_on_device_);
  at::_fused_adam_(parameters, gradients, means, mean_squares, /*max_exp_avg_sqs=*/{}, steps, rate,
                   /*beta1=*/0.9, /*beta2=*/0.999, /*weight_decay=*/0.0, /*eps=*/1e-8, /*amsgrad=*/false,
                   /*maximize=*/false);
}

void Optimizer::update_rows(const Slot& slot, const at::Tensor& sparse_gradient, double rate) const {
  const at::Tensor gradient = sparse_gradient.coalesce();
  const at::Tensor rows = gradient.indices()[0];
  const Slot used{.parameter = slot.parameter.index_select(0, rows),
                  .mean = slot.mean.index_select(0, rows),
                  .mean_square = slot.mean_square.index_select(0, rows)};
  update({used}, {gradient.values().contiguous()}, rate);
  slot.parameter.index_copy_(0, rows, used.parameter);
  slot.mean.index_copy_(0, rows, used.mean);
  slot.mean_square.index_copy_(0, rows, used.mean_square);
}

}  // namespace examples

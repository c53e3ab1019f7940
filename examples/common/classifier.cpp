#include "common/classifier.hpp"

#include <algorithm>
#include <cstdint>

#include "common/device.hpp"
#include "common/optimizer.hpp"
#include "common/progress.hpp"
#include "common/transformer.hpp"
#include "snugbatch/snugbatch.hpp"

namespace examples {
namespace {

/// Attention and the mean over a row would both be NaN on a row with no token.
snugbatch::CollateOptions collating() { return {.attend_fillers = true}; }

/// Tables sized for both corpora, since held-out examples may be longer or have other ids.
TransformerOptions model_options(const Task& task, const ModelSize& size, std::uint64_t seed) {
  const auto distinct = [&](const std::string& column) {
    return std::max(task.train.value_range(column).second, task.eval.value_range(column).second) + 1;
  };
  const auto longest = [](const snugbatch::Corpus& corpus) {
    return corpus.lengths().cpu().max().item<std::int64_t>();
  };
  return {.vocabulary = distinct("input_ids"),
          .positions = std::max({longest(task.train), longest(task.eval), std::int64_t{1}}),
          .outputs = distinct("label"),
          .width = size.width,
          .layers = size.layers,
          .sparse_tokens = task.model_device.is_cpu(),
          .seed = seed};
}

/// Scores each class from the mean state of an example's real tokens.
at::Tensor classify(Transformer& model, at::Device device, const snugbatch::Batch& batch) {
  const at::Tensor ids = batch["input_ids"].to(device);  // No copy, if the batch was made there.
  const at::Tensor real = batch["attention_mask"].to(device);
  const at::Tensor positions = at::arange(ids.size(1), ids.options());
  const at::Tensor hidden = model.forward(ids, positions, real.unsqueeze(1).unsqueeze(1));
  return model.logits((hidden * real.unsqueeze(2)).sum(1) / real.sum(1, /*keepdim=*/true));
}

/// Adds the batch's share of the step's gradient, and returns its share of the step's loss.
at::Tensor learn(Transformer& model, at::Device device, const snugbatch::Batch& batch) {
  const at::Tensor sum = at::cross_entropy_loss(classify(model, device, batch), batch["labels"].to(device),
                                                {}, at::Reduction::Sum);
  at::Tensor loss = sum / batch.labels_in_step();
  loss.backward();
  return loss;
}

/// Spends the costs of first use on a model that is thrown away, so that no way of batching pays for being
/// first. A GPU needs more steps, because it loads kernels as it meets new shapes.
void warm_up(const Task& task, const TransformerOptions& options, snugbatch::PlanOptions plan) {
  std::int64_t steps_left = task.model_device.is_cuda() ? 32 : 2;
  Transformer model(options);
  model.to(task.model_device);
  Optimizer optimizer(model.parameter_groups(), steps_left);
  plan.largest_first = true;  // The allocator then grows at once to what the run will need.
  snugbatch::Loader loader(task.train, plan, collating());
  for (const snugbatch::Batch& batch : loader) {
    learn(model, task.model_device, batch);
    if (!batch.ends_step()) continue;
    optimizer.step();
    if (--steps_left == 0) break;
  }
}

double accuracy(Transformer& model, at::Device device, const snugbatch::Corpus& corpus,
                std::int64_t batch_size) {
  const at::NoGradGuard no_grad;
  at::Tensor correct = at::zeros({}, at::device(device).dtype(at::kLong));
  snugbatch::Loader loader(corpus, {.batch_size = batch_size, .noise = 0, .shuffle = false}, collating());
  for (const snugbatch::Batch& batch : loader) {
    correct += classify(model, device, batch).argmax(1).eq(batch["labels"].to(device)).sum();
  }
  return correct.item<double>() / static_cast<double>(corpus.size());
}

}  // namespace

Outcome train_classifier(const Task& task, const ModelSize& size, snugbatch::PlanOptions plan,
                         const std::string& title, const BatchWatcher& watch) {
  plan.indices = task.sample;
  const TransformerOptions options = model_options(task, size, plan.seed);
  warm_up(task, options, plan);
  Transformer model(options);
  model.to(task.model_device);

  const Stopwatch stopwatch(task.model_device);
  snugbatch::Loader loader(task.train, plan, collating());
  const std::int64_t steps = task.epochs * ((loader.size() + plan.accumulation - 1) / plan.accumulation);
  Optimizer optimizer(model.parameter_groups(), steps);
  Progress progress(title, steps);
  double efficiency = 0;
  for (std::int64_t epoch = 0; epoch < task.epochs; ++epoch) {
    for (const snugbatch::Batch& batch : loader) {
      if (watch) watch(batch);
      progress.add_loss(learn(model, task.model_device, batch));
      if (!batch.ends_step()) continue;
      optimizer.step();
      progress.end_step();
    }
    efficiency += loader.report().efficiency;
  }
  const auto epochs = static_cast<double>(task.epochs);
  const double seconds_per_epoch = stopwatch.seconds() / epochs;

  return {.efficiency = efficiency / epochs,
          .examples_per_second = static_cast<double>(loader.report().examples) / seconds_per_epoch,
          .seconds_per_epoch = seconds_per_epoch,
          .accuracy = accuracy(model, task.model_device, task.eval, size.batch_size),
          .report = loader.report()};
}

}  // namespace examples

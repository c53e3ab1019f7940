// Whole epochs of the examples' classifier, with each way of making its batches.
#include <ATen/ops/arange.h>
#include <ATen/ops/cross_entropy_loss.h>

#include <cmath>
#include <optional>

#include "benchmarks.hpp"
#include "collate/workload.hpp"
#include "common/classifier.hpp"
#include "common/device.hpp"
#include "common/transformer.hpp"
#include "tensors.hpp"

namespace snugbatch::bench {
namespace {

struct Model {
  const char* name;
  examples::ModelSize size;
  std::int64_t steps;  ///< In an epoch. So few that the plan's fixed costs weigh more than in a real one.
};

// The sizes that train_classifier picks for a CPU and for a GPU.
constexpr Model kSmall{"small", examples::kSmallClassifier, 32};
constexpr Model kSmallOnGpu{"small", examples::kSmallClassifier, 96};
constexpr Model kLarge{"large", {.batch_size = 512, .width = 768, .layers = 4}, 32};
constexpr Model kTiny{"small", {.batch_size = 8, .width = 32, .layers = 1}, 3};

struct Inputs {
  Inputs() = default;
  explicit Inputs(const Batch& batch) : ids(batch["input_ids"]), mask(batch["attention_mask"]) {}
  explicit Inputs(const Outputs& batch) : ids(batch.at("input_ids")), mask(batch.at("attention_mask")) {}

  at::Tensor ids;
  at::Tensor mask;
};

/// A way of making an epoch's batches. Only `make` counts as time spent on data.
struct Feed {
  std::function<void()> reset = [] {};
  std::function<void(std::size_t)> make = [](std::size_t /*step*/) {};
  std::function<Inputs(std::size_t)> inputs{};
};

Feed loader_feed(const std::shared_ptr<Loader>& loader) {
  const auto batch = std::make_shared<std::optional<Loader::Iterator>>();
  const auto reset = [loader] {
    // Epoch 0 is the one that the rivals make. Planning another makes the loader forget it.
    loader->set_epoch(1);
    require(loader->report().batches == loader->size(), "the epoch's batches");
    loader->set_epoch(0);
  };
  const auto make = [loader, batch](std::size_t step) {
    if (step == 0) {
      *batch = loader->begin();
    } else {
      ++**batch;
    }
  };
  return {reset, make, [batch](std::size_t /*step*/) { return Inputs(***batch); }};
}

Feed rival_feed(const Workload& work, const std::shared_ptr<Rival>& rival) {
  check_rival(work, *rival);
  return {.make = [&work, rival](std::size_t step) { rival->collate(work.steps[step]); },
          .inputs = [rival](std::size_t /*step*/) { return Inputs(rival->last_batch()); }};
}

Feed ready_feed(Loader& loader) {
  std::vector<Inputs> batches;
  loader.set_epoch(0);
  for (const Batch& batch : loader) batches.emplace_back(batch);
  return {.inputs = [batches](std::size_t step) { return batches[step]; }};
}

class Trainer {
 public:
  Trainer(const Model& model, c10::Device device)
      : work(std::make_shared<Text>(kShort, model.steps * model.size.batch_size, device),
             {.batch_size = model.size.batch_size}, Task::none, {0, model.steps, 1}),
        model_({.vocabulary = kVocabulary,
                .positions = kShort.longest,
                .outputs = 2,
                .width = model.size.width,
                .layers = model.size.layers,
                .sparse_tokens = device.is_cpu()}) {
    model_.to(examples::open_device({.name = device.str()}));
    optimizer_.emplace(model_.parameter_groups(), /*total_steps=*/100'000);
    epoch_seconds(ready_feed(work.loader));  // Meets every shape once.
  }

  /// The time is that of a step. `data_host` is the part of it that the trainer's thread spends in the feed.
  Job job(const Feed& feed) {
    const double on_host = feed_seconds(feed) / static_cast<double>(work.window.timed);
    require(std::isfinite(loss_.item<double>()), "the loss is not finite");
    return {[this, feed] { return epoch_seconds(feed); }, work.window.timed, {{"data_host", on_host}}};
  }

  Workload work;

 private:
  void learn(const Inputs& batch) {
    const at::Tensor& real = batch.mask;
    const at::Tensor positions = at::arange(batch.ids.size(1), batch.ids.options());
    const at::Tensor hidden = model_.forward(batch.ids, positions, real.unsqueeze(1).unsqueeze(1));
    const at::Tensor mean = (hidden * real.unsqueeze(2)).sum(1) / real.sum(1, /*keepdim=*/true);
    // The class is the first word's parity, so that every contender makes the batches of the collate suite.
    const at::Tensor loss = at::cross_entropy_loss(model_.logits(mean), batch.ids.select(1, 1).remainder(2));
    loss.backward();
    optimizer_->step();
    loss_ = loss.detach();
  }

  double epoch_seconds(const Feed& feed) {
    feed.reset();
    return wall_seconds(work.device, [&] {
      for (std::size_t step = 0; step < work.steps.size(); ++step) {
        feed.make(step);
        learn(feed.inputs(step));
      }
    });
  }

  // The model runs in between, so the feed meets the caches that it really would. A GPU is idle at each call,
  // or else waiting for the model's kernels would be charged to the feed.
  double feed_seconds(const Feed& feed) {
    feed.reset();
    double seconds = 0;
    for (std::size_t step = 0; step < work.steps.size(); ++step) {
      if (work.device.is_cuda()) current_stream(work.device).synchronize();
      seconds += wall_seconds(c10::kCPU, [&] { feed.make(step); });
      learn(feed.inputs(step));
    }
    return seconds;
  }

  examples::Transformer model_;
  std::optional<examples::Optimizer> optimizer_;
  at::Tensor loss_;
};

// On a GPU it adds `data_device`: a step's share of the kernels that collate. The plan's are in the host's
// time, since it waits for them.
Job loader_training(Trainer& trainer, Loader made) {
  const Workload& work = trainer.work;
  const auto loader = std::make_shared<Loader>(std::move(made));
  check_loader(work, *loader);
  Job job = trainer.job(loader_feed(loader));
  if (work.device.is_cpu()) return job;

  loader->set_epoch(0);  // Still planned.
  const double seconds = device_seconds(work.device, [&] {
    Loader::Iterator batch = loader->begin();
    while (batch != Loader::end()) ++batch;
  });
  job.counters["data_device"] = seconds / static_cast<double>(work.window.timed);
  return job;
}

void add_model(Suite& suite, const Setting& setting, const Model& model) {
  const Lazy<Trainer> input([=] { return std::make_shared<Trainer>(model, setting.device); });
  const std::string name = "train/" + setting.device_name() + "/" + model.name + "/";
  suite.add(name + "ready", input, [](Trainer& trainer) {
    Job job = trainer.job(ready_feed(trainer.work.loader));
    job.counters.clear();
    return job;
  });
  suite.add(name + "snugbatch", input,
            [](Trainer& trainer) { return loader_training(trainer, trainer.work.resident_loader()); });
  suite.add(name + "streamed", input, [](Trainer& trainer) {
    return loader_training(trainer, trainer.work.streamed_loader(trainer.work.text->on_host));
  });
  suite.add(name + "host", input, [](Trainer& trainer) {
    return trainer.job(rival_feed(trainer.work, host_collator(trainer.work)));
  });
  suite.add(name + "pad_sequence", input, [](Trainer& trainer) {
    return trainer.job(rival_feed(trainer.work, pad_sequence_collator(trainer.work)));
  });
}

}  // namespace

void add_train_benchmarks(Suite& suite, const Setting& setting) {
  if (!setting.torch_kernels) return;
  const bool gpu = setting.device.is_cuda();
  add_model(suite, setting, setting.tiny ? kTiny : gpu ? kSmallOnGpu : kSmall);
  if (gpu && !setting.tiny) add_model(suite, setting, kLarge);
}

}  // namespace snugbatch::bench

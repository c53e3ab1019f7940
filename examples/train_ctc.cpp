// Trains a speech recogniser with CTC on generated frames. Audio and transcript each have a budget, and the
// lengths that the loss needs stay on the host.
#include <ATen/ATen.h>

#include <algorithm>
#include <cstdint>
#include <iostream>
#include <random>
#include <vector>

#include "common/device.hpp"
#include "common/flags.hpp"
#include "common/optimizer.hpp"
#include "snugbatch/snugbatch.hpp"

namespace examples {
namespace {

constexpr std::int64_t kFeatures = 40;
constexpr std::int64_t kSymbols = 27;  // 0 is CTC's blank, which sounds like silence.
constexpr std::int64_t kHidden = 64;

struct Arguments {
  std::int64_t utterances = 2000;
  std::int64_t epochs = 3;
  std::int64_t max_frames = 2000;
  DeviceChoice device;
};

// Each symbol has a sound of its own, which lasts two to five noisy frames. A silent frame follows it.
snugbatch::Corpus generate_speech(const at::Tensor& sounds, std::int64_t utterances, std::mt19937& random) {
  const auto between = [&](std::int64_t least, std::int64_t most) {
    return std::uniform_int_distribution(least, most)(random);
  };
  std::vector<at::Tensor> audio;
  std::vector<std::vector<std::int64_t>> transcripts(static_cast<std::size_t>(utterances));
  for (std::vector<std::int64_t>& transcript : transcripts) {
    std::vector<std::int64_t> spoken;
    transcript.resize(static_cast<std::size_t>(between(2, 40)));
    for (std::int64_t& symbol : transcript) {
      symbol = between(1, kSymbols - 1);
      spoken.insert(spoken.end(), static_cast<std::size_t>(between(2, 5)), symbol);
      spoken.push_back(0);
    }
    const at::Tensor clean = sounds.index_select(0, at::tensor(spoken));
    audio.push_back(clean + (0.5 * at::randn_like(clean)));
  }
  return snugbatch::Corpus({{"input_features", audio}, {"labels", transcripts}});
}

// It hears one frame at a time, so padding cannot reach a real frame.
struct Model {
  at::Tensor first;
  at::Tensor second;

  explicit Model(at::Device device)
      : first(at::randn({kHidden, kFeatures}).mul(0.1).to(device).requires_grad_()),
        second(at::zeros({kSymbols, kHidden}).to(device).requires_grad_()) {}

  [[nodiscard]] at::Tensor log_probabilities(const snugbatch::Batch& batch) const {
    return at::linear(at::linear(batch["input_features"], first).relu(), second).log_softmax(2);
  }
};

// Takes the likeliest symbol of each frame, merges repeats and drops blanks.
std::int64_t count_exact(const Model& model, const snugbatch::Batch& batch) {
  const at::Tensor heard = model.log_probabilities(batch).argmax(2).cpu();
  const at::Tensor said = batch["labels"].cpu();
  const at::Tensor frames = batch.lengths();
  const at::Tensor symbols = batch.lengths("labels");
  std::int64_t exact = 0;
  for (std::int64_t i = 0; i < batch.num_examples(); ++i) {
    const at::Tensor merged =
        std::get<0>(at::unique_consecutive(heard[i].slice(0, 0, frames[i].item<std::int64_t>())));
    exact +=
        merged.masked_select(merged != 0).equal(said[i].slice(0, 0, symbols[i].item<std::int64_t>())) ? 1 : 0;
  }
  return exact;
}

void run(const Arguments& arguments) {
  constexpr std::int64_t kHeldOut = 200;
  const at::Device device = open_device(arguments.device);
  at::manual_seed(0);
  std::mt19937 random(0);  // NOLINT(bugprone-random-generator-seed): every run has the same data.
  const at::Tensor sounds = at::randn({kSymbols, kFeatures});
  const auto make_loader = [&](std::int64_t utterances) {
    // Seq2Seq gives the labels lengths of their own.
    return snugbatch::Loader(generate_speech(sounds, utterances, random).to(device),
                             {.max_tokens_by_sequence = {{"input_features", arguments.max_frames},
                                                         {"labels", arguments.max_frames / 4}}},
                             {.objective = snugbatch::Seq2Seq{}, .host_lengths = true});
  };
  snugbatch::Loader loader = make_loader(arguments.utterances);
  std::cout << "Device: " << describe(device) << '\n' << loader.report() << "\n\n";

  const Model model(device);
  Optimizer optimizer({{{model.first, model.second}, 0.02}}, arguments.epochs * loader.size());
  for (std::int64_t epoch = 1; epoch <= arguments.epochs; ++epoch) {
    at::Tensor total = at::zeros({}, device);
    std::int64_t labels = 0;
    for (const snugbatch::Batch& batch : loader) {
      const at::Tensor loss =
          at::ctc_loss(model.log_probabilities(batch).transpose(0, 1), batch["labels"], batch.lengths(),
                       batch.lengths("labels"), /*blank=*/0, at::Reduction::Sum);
      (loss / batch.labels_in_step()).backward();
      optimizer.step();
      total += loss.detach();
      labels += batch.num_labels();
    }
    std::cout << "Epoch " << epoch << ": a loss of " << total.item<double>() / static_cast<double>(labels)
              << " a symbol\n";
  }

  std::int64_t exact = 0;
  for (const snugbatch::Batch& batch : make_loader(kHeldOut)) exact += count_exact(model, batch);
  std::cout << exact << " of " << kHeldOut << " new utterances are transcribed without a fault\n";
}

}  // namespace
}  // namespace examples

int main(int argc, char** argv) {
  examples::Arguments arguments;
  examples::Flags flags("train_ctc", "Trains a small speech recogniser with CTC, on generated frames.");
  flags.add_number("--utterances", arguments.utterances, "To train on. Default: 2000.", 1, 1'000'000);
  flags.add_number("--epochs", arguments.epochs, "Default: 3.");
  flags.add_number("--max-frames", arguments.max_frames, "The most frames in a batch. Default: 2000.", 240,
                   1 << 24);
  add_flags(flags, arguments.device);
  return flags.run(argc, argv, [&] { examples::run(arguments); });
}

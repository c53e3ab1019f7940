// Trains a causal language model on packed rows: several examples a row, and almost no padding.
#include <algorithm>
#include <cstdint>
#include <iomanip>
#include <iostream>
#include <stdexcept>
#include <string>

#include "common/causal.hpp"
#include "common/corpora.hpp"
#include "common/device.hpp"
#include "common/flags.hpp"
#include "common/model_size.hpp"
#include "common/optimizer.hpp"
#include "common/transformer.hpp"
#include "snugbatch/snugbatch.hpp"

namespace examples {
namespace {

constexpr ModelSize kCpuModel{.batch_size = 2, .width = 64, .layers = 2};
constexpr ModelSize kGpuModel{.batch_size = 4, .width = 256, .layers = 4};

struct Arguments {
  std::string train;
  std::int64_t epochs = 1;
  std::int64_t steps = 0;
  std::int64_t max_length = 0;
  std::int64_t accumulation = 2;
  ModelSize size;
  DeviceChoice device;
  std::int64_t seed = 0;
};

snugbatch::Loader packed_loader(const snugbatch::Corpus& corpus, const Arguments& arguments) {
  const snugbatch::CausalLM objective{
      .shift = true, .prompt_length = has_column(corpus, "prompt_length") ? "prompt_length" : ""};
  return {corpus,
          {.batch_size = arguments.size.batch_size,
           .seed = static_cast<std::uint64_t>(arguments.seed),
           .max_length = arguments.max_length,
           .overlong = snugbatch::Overlong::split,
           .layout = snugbatch::Layout::packed,
           .accumulation = arguments.accumulation},
          {.objective = objective}};
}

/// Returns the number of real tokens trained on.
std::int64_t train(Transformer& model, snugbatch::Loader& loader, std::int64_t total_steps,
                   at::Device device) {
  Optimizer optimizer(model.parameter_groups(), total_steps);
  LossLog log(total_steps, device);
  std::int64_t steps = 0;
  std::int64_t tokens = 0;
  bool checked = false;
  while (steps < total_steps) {
    const snugbatch::Batch batch = loader.next();
    if (!checked) checked = snugbatch::check_separation([&] { return hidden_states(model, batch); }, batch);
    const at::Tensor loss = summed_loss(model, batch);
    // Dividing by the whole step's labels weighs each token alike, whichever batch it fell in.
    (loss / std::max<std::int64_t>(batch.labels_in_step(), 1)).backward();
    log.add(loss, batch.num_labels());
    tokens += batch.num_tokens();
    if (!batch.ends_step()) continue;
    optimizer.step();
    log.end_step(++steps);
  }
  return tokens;
}

void run(Arguments arguments) {
  const at::Device device = open_device(arguments.device);
  const bool generated = arguments.train.empty();
  arguments.size = arguments.size.or_else(device.is_cuda() ? kGpuModel : kCpuModel);
  if (arguments.max_length == 0) arguments.max_length = generated ? 128 : 512;

  const snugbatch::Corpus corpus =
      (generated ? generate_dialogues(8000, /*seed=*/1) : load_text(arguments.train)).to(device);
  snugbatch::Loader loader = packed_loader(corpus, arguments);
  const snugbatch::Report report = loader.report();
  if (report.tokens == 0 || report.unlabelled_examples >= report.examples) {
    throw std::invalid_argument("no example has a token to predict, so there is nothing to learn");
  }
  std::cout << "Device: " << describe(device) << '\n'
            << "Corpus: " << (generated ? "generated" : arguments.train) << ", " << report << '\n'
            << "Model:  transformer of width " << arguments.size.width << " and depth "
            << arguments.size.layers << "; a step is " << arguments.accumulation << " x "
            << arguments.size.batch_size << " rows of " << arguments.max_length << "\n\n";

  const std::int64_t vocabulary = corpus.value_range("input_ids").second + 1;
  Transformer model(
      {.vocabulary = vocabulary,
       .positions = arguments.max_length,
       .outputs = has_column(corpus, "labels") ? corpus.value_range("labels").second + 1 : vocabulary,
       .width = arguments.size.width,
       .layers = arguments.size.layers,
       .sparse_tokens = device.is_cpu(),
       .seed = static_cast<std::uint64_t>(arguments.seed)});
  model.to(device);

  const std::int64_t steps_per_epoch = (loader.size() + arguments.accumulation - 1) / arguments.accumulation;
  const std::int64_t steps = arguments.steps > 0 ? arguments.steps : arguments.epochs * steps_per_epoch;
  const Stopwatch stopwatch(device);
  const std::int64_t tokens = train(model, loader, steps, device);
  std::cout << '\n' << tokens << " tokens in " << std::setprecision(1) << stopwatch.seconds() << " s\n";
}

}  // namespace
}  // namespace examples

int main(int argc, char** argv) {
  examples::Arguments arguments;
  examples::Flags flags("train_causal", "Trains a small causal language model on packed rows.");
  flags.add_text("--train", "DIR", arguments.train,
                 "A folder with ragged input_ids, and perhaps prompt_length or labels. Default: generated.");
  flags.add_number("--epochs", arguments.epochs, "Passes over the corpus. Default: 1.");
  flags.add_number("--steps", arguments.steps, "Train for this many optimizer steps instead.");
  flags.add_number("--max-length", arguments.max_length,
                   "Cells in a row; longer examples are split. Default: 512, or 128 if generated.", 2, 32768);
  flags.add_number("--accumulation", arguments.accumulation, "Batches in an optimizer step. Default: 2.");
  add_flags(flags, arguments.size);
  add_flags(flags, arguments.device);
  flags.add_number("--seed", arguments.seed, "Decides the initial weights and the batches. Default: 0.", 0);
  return flags.run(argc, argv, [&] { examples::run(arguments); });
}

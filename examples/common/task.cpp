#include "common/task.hpp"

#include <algorithm>
#include <numeric>
#include <ostream>
#include <random>
#include <stdexcept>

#include "common/corpora.hpp"
#include "common/device.hpp"

namespace examples {
namespace {

/// Drawn at random, since files are often sorted by class.
std::vector<std::int64_t> draw_sample(std::int64_t count, std::int64_t corpus_size) {
  std::vector<std::int64_t> ids(static_cast<std::size_t>(corpus_size));
  std::iota(ids.begin(), ids.end(), 0);
  std::ranges::shuffle(ids, std::mt19937_64(static_cast<std::uint64_t>(corpus_size)));
  ids.resize(static_cast<std::size_t>(count));
  return ids;
}

}  // namespace

void add_flags(Flags& flags, TaskChoice& choice) {
  flags.add_text("--train", "DIR", choice.train,
                 "A folder of input_ids.npy, input_ids.offsets.npy and label.npy. Default: generated.");
  flags.add_text("--eval", "DIR", choice.eval, "A like folder, held out for accuracy. Needed with --train.");
  flags.add_number("--examples", choice.examples, "Generate this many examples, or use at most this many.");
  flags.add_number("--epochs", choice.epochs, "Passes over the training data. Default: 1.");
}

Task open_task(const TaskChoice& choice, std::int64_t default_examples, at::Device device,
               std::optional<at::Device> model_device) {
  if (choice.train.empty() != choice.eval.empty()) {
    throw std::invalid_argument(
        "--train and --eval go together: give both, or neither for a generated corpus");
  }
  const bool generated = choice.train.empty();
  const std::int64_t count = choice.examples > 0 ? choice.examples : default_examples;
  Task task{
      .source = generated ? "generated" : choice.train,
      .train = (generated ? generate_reviews(count, /*seed=*/1) : load_classified(choice.train)).to(device),
      .eval = (generated ? generate_reviews(2000, /*seed=*/2) : load_classified(choice.eval)).to(device),
      .sample = std::nullopt,
      .epochs = choice.epochs,
      .model_device = model_device.value_or(device)};
  if (choice.examples > 0 && choice.examples < task.train.size()) {
    task.sample = draw_sample(choice.examples, task.train.size());
  }
  return task;
}

void print_setup(std::ostream& out, const Task& task, const ModelSize& size) {
  out << "Device: " << describe(task.model_device);
  if (task.model_device != task.train.device()) out << ", with batches from " << task.train.device();
  out << '\n'
      << "Corpus: " << task.source << ", " << (task.sample ? std::ssize(*task.sample) : task.train.size())
      << " examples to train on and " << task.eval.size() << " held out\n"
      << "Model:  transformer of width " << size.width << " and depth " << size.layers << "; "
      << size.batch_size << " examples a step, " << task.epochs
      << (task.epochs == 1 ? " epoch\n\n" : " epochs\n\n") << std::flush;
}

}  // namespace examples

// Pre-trains a causal language model on a mix of mapped shards, in rows with no padding. It can stop, and go
// on with another batch size or a longer context.
#include <torch/serialize.h>

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <iostream>
#include <sstream>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "common/causal.hpp"
#include "common/corpora.hpp"
#include "common/device.hpp"
#include "common/flags.hpp"
#include "common/model_size.hpp"
#include "common/optimizer.hpp"
#include "snugbatch/snugbatch.hpp"

namespace examples {
namespace {

namespace fs = std::filesystem;

constexpr ModelSize kCpuModel{.batch_size = 4, .width = 64, .layers = 2};
constexpr ModelSize kGpuModel{.batch_size = 16, .width = 256, .layers = 4};
constexpr std::int64_t kPositions = 4096;  // Room for a longer context after a resume.

struct Arguments {
  std::string data;
  std::string weights;
  std::string out = "pretrain_run";
  std::int64_t steps = 200;
  std::int64_t epoch_size = 1 << 16;
  std::int64_t max_length = 128;
  bool resume = false;
  bool resize = false;
  ModelSize size;
  DeviceChoice device;
};

std::vector<fs::path> folders_in(const fs::path& folder) {
  std::vector<fs::path> folders;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    if (entry.is_directory() && !entry.path().filename().string().starts_with('.')) folders.push_back(entry);
  }
  std::ranges::sort(folders);  // Every rank and every resume must join them in one order.
  return folders;
}

void write_generated_sources(const fs::path& folder) {
  for (std::uint64_t seed = 0;
       const auto& [name, documents] : {std::pair("large", 2000), std::pair("small", 200)}) {
    fs::create_directories(folder / name);
    for (const char* shard : {"0", "1"})
      snugbatch::save(generate_dialogues(documents, ++seed), folder / name / shard);
  }
}

// Nothing is read into memory: the shards are mapped, and the cache keeps what a scan of them found.
snugbatch::Corpus open_sources(const fs::path& folder, const fs::path& cache) {
  std::vector<std::pair<std::string, snugbatch::Corpus>> sources;
  for (const fs::path& source : folders_in(folder)) {
    std::vector<snugbatch::Corpus> shards;
    for (const fs::path& shard : folders_in(source))
      shards.push_back(snugbatch::load(shard, {.cache = cache}).select({"input_ids"}));
    if (shards.empty())
      throw std::invalid_argument(source.string() + " holds no folder, but each shard must be one");
    sources.emplace_back(source.filename(), snugbatch::concat(shards));
  }
  if (sources.empty())
    throw std::invalid_argument(folder.string() + " holds no folder, but each source must be one");
  return snugbatch::concat(sources);
}

// "web=0.7,code=0.3". Without any, the sources weigh the same.
snugbatch::Weights parse_weights(const std::string& text, const snugbatch::Corpus& corpus) {
  snugbatch::Weights weights;
  std::istringstream items(text);
  for (std::string item; std::getline(items, item, ',');) {
    std::istringstream parts(item);
    std::string name;
    if (!(std::getline(parts >> std::ws, name, '=') && parts >> weights[name] && (parts >> std::ws).eof()))
      throw std::invalid_argument("--weights has '" + item + "', but needs a list such as web=0.7,code=0.3");
  }
  for (const auto& [name, size] : corpus.sources()) {
    if (text.empty()) weights[name] = 1;
  }
  return weights;
}

void train(Transformer& model, snugbatch::Loader& loader, std::int64_t steps, at::Device device) {
  Optimizer optimizer(model.parameter_groups(), steps);
  LossLog log(steps, device);
  bool checked = false;
  for (std::int64_t step = 1; step <= steps; ++step) {
    const snugbatch::Batch batch = loader.next();
    if (!checked) checked = snugbatch::check_separation([&] { return hidden_states(model, batch); }, batch);
    const at::Tensor loss = summed_loss(model, batch);
    (loss / std::max<std::int64_t>(batch.labels_in_step(), 1)).backward();
    optimizer.step();
    log.add(loss, batch.num_labels());
    log.end_step(step);
  }
}

void run(Arguments arguments) {
  const at::Device device = open_device(arguments.device);
  const ModelSize size = arguments.size.or_else(device.is_cuda() ? kGpuModel : kCpuModel);
  const fs::path out = arguments.out;
  if (arguments.data.empty()) write_generated_sources(arguments.data = out / "data");

  const snugbatch::Corpus corpus = open_sources(arguments.data, out / "scans");
  snugbatch::Loader loader(corpus,
                           {.weights = parse_weights(arguments.weights, corpus),
                            .epoch_size = arguments.epoch_size,
                            .batch_size = size.batch_size,
                            .max_length = arguments.max_length,
                            .layout = snugbatch::Layout::concatenated},
                           {.objective = snugbatch::CausalLM{}}, {.device = device});

  const std::int64_t vocabulary = corpus.value_range("input_ids").second + 1;
  Transformer model({.vocabulary = vocabulary,
                     .positions = kPositions,
                     .outputs = vocabulary,
                     .width = size.width,
                     .layers = size.layers,
                     .sparse_tokens = device.is_cpu()});
  const std::string checkpoint = out / "checkpoint.pt";
  if (arguments.resume) {
    torch::serialize::InputArchive archive;
    archive.load_from(checkpoint, at::kCPU);
    model.load(archive);
    snugbatch::LoaderState state;
    archive >> state;
    loader.load_state_dict(state, {.resize = arguments.resize});
  }
  model.to(device);

  std::cout << "Device: " << describe(device) << "\nEpoch " << loader.epoch() << ": " << loader.report()
            << "\n\n";
  train(model, loader, arguments.steps, device);

  torch::serialize::OutputArchive archive;
  model.save(archive);
  (archive << loader.state_dict()).save_to(checkpoint);
  std::cout << "\nSaved " << checkpoint << ", in epoch " << loader.epoch() << '\n';
}

}  // namespace
}  // namespace examples

int main(int argc, char** argv) {
  examples::Arguments arguments;
  examples::Flags flags("pretrain", "Pre-trains a small language model on a mix of mapped shards.");
  flags.add_text("--data", "DIR", arguments.data,
                 "Holds a corpus folder SOURCE/SHARD for each shard. Default: generated.");
  flags.add_text("--weights", "LIST", arguments.weights,
                 "Shares of the tokens, as in web=0.7,code=0.3. Default: equal.");
  flags.add_text("--out", "DIR", arguments.out,
                 "For the checkpoint and the scan cache. Default: pretrain_run.");
  flags.add_number("--steps", arguments.steps, "Optimizer steps in this run. Default: 200.");
  flags.add_number("--epoch-size", arguments.epoch_size, "Tokens in an epoch. Default: 65536.", 1,
                   std::int64_t{1} << 44);
  flags.add_number("--max-length", arguments.max_length, "Tokens in a row. Default: 128.", 2,
                   examples::kPositions);
  flags.add_switch("--resume", arguments.resume,
                   "Go on from the checkpoint's model and place, with a new optimizer.");
  flags.add_switch("--resize", arguments.resize, "Let --resume have another --batch-size or --max-length.");
  add_flags(flags, arguments.size);
  add_flags(flags, arguments.device);
  return flags.run(argc, argv, [&] { examples::run(arguments); });
}

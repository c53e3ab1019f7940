// Runs one workload on a GPU, with no Torch, so that a simulator can count what its kernels do.
// count.py runs it. It prints how many cells or examples it handled.
#include <iostream>
#include <map>
#include <span>
#include <stdexcept>
#include <string>

#include "counts/keeping_runtime.hpp"
#include "counts/micro.hpp"
#include "data.hpp"
#include "gpu.hpp"
#include "plain_runtime.hpp"
#include "snugbatch/detail/batcher.hpp"

namespace snugbatch::bench {
namespace {

using detail::Buffer;

// Makes the first launch of an epoch, whose rows are the shortest if they are grouped.
std::int64_t collate(const Lengths& lengths, PlanOptions plan, const CollateOptions& options) {
  PlainRuntime gpu(true);
  plan.shuffle = false;
  detail::Batcher batcher(upload(random_corpus(lengths)), plan, options, gpu.device(), {}, plain_runtime);
  batcher.begin_pass();
  batcher.collate(gpu);
  const detail::BatchOfRun batch = batcher.take();
  std::int64_t cells = 0;
  for (const detail::Matrix& matrix : batch.run->matrices) cells += matrix.cells;
  return cells;
}

std::int64_t plan_epochs(const Lengths& lengths, const PlanOptions& plan, std::int64_t epochs) {
  detail::Batcher batcher(upload(random_corpus(lengths)), plan, {}, {.cuda = true}, {}, plain_runtime);
  for (std::int64_t epoch = 0; epoch < epochs; ++epoch) {
    batcher.set_epoch(epoch);
    batcher.begin_pass();
  }
  return std::ssize(lengths);
}

std::int64_t sort_random_pairs(int count) {
  PlainRuntime gpu(true);
  Random random(1);
  std::vector<std::uint32_t> words(static_cast<std::size_t>(count) * 4);
  for (std::uint32_t& word : words) word = static_cast<std::uint32_t>(random.below(std::int64_t{1} << 32));
  const Buffer memory = gpu.allocate(words.size() * sizeof(std::uint32_t), "");
  check_cuda(cudaMemcpy(memory.data, words.data(), memory.bytes, cudaMemcpyHostToDevice));

  const auto part = [&](std::int64_t i) { return static_cast<std::uint32_t*>(memory.data) + (i * count); };
  const SortBuffers buffers{part(0), part(1), part(2), part(3), count};
  std::size_t bytes = 0;
  cub_sort_pairs(nullptr, bytes, buffers, nullptr);
  const Buffer scratch = gpu.allocate(bytes, "");
  cub_sort_pairs(scratch.data, bytes, buffers, nullptr);
  return count;
}

// `lengths` is "short", "documents", or a number: then they are spread by 2% around it, as a grouped batch's
// are.
std::int64_t collate_named(const std::string& lengths, const std::string& layout,
                           const std::string& objective, const std::string& size) {
  constexpr std::int64_t kLargeCells = 7 << 20;  // 63 MiB of ids and mask.
  constexpr std::int64_t kStepRows = 32;
  const Distribution distribution = lengths == kShort.name ? kShort
                                    : lengths == kDocuments.name
                                        ? kDocuments
                                        : Distribution{"", std::stod(lengths), 0.02, 1 << 20};
  const std::map<std::string, Layout> layouts = {
      {"padded", Layout::padded}, {"flat", Layout::flat}, {"packed", Layout::packed}};
  const std::map<std::string, CollateOptions> objectives = {
      {"none", {}},
      {"causal", {.objective = CausalLM{}}},
      {"masked", {.objective = MaskedLM{kMask, kVocabulary, {kCls, kSep}}}}};

  PlanOptions plan{.layout = layouts.at(layout)};
  if (plan.layout == Layout::packed) plan.max_length = distribution.longest;
  std::int64_t examples = kStepRows * 32;
  if (size == "step") {
    plan.batch_size = kStepRows;
  } else {
    plan.max_tokens = kLargeCells;
    examples = static_cast<std::int64_t>(1.05 * kLargeCells / mean_length(distribution));
  }
  return collate(draw_lengths(distribution, examples), plan, objectives.at(objective));
}

// Plans `epochs` epochs of a mix, whose labels the GPU must count.
std::int64_t plan_mix(Layout layout, int epochs) {
  constexpr std::int64_t kEach = 1000;
  Ragged tokens = draw_tokens(draw_lengths(kShort, 2 * kEach), 1);
  PlainRuntime host(false);
  const detail::CorpusData whole =
      detail::make_corpus({{.name = "input_ids",
                            .values = borrow(tokens.values, detail::DType::int16),
                            .bounds = borrow(tokens.offsets, detail::DType::int64)}},
                          host);
  const detail::CorpusData corpus =
      copy_corpus(with_sources(whole, {{"a", kEach}, {"b", kEach}}), kGpu, keeping_runtime);
  detail::Batcher batcher(
      corpus, {.weights = {{"a", 4}, {"b", 1}}, .max_tokens = 512, .max_length = 64, .layout = layout},
      {.objective = MaskedLM{kMask, kVocabulary, {kCls, kSep}}}, kGpu, {}, keeping_runtime);
  for (int epoch = 0; epoch < epochs; ++epoch) batcher.skip_pass();
  return corpus.size;
}

// Makes the first `batches` of an epoch, each too large to share a launch. A frame has `values` of float32.
std::int64_t collate_frames(std::int64_t values, int batches) {
  constexpr std::int64_t kRows = 32;
  const double median = values == 1 ? 16'000 : 200;
  const Lengths lengths = draw_lengths({"", median, 0.3, 1 << 20}, 2 * kRows);
  std::vector<std::int64_t> offsets{0};
  for (const auto length : lengths) offsets.push_back(offsets.back() + length);
  std::vector<float> frames(static_cast<std::size_t>(offsets.back() * values), 1);
  detail::RawArray raw = borrow(frames, detail::DType::float32);
  if (values > 1) raw.shape = {offsets.back(), values};
  PlainRuntime host(false);
  const detail::CorpusData corpus = detail::make_corpus(
      {{.name = "input_features", .values = raw, .bounds = borrow(offsets, detail::DType::int64)}}, host);
  detail::Batcher batcher(copy_corpus(corpus, kGpu, keeping_runtime), {.batch_size = kRows},
                          {.host_lengths = true}, kGpu, {}, keeping_runtime);
  const auto gpu = keeping_runtime(kGpu);
  batcher.begin_pass();
  for (int i = 0; i < batches; ++i) {
    batcher.collate(*gpu);
    std::ignore = batcher.take();
  }
  return offsets.back();
}

std::int64_t run(const std::vector<std::string>& words) {
  constexpr int kExamples = 1'000'000;
  if (words.size() == 5 && words[0] == "collate")
    return collate_named(words[1], words[2], words[3], words[4]);
  if (words.size() == 3 && words[0] == "plan") {
    const std::map<std::string, PlanOptions> plans = {{"batch_size", {.batch_size = 32}},
                                                      {"max_tokens", {.max_tokens = 4096}}};
    return plan_epochs(draw_lengths(kShort, kExamples), plans.at(words[1]), std::stoi(words[2]));
  }
  if (words.size() == 3 && words[0] == "mix")
    return plan_mix(words[1] == "padded" ? Layout::padded : Layout::concatenated, std::stoi(words[2]));
  if (words.size() == 3 && words[0] == "frames")
    return collate_frames(std::stoi(words[1]), std::stoi(words[2]));
  if (words.size() == 1 && words[0] == "sort") return sort_random_pairs(kExamples);
  if (words.size() == 3 && words[0] == "micro")
    return take_micro_batches(words[1] == "gpu", std::stoi(words[2]));
  if (words.size() == 4 && words[0] == "back")
    return go_back(words[1], std::stoi(words[2]), std::stoi(words[3]));
  throw std::invalid_argument(
      "expected: collate LENGTHS LAYOUT OBJECTIVE SIZE, plan LIMIT EPOCHS, mix LAYOUT EPOCHS, sort, "
      "frames VALUES BATCHES, micro HOME CALLS, or back WAY ENTRY_BYTES CALLS");
}

}  // namespace
}  // namespace snugbatch::bench

int main(int argc, char** argv) {
  try {
    const auto arguments = std::span(argv, static_cast<std::size_t>(argc)).subspan(1);
    std::cout << snugbatch::bench::run({arguments.begin(), arguments.end()}) << '\n';
    snugbatch::bench::check_cuda(cudaDeviceSynchronize());
    return 0;
  } catch (const std::exception& error) {
    std::cerr << "snugbatch_counts: " << error.what() << '\n';
    return 1;
  }
}

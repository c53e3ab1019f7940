#include <algorithm>
#include <span>

#include "benchmarks.hpp"
#include "collate/workload.hpp"

namespace snugbatch::bench {
namespace {

struct Recipe {
  const char* name;
  Layout layout;
  Task task;
  std::int64_t bytes_per_cell;
  bool streamed = false;
};

constexpr Recipe kRecipes[] = {
    {"padded/none", Layout::padded, Task::none, 9, true},
    {"padded/causal", Layout::padded, Task::causal, 17},
    {"padded/masked", Layout::padded, Task::masked, 17},
    {"padded/seq2seq", Layout::padded, Task::seq2seq, 13},
    {"flat/none", Layout::flat, Task::none, 16},
    {"flat/causal", Layout::flat, Task::causal, 24},
    {"flat/masked", Layout::flat, Task::masked, 24},
    {"packed/none", Layout::packed, Task::none, 16},
    {"packed/causal", Layout::packed, Task::causal, 24, true},
    {"packed/masked", Layout::packed, Task::masked, 24},
};

struct Size {
  const char* name;
  Distribution distribution;
  std::int64_t examples;
  std::int64_t batch_bytes;  ///< 0 for batches of 32 rows.
  std::int64_t packed_width;
  Window window;
  bool brief = false;  ///< Only padded batches with no objective, and only the fast rivals.
};

// The loader makes a run of small batches at once, so a window spans many runs and starts after the first.
constexpr Size kStep{"step", kShort, 200'000, 0, 64, {64, 1024, 16}};
constexpr Size kLarge{"large", kDocuments, 150'000, 64'000'000, 2048, {1, 6, 6}};
constexpr Size kTinyStep{"step", kShort, 8'000, 0, 64, {1, 40, 1}};
constexpr Size kTinyLarge{"large", kDocuments, 500, 400'000, 2048, {1, 3, 1}};

// As `large`, but for other lengths, and with just enough examples.
Size large_of(const char* name, const Distribution& distribution, const Size& large) {
  const std::int64_t cell = kRecipes[0].bytes_per_cell;
  const std::int64_t cells = std::max<std::int64_t>(large.batch_bytes / cell, distribution.longest);
  const auto tokens = static_cast<double>((large.window.skipped + large.window.timed + 1) * cells);
  const auto examples = static_cast<std::int64_t>(tokens / mean_length(distribution));
  return {name, distribution, examples, cells * cell, 0, large.window, true};
}

Size step_of(const char* name, const Distribution& distribution, const Size& step) {
  return {name, distribution, 32 * (step.window.skipped + step.window.timed), 0, 0, step.window, true};
}

PlanOptions plan_options(const Size& size, const Recipe& recipe) {
  PlanOptions options{.layout = recipe.layout};
  if (size.batch_bytes == 0) {
    options.batch_size = 32;
  } else {
    options.max_tokens = size.batch_bytes / recipe.bytes_per_cell;
  }
  if (recipe.layout == Layout::packed) options.max_length = size.packed_width;
  return options;
}

struct Timing {
  Clock clock;
  double seconds;
};

// A small step is bound by the host, and a large batch by the device.
Timing timing_of(const Size& size, c10::Device device) {
  if (size.batch_bytes == 0) return {wall_seconds, Suite::kSeconds};
  // Events count a small part of the time that a run takes.
  return {device_seconds, device.is_cuda() ? 0.01 : Suite::kSeconds};
}

// The contenders that are the library's own.
void add_loaders(Suite& suite, const std::string& name, const Lazy<Workload>& workload, const Size& size,
                 const Recipe& recipe, c10::Device device) {
  const Timing timing = timing_of(size, device);
  const bool large = size.batch_bytes > 0;
  const bool hold = large && device.is_cuda();
  const auto add_loader = [&](const char* contender, Clock clock) {
    suite.add(
        name + contender, workload, [=](Workload& work) { return loader_job(work, clock, hold); },
        timing.seconds);
  };
  add_loader("snugbatch", timing.clock);
  if (large && device.is_cuda()) add_loader("snugbatch_wall", wall_seconds);
  if (size.brief) return;

  // On the CPU the plain collator is many times slower, so two large batches take long enough.
  const std::int64_t batches = large && device.is_cpu() ? 2 : size.window.timed;
  suite.add(
      name + "plain", workload,
      [=](const Workload& work) { return plain_job(work, timing.clock, hold, batches); }, timing.seconds);
  if (!recipe.streamed) return;
  suite.add(name + "streamed", workload,
            [](const Workload& work) { return streamed_job(work, work.text->on_host); });
  suite.add(name + "shards", workload,
            [](const Workload& work) { return streamed_job(work, mapped_shards(*work.text)); });
}

void add_size(Suite& suite, const Setting& setting, const Size& size) {
  const bool large = size.batch_bytes > 0;
  const auto [clock, seconds] = timing_of(size, setting.device);

  const Lazy<Text> text(
      [=] { return std::make_shared<Text>(size.distribution, size.examples, setting.device); });
  for (const Recipe& recipe : std::span(kRecipes, size.brief ? 1 : std::size(kRecipes))) {
    const Lazy<Workload> workload([=] {
      return std::make_shared<Workload>(text.get(), plan_options(size, recipe), recipe.task, size.window);
    });
    const std::string name = "collate/" + setting.device_name() + "/" + size.name + "/" + recipe.name + "/";
    const auto add_rival = [&](const char* rival, auto make, Clock its_clock, double its_seconds) {
      suite.add(
          name + rival, workload,
          [=](const Workload& work) { return rival_job(work, make(work), its_clock); }, its_seconds);
    };

    add_loaders(suite, name, workload, size, recipe, setting.device);
    add_rival("host", host_collator, wall_seconds, Suite::kSeconds);
    if (recipe.layout != Layout::padded || recipe.task != Task::none) continue;
    if (large) suite.add(name + "copy", workload, copy_job, seconds);
    if (!setting.torch_kernels) continue;
    if (setting.device.is_cuda() || setting.tiny) add_rival("aten", aten_collator, clock, seconds);
    if (size.brief) continue;
    add_rival("pad_sequence", pad_sequence_collator, wall_seconds, Suite::kSeconds);
    suite.add(name + "data_loader", workload, data_loader_job);
  }
  if (!large || size.brief || !setting.device.is_cuda()) return;
  const std::string name = "upload/cuda/" + std::to_string(size.examples) + "/";
  suite.add(name + "snugbatch", text, upload_job);
  suite.add(name + "tensor_to", text, tensor_upload_job);
}

}  // namespace

void add_collate_benchmarks(Suite& suite, const Setting& setting) {
  const Size& step = setting.tiny ? kTinyStep : kStep;
  const Size& large = setting.tiny ? kTinyLarge : kLarge;
  add_size(suite, setting, step);
  add_size(suite, setting, large);
  add_size(suite, setting, large_of("large_short", kShort, large));
  add_size(suite, setting, large_of("large_long_context", kLongContext, large));
  if (!setting.corpus) return;
  add_size(suite, setting, step_of("step_corpus", *setting.corpus, step));
  add_size(suite, setting, large_of("large_corpus", *setting.corpus, large));
}

}  // namespace snugbatch::bench

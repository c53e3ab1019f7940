#include "benchmarks.hpp"
#include "collate/workload.hpp"

namespace snugbatch::bench {
namespace {

struct Recipe {
  const char* name;
  Layout layout;
  Task task;
  std::int64_t bytes_per_cell;
};

constexpr Recipe kRecipes[] = {
    {"padded/none", Layout::padded, Task::plain, 9},
    {"padded/causal", Layout::padded, Task::causal, 17},
    {"padded/masked", Layout::padded, Task::masked, 17},
    {"padded/seq2seq", Layout::padded, Task::seq2seq, 13},
    {"flat/none", Layout::flat, Task::plain, 16},
    {"flat/causal", Layout::flat, Task::causal, 24},
    {"flat/masked", Layout::flat, Task::masked, 24},
    {"packed/none", Layout::packed, Task::plain, 16},
    {"packed/causal", Layout::packed, Task::causal, 24},
    {"packed/masked", Layout::packed, Task::masked, 24},
};

struct Size {
  const char* name;
  Distribution distribution;
  std::int64_t examples;
  std::int64_t batch_bytes;  ///< 0 for batches of 32 rows.
  std::int64_t packed_width;
  Window window;
};

// The loader makes a run of small batches at once, so a window spans many runs and starts after the first.
constexpr Size kStep{"step", kShort, 200'000, 0, 64, {64, 1024, 16}};
constexpr Size kLarge{"large", kDocuments, 150'000, 64'000'000, 2048, {1, 6, 6}};
constexpr Size kTinyStep{"step", kShort, 8'000, 0, 64, {1, 40, 1}};
constexpr Size kTinyLarge{"large", kDocuments, 500, 400'000, 2048, {1, 3, 1}};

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

void add_size(Suite& suite, const Setting& setting, const Size& size) {
  // A small step is bound by the host, and a large batch by the device.
  const bool large = size.batch_bytes > 0;
  const Clock clock = large ? device_seconds : wall_seconds;
  // Events count a small part of the time that a run takes.
  const double seconds = large && setting.device.is_cuda() ? 0.01 : Suite::kSeconds;

  const Lazy<Text> text(
      [=] { return std::make_shared<Text>(size.distribution, size.examples, setting.device); });
  for (const Recipe& recipe : kRecipes) {
    const Lazy<Workload> workload([=] {
      return std::make_shared<Workload>(text.get(), plan_options(size, recipe), recipe.task, size.window);
    });
    const std::string name = "collate/" + setting.device_name() + "/" + size.name + "/" + recipe.name + "/";
    const auto add_rival = [&](const char* rival, auto make, Clock its_clock, double its_seconds) {
      suite.add(
          name + rival, workload,
          [=](const Workload& work) { return rival_job(work, make(work), its_clock); }, its_seconds);
    };

    suite.add(
        name + "snugbatch", workload, [clock](Workload& work) { return loader_job(work, clock); }, seconds);
    add_rival("host", host_collator, wall_seconds, Suite::kSeconds);
    if (recipe.layout != Layout::padded || recipe.task != Task::plain) continue;
    if (large) suite.add(name + "copy", workload, copy_job, seconds);
    if (!setting.torch_kernels) continue;
    add_rival("pad_sequence", pad_sequence_collator, wall_seconds, Suite::kSeconds);
    if (setting.device.is_cuda() || setting.tiny) add_rival("aten", aten_collator, clock, seconds);
  }
}

}  // namespace

void add_collate_benchmarks(Suite& suite, const Setting& setting) {
  add_size(suite, setting, setting.tiny ? kTinyStep : kStep);
  add_size(suite, setting, setting.tiny ? kTinyLarge : kLarge);
}

}  // namespace snugbatch::bench

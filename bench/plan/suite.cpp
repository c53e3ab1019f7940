#include <algorithm>

#include "benchmarks.hpp"
#include "plan/plan.hpp"

namespace snugbatch::bench {
namespace {

constexpr std::int64_t kTinyCount = 10'000;
constexpr std::int64_t kConstructCount = 1'000'000;
constexpr std::int64_t kRanksCount = 10'000'000;
constexpr double kHostSeconds = 0.005;  // Most of each run is not timed.
constexpr double kMostTokens = 3e9;     // A blank corpus takes a byte for each.

struct Inputs {
  Inputs(const Setting& setting, const Distribution& distribution, std::int64_t count)
      : name("/" + setting.device_name() + "/" + std::string(distribution.name) + "/" +
             std::to_string(count) + "/"),
        lengths([=] { return std::make_shared<Lengths>(draw_lengths(distribution, count)); }),
        corpus([of = lengths, setting] { return std::make_shared<BlankCorpus>(of.get(), setting.device); }) {}

  std::string name;
  Lazy<Lengths> lengths;
  Lazy<BlankCorpus> corpus;
};

std::vector<std::pair<std::string, PlanOptions>> recipes(const Distribution& distribution) {
  const std::int64_t row = std::max(512, distribution.longest);
  const std::int64_t budget = std::max<std::int64_t>(4096, row);
  return {{"batch_size", {.batch_size = 32}},
          {"max_tokens", {.max_tokens = budget}},
          {"flat", {.max_tokens = budget, .layout = Layout::flat}},
          {"packed", {.max_tokens = budget, .max_length = row, .layout = Layout::packed}}};
}

void add_construct(Suite& suite, const Inputs& inputs, const std::string& recipe,
                   const PlanOptions& options) {
  suite.add("construct" + inputs.name + recipe, inputs.corpus,
            [options](const BlankCorpus& corpus) { return construct_job(corpus, options); });
}

void add_size(Suite& suite, const Setting& setting, const Distribution& distribution, std::int64_t count) {
  const Inputs inputs(setting, distribution, count);
  if (distribution.name == kShort.name && (setting.tiny || count == kRanksCount)) {
    // Ten million examples leave the last round short, which is the most work.
    const PlanOptions options{.batch_size = 32, .world_size = 8};
    suite.add(
        "plan" + inputs.name + "ranks_8_host", inputs.corpus,
        [options](const BlankCorpus& corpus) { return host_work_job(corpus, options); }, kHostSeconds);
    suite.add("plan" + inputs.name + "ranks_8", inputs.corpus,
              [options](const BlankCorpus& corpus) { return ranks_job(corpus, options); });
  }
  for (const auto& recipe : recipes(distribution)) {
    suite.add("plan" + inputs.name + recipe.first, inputs.corpus,
              [options = recipe.second](const BlankCorpus& corpus) { return plan_job(corpus, options); });
    if (setting.tiny || count == kConstructCount) add_construct(suite, inputs, recipe.first, recipe.second);
  }

  const c10::Device device = setting.device;
  if (device.is_cuda()) {
    suite.add("plan" + inputs.name + "cub_sort", inputs.lengths,
              [device](const Lengths& lengths) { return cub_sort_job(lengths, device); });
  } else {
    suite.add("plan" + inputs.name + "std_sort", inputs.lengths, std_sort_job);
  }
  if (setting.torch_kernels && (device.is_cuda() || setting.tiny)) {
    suite.add("plan" + inputs.name + "aten_sort", inputs.lengths,
              [device](const Lengths& lengths) { return aten_sort_job(lengths, device); });
  }
}

}  // namespace

void add_plan_benchmarks(Suite& suite, const Setting& setting) {
  const std::int64_t most = setting.tiny ? kTinyCount : 10'000'000;
  std::vector<Distribution> distributions = {kShort, kHeavyTailed, kLongContext};
  if (setting.corpus) distributions.push_back(*setting.corpus);
  for (const Distribution& distribution : distributions) {
    const auto fitting = static_cast<std::int64_t>(kMostTokens / mean_length(distribution));
    for (std::int64_t count = kTinyCount; count <= std::min(most, fitting); count *= 10) {
      add_size(suite, setting, distribution, count);
    }
  }

  add_construct(suite, Inputs(setting, kShort, setting.tiny ? kTinyCount : kConstructCount), "packed_131072",
                {.batch_size = 1, .max_length = 131072, .layout = Layout::packed});
  if (setting.device.is_cuda() && !setting.tiny) add_size(suite, setting, kShort, 100'000'000);
}

}  // namespace snugbatch::bench

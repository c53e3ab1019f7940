// Trains one transformer three times, changing only how its batches are made.
// The training loop itself is in common/classifier.cpp.
#include <cstdint>
#include <iomanip>
#include <iostream>
#include <string>
#include <vector>

#include "common/classifier.hpp"
#include "common/device.hpp"
#include "common/flags.hpp"
#include "snugbatch/options.hpp"

namespace examples {
namespace {

// On a GPU the small model waits for kernel launches, not for arithmetic, and padding would cost it nothing.
constexpr ModelSize kGpuClassifier{.batch_size = 512, .width = 768, .layers = 4};

struct Arguments {
  TaskChoice task;
  ModelSize size;
  DeviceChoice device;
  std::string model_device;
  std::int64_t seed = 0;
  bool json = false;
};

struct Way {
  std::string name;
  snugbatch::PlanOptions plan;
  Outcome outcome{};
};

std::vector<Way> three_ways(std::int64_t batch_size, std::uint64_t seed) {
  return {
      {.name = "pad to the longest",
       .plan = {.batch_size = batch_size,
                .group_by_length = false,
                .seed = seed,
                .num_buckets = 1,
                .pad_to_bucket = true}},
      {.name = "pad each batch", .plan = {.batch_size = batch_size, .group_by_length = false, .seed = seed}},
      {.name = "noisy length buckets",
       .plan = {.batch_size = batch_size, .noise = 0.1, .seed = seed, .num_buckets = 8}},
  };
}

double speed_up(const Way& way, const Way& baseline) {
  return way.outcome.examples_per_second / baseline.outcome.examples_per_second;
}

void print_table(const std::vector<Way>& ways, at::Device device) {
  using std::setprecision, std::setw;
  std::cout << '\n'
            << std::left << setw(22) << "On " + device.str()
            << "efficiency  examples/s  speed-up  accuracy\n";
  for (const Way& way : ways) {
    std::cout << std::left << setw(22) << way.name << std::right << std::fixed      //
              << setprecision(1) << setw(9) << 100 * way.outcome.efficiency << '%'  //
              << setprecision(0) << setw(12) << way.outcome.examples_per_second     //
              << setprecision(2) << setw(9) << speed_up(way, ways.front()) << 'x'   //
              << setprecision(1) << setw(9) << 100 * way.outcome.accuracy << "%\n";
  }
}

void print_json(const std::vector<Way>& ways, const Task& task, const ModelSize& size) {
  std::cout << "[\n";
  for (const Way& way : ways) {
    std::cout << R"(  {"way": ")" << way.name << R"(", "device": ")" << task.model_device << '"'  //
              << R"(, "batch_device": ")" << task.train.device() << '"'                           //
              << R"(, "batch_size": )" << size.batch_size                                         //
              << R"(, "width": )" << size.width                                                   //
              << R"(, "layers": )" << size.layers                                                 //
              << R"(, "efficiency": )" << way.outcome.efficiency                                  //
              << R"(, "examples_per_second": )" << way.outcome.examples_per_second                //
              << R"(, "speed_up": )" << speed_up(way, ways.front())                               //
              << R"(, "accuracy": )" << way.outcome.accuracy << (&way == &ways.back() ? "}\n" : "},\n");
  }
  std::cout << "]\n";
}

void run(const Arguments& arguments) {
  const at::Device device = open_device(arguments.device);
  const at::Device model_device = arguments.model_device.empty()
                                      ? device
                                      : open_device({.name = arguments.model_device}, "--model-device");
  const bool large = model_device.is_cuda();
  const ModelSize size = arguments.size.or_else(large ? kGpuClassifier : kSmallClassifier);
  const Task task =
      open_task(arguments.task, /*default_examples=*/large ? 96'000 : 16'000, device, model_device);
  print_setup(arguments.json ? std::cerr : std::cout, task, size);

  std::vector<Way> ways = three_ways(size.batch_size, static_cast<std::uint64_t>(arguments.seed));
  for (Way& way : ways) way.outcome = train_classifier(task, size, way.plan, way.name);

  if (arguments.json) {
    print_json(ways, task, size);
  } else {
    print_table(ways, model_device);
  }
}

}  // namespace
}  // namespace examples

int main(int argc, char** argv) {
  examples::Arguments arguments;
  examples::Flags flags(
      "train_classifier",
      "Trains a transformer classifier three ways, from the same initial weights: padded to the\n"
      "longest example, padded batch by batch, and in noisy length buckets.");
  add_flags(flags, arguments.task);
  add_flags(flags, arguments.size);
  add_flags(flags, arguments.device);
  flags.add_text("--model-device", "NAME", arguments.model_device,
                 "Train there, on copies of the batches that --device makes. Default: the same device.");
  flags.add_number("--seed", arguments.seed, "Decides the initial weights and the batches. Default: 0.", 0);
  flags.add_switch("--json", arguments.json,
                   "Print the results, and nothing else on stdout, as a JSON array.");
  return flags.run(argc, argv, [&] { examples::run(arguments); });
}

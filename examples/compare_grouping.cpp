// Measures what grouping by length does to learning. Every way takes the same optimizer steps of 32 examples.
#include <cmath>
#include <cstdint>
#include <iomanip>
#include <iostream>
#include <numeric>
#include <sstream>
#include <string>
#include <vector>

#include "common/classifier.hpp"
#include "common/device.hpp"
#include "common/flags.hpp"
#include "snugbatch/options.hpp"

namespace examples {
namespace {

constexpr std::int64_t kStep = kSmallClassifier.batch_size;

struct Arguments {
  TaskChoice task;
  DeviceChoice device;
  std::int64_t first_seed = 0;
  std::int64_t seeds = 5;
  bool json = false;
};

using Samples = std::vector<double>;  // One for each seed.

struct Way {
  std::string name;
  snugbatch::PlanOptions plan;
  Samples accuracy{};
  Samples efficiency{};
  Samples seconds{};
};

std::vector<Way> three_ways() {
  return {
      {.name = "random batches", .plan = {.batch_size = kStep, .group_by_length = false}},
      {.name = "default grouping", .plan = {.batch_size = kStep}},
      {.name = "one-step window", .plan = {.batch_size = kStep / 4, .sort_window = kStep, .accumulation = 4}},
  };
}

double mean(const Samples& samples) {
  return std::accumulate(samples.begin(), samples.end(), 0.0) / static_cast<double>(samples.size());
}

/// The mean of shares, in percent, and their standard deviation over `divisor` if there are several.
std::string with_spread(const Samples& shares, double divisor = 1) {
  const double centre = mean(shares);
  std::ostringstream text;
  text << std::fixed << std::setprecision(2) << 100 * centre;
  if (shares.size() > 1) {
    double squares = 0;
    for (const double share : shares) squares += (share - centre) * (share - centre);
    text << " +- " << 100 * std::sqrt(squares / static_cast<double>(shares.size() - 1)) / divisor;
  }
  return text.str();
}

/// A seed fixes the initial weights, so differences are taken seed by seed.
std::string accuracy_gain(const Way& way, const Way& baseline) {
  if (&way == &baseline) return "";
  Samples gains = way.accuracy;
  for (std::size_t i = 0; i < gains.size(); ++i) gains[i] -= baseline.accuracy[i];
  return with_spread(gains, std::sqrt(static_cast<double>(gains.size())));
}

void print_table(std::ostream& out, const std::vector<Way>& ways) {
  using std::setw;
  out << '\n'
      << setw(34) << "accuracy % +- sd" << setw(21) << "over random +- se" << "  efficiency  s/epoch\n";
  for (const Way& way : ways) {
    out << std::left << setw(18) << way.name << std::right << std::fixed << std::setprecision(1)  //
        << setw(16) << with_spread(way.accuracy) << setw(21) << accuracy_gain(way, ways.front())  //
        << setw(11) << 100 * mean(way.efficiency) << '%' << setw(9) << mean(way.seconds) << '\n';
  }
}

void print_json_line(const Way& way, const Outcome& outcome, at::Device device) {
  std::cout << R"({"way": ")" << way.name << R"(", "device": ")" << device << '"'  //
            << R"(, "seed": )" << way.plan.seed                                    //
            << R"(, "accuracy": )" << outcome.accuracy                             //
            << R"(, "efficiency": )" << outcome.efficiency                         //
            << R"(, "seconds_per_epoch": )" << outcome.seconds_per_epoch << "}\n"
            << std::flush;
}

void run(const Arguments& arguments) {
  std::ostream& text = arguments.json ? std::cerr : std::cout;
  const at::Device device = open_device(arguments.device);
  const Task task = open_task(arguments.task, /*default_examples=*/4000, device);
  print_setup(text, task, kSmallClassifier);

  std::vector<Way> ways = three_ways();
  for (std::int64_t seed = arguments.first_seed; seed < arguments.first_seed + arguments.seeds; ++seed) {
    for (Way& way : ways) {
      way.plan.seed = static_cast<std::uint64_t>(seed);
      const Outcome outcome = train_classifier(task, kSmallClassifier, way.plan,
                                               "seed " + std::to_string(seed) + ", " + way.name);
      way.accuracy.push_back(outcome.accuracy);
      way.efficiency.push_back(outcome.efficiency);
      way.seconds.push_back(outcome.seconds_per_epoch);
      if (arguments.json) print_json_line(way, outcome, device);
    }
  }
  print_table(text, ways);
}

}  // namespace
}  // namespace examples

int main(int argc, char** argv) {
  examples::Arguments arguments;
  examples::Flags flags(
      "compare_grouping",
      "Compares held-out accuracy over several seeds for random batches of 32, default grouping,\n"
      "and four accumulated batches of 8 that are sorted only within their step.");
  add_flags(flags, arguments.task);
  add_flags(flags, arguments.device);
  flags.add_number("--first-seed", arguments.first_seed, "Default: 0.", 0);
  flags.add_number("--seeds", arguments.seeds, "How many seeds to run, counting up. Default: 5.");
  flags.add_switch("--json", arguments.json,
                   "Print a line of JSON for each run, and nothing else on stdout.");
  return flags.run(argc, argv, [&] { examples::run(arguments); });
}

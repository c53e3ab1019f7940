#include "suite.hpp"

#include <benchmark/benchmark.h>

#include <exception>
#include <iostream>
#include <stdexcept>

namespace snugbatch::bench {
namespace {

// Torch's errors go on with a stack trace.
std::string first_line(const std::exception& error) {
  const std::string text = error.what();
  return text.substr(0, text.find('\n'));
}

}  // namespace

void require(bool right, std::string_view what) {
  if (!right) throw std::runtime_error("wrong result: " + std::string(what));
}

// Google Benchmark calls a benchmark several times, so the job is kept. It is replaced only once the next one
// is ready, which keeps alive the inputs that they share.
Job& Suite::job_of(const Entry& entry) {
  if (current_ != &entry) {
    prepared_ = std::make_unique<Prepared>(entry.prepare());
    current_ = &entry;
  }
  return prepared_->job;
}

bool Suite::time() {
  bool failed = false;
  for (const Entry& entry : entries_) {
    const auto body = [this, &entry, &failed](benchmark::State& state) {
      try {
        const Job& job = job_of(entry);
        while (state.KeepRunningBatch(job.repeats)) state.SetIterationTime(job.run());
        for (const auto& [name, value] : job.counters) state.counters[name] = value;
      } catch (const std::exception& error) {
        failed = true;
        state.SkipWithError(first_line(error).c_str());
      }
    };
    benchmark::RegisterBenchmark(entry.name.c_str(), body)
        ->UseManualTime()
        ->MinTime(entry.seconds)
        ->Unit(benchmark::kMicrosecond);
  }
  return benchmark::RunSpecifiedBenchmarks() > 0 && !failed;
}

bool Suite::check(std::string_view part) {
  int passed = 0;
  int failed = 0;
  for (const Entry& entry : entries_) {
    if (entry.name.find(part) == std::string::npos) continue;
    try {
      job_of(entry).run();
      std::cout << "ok     " << entry.name << '\n';
      ++passed;
    } catch (const std::exception& error) {
      std::cout << "FAILED " << entry.name << ": " << first_line(error) << '\n';
      ++failed;
    }
    std::cout.flush();
  }
  std::cout << passed << " passed, " << failed << " failed\n";
  return passed > 0 && failed == 0;
}

}  // namespace snugbatch::bench

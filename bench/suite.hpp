// The list of benchmarks. Each is prepared and checked once, and then either timed or, under --check, not.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace snugbatch::bench {

/// Throws unless a result is right.
void require(bool right, std::string_view what);

/// Work whose result has been checked.
struct Job {
  std::function<double()> run;  ///< Does it `repeats` times, and returns the seconds that they took.
  std::int64_t repeats = 1;
  std::map<std::string, double> counters{};
};

/// An input that is made on first use, and freed when the benchmarks that share it are over.
template <class T>
class Lazy {
 public:
  explicit Lazy(std::function<std::shared_ptr<T>()> make)
      : make_(std::move(make)), made_(std::make_shared<std::weak_ptr<T>>()) {}

  std::shared_ptr<T> get() const {
    std::shared_ptr<T> value = made_->lock();
    if (!value) *made_ = value = make_();
    return value;
  }

 private:
  std::function<std::shared_ptr<T>()> make_;
  std::shared_ptr<std::weak_ptr<T>> made_;
};

class Suite {
 public:
  static constexpr double kSeconds = 0.05;

  /// `prepare` takes the input, checks its own result and returns a Job. It is timed for `seconds`.
  template <class T, class Prepare>
  void add(std::string name, const Lazy<T>& input, const Prepare& prepare, double seconds = kSeconds) {
    const auto with_input = [input, prepare] {
      const std::shared_ptr<T> value = input.get();
      return Prepared{value, prepare(*value)};
    };
    entries_.push_back({std::move(name), with_input, seconds});
  }

  /// Hands the list to Google Benchmark and runs it. Returns whether something ran and nothing failed.
  bool time();

  /// Runs each benchmark whose name contains `part` once, and records no time. Returns as `time` does.
  bool check(std::string_view part);

 private:
  struct Prepared {
    std::shared_ptr<void> input;
    Job job;
  };
  struct Entry {
    std::string name;
    std::function<Prepared()> prepare;
    double seconds;
  };

  Job& job_of(const Entry& entry);

  std::vector<Entry> entries_;
  const Entry* current_ = nullptr;
  std::unique_ptr<Prepared> prepared_;
};

}  // namespace snugbatch::bench

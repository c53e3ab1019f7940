// Checks alternatives to one kernel on one input, times them side by side, and makes the tables.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "snugbatch/detail/runtime.hpp"

namespace snugbatch::bench {

/// Memory that a kernel writes, and what the CPU backend writes there.
struct Expected {
  detail::Buffer on_gpu;
  detail::Buffer on_host;
};

/// Both start out full of this, so that a byte which is wrongly written, or left out, differs.
inline constexpr int kUnwritten = 0xA5;

struct Alternative {
  std::string row;  ///< These two place it in the contest's table.
  std::string column;
  std::function<void(int)> launch;  ///< Takes the launch's number. Number 0 writes what is `expected`.
  bool baseline = false;            ///< The simplest way: no waves, one masked cell, no look-ahead.
};

struct Contest {
  std::string name;
  std::vector<Expected> expected;
  std::vector<Alternative> alternatives;  ///< The first is the library's.
};

class Sweep {
 public:
  /// With `checking`, inputs are tiny and no time is printed.
  explicit Sweep(bool checking) : checking_(checking) {}

  [[nodiscard]] bool checking() const { return checking_; }

  /// Prints the contest's table. Throws if an alternative's result is wrong.
  void run(const Contest& contest);

  /// Prints the best of each contest.
  void finish() const;

 private:
  bool checking_;
  std::vector<std::string> summary_;
};

void sweep_collating(Sweep& sweep);
void sweep_cutting(Sweep& sweep);

}  // namespace snugbatch::bench

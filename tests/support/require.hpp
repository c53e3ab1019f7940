#pragma once

#include <sstream>
#include <stdexcept>

namespace snugbatch::test {

/// A rule of the docs that a batch or an epoch breaks. Thrown, so that checks nest and stop at the first.
struct Violation : std::runtime_error {
  using std::runtime_error::runtime_error;
};

template <class... Words>
void require(bool holds, const Words&... words) {
  if (holds) return;
  std::ostringstream message;
  (message << ... << words);
  throw Violation(message.str());
}

template <class T>
void require_equal(const char* what, const T& actual, const T& expected) {
  require(actual == expected, what, " is ", actual, ", expected ", expected);
}

}  // namespace snugbatch::test

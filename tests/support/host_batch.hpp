// An epoch as plain data, and comparisons of batches that say what differs.
#pragma once

#include <gtest/gtest.h>

#include <string>
#include <vector>

#include "snugbatch/report.hpp"
#include "support/batch_values.hpp"

namespace snugbatch::test {

struct Epoch {
  std::vector<HostBatch> batches;
  Report report;

  /// The examples of each batch.
  [[nodiscard]] Rows examples() const;

  /// The shape of one tensor in each batch.
  [[nodiscard]] Rows shapes(const std::string& name = "input_ids") const;
};

/// On failure these name the first value that differs.
testing::AssertionResult same(const Array& actual, const Array& expected);
testing::AssertionResult same(const HostBatch& actual, const HostBatch& expected);
testing::AssertionResult same(const std::vector<HostBatch>& actual, const std::vector<HostBatch>& expected);
testing::AssertionResult same(const Epoch& actual, const Epoch& expected);

}  // namespace snugbatch::test

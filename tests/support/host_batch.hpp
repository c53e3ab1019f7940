// A batch and an epoch as plain data.
#pragma once

#include <gtest/gtest.h>

#include <map>
#include <string>
#include <vector>

#include "snugbatch/report.hpp"
#include "support/table.hpp"

namespace snugbatch::test {

struct HostBatch {
  std::map<std::string, Array> tensors;
  Ints example_ids;
  std::map<std::string, Ints> lengths;    ///< By sequence.
  std::map<std::string, Int> max_length;  ///< By sequence.
  Int num_examples = 0;
  Int num_tokens = 0;
  Int num_labels = 0;
  Int labels_in_step = 0;
  bool ends_step = false;

  /// @throws std::out_of_range naming the tensor.
  [[nodiscard]] const Array& operator[](const std::string& name) const;

  /// Without fillers.
  [[nodiscard]] Ints examples() const { return {example_ids.begin(), example_ids.begin() + num_examples}; }
};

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

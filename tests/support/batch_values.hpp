// One batch as plain data. The benchmarks use it with the oracle, so it includes nothing from GoogleTest.
#pragma once

#include <map>
#include <stdexcept>
#include <string>

#include "support/table.hpp"

namespace snugbatch::test {

struct HostBatch {
  std::map<std::string, Array> tensors;
  Ints example_ids;
  Ints starts;
  std::map<std::string, Ints> lengths;    ///< By sequence.
  std::map<std::string, Int> max_length;  ///< By sequence.
  Int num_examples = 0;
  Int num_tokens = 0;
  Int num_labels = 0;
  Int labels_in_step = 0;
  Int examples_in_step = 0;
  bool ends_step = false;

  /// @throws std::out_of_range naming the tensor.
  [[nodiscard]] const Array& operator[](const std::string& name) const {
    if (const auto found = tensors.find(name); found != tensors.end()) return found->second;
    std::string message = "no " + name + " among";
    for (const auto& [other, array] : tensors) message.append(" ").append(other);
    throw std::out_of_range(message);
  }

  /// Without fillers.
  [[nodiscard]] Ints examples() const { return {example_ids.begin(), example_ids.begin() + num_examples}; }
};

}  // namespace snugbatch::test

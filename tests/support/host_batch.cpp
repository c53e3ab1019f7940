#include "support/host_batch.hpp"

#include <algorithm>

namespace snugbatch::test {
namespace {

using testing::AssertionFailure;
using testing::AssertionResult;
using testing::AssertionSuccess;
using testing::PrintToString;

template <class T>
AssertionResult differs(const char* what, const T& actual, const T& expected) {
  return AssertionFailure() << what << ": " << PrintToString(actual) << ", expected "
                            << PrintToString(expected);
}

std::vector<std::string> names_of(const HostBatch& batch) {
  std::vector<std::string> names;
  names.reserve(batch.tensors.size());
  for (const auto& [name, array] : batch.tensors) names.push_back(name);
  return names;
}

Ints counts_of(const HostBatch& batch) {
  return {batch.num_examples,   batch.num_tokens,       batch.num_labels,
          batch.labels_in_step, batch.examples_in_step, batch.ends_step ? 1 : 0};
}

}  // namespace

Rows Epoch::examples() const {
  Rows rows;
  for (const HostBatch& batch : batches) rows.push_back(batch.examples());
  return rows;
}

Rows Epoch::shapes(const std::string& name) const {
  Rows rows;
  for (const HostBatch& batch : batches) rows.push_back(batch[name].shape);
  return rows;
}

AssertionResult same(const Array& actual, const Array& expected) {
  if (actual == expected) return AssertionSuccess();
  if (actual.dtype != expected.dtype) return differs("dtype", actual.dtype, expected.dtype);
  if (actual.shape != expected.shape) return differs("shape", actual.shape, expected.shape);
  const Int index = std::ranges::mismatch(actual.values, expected.values).in1 - actual.values.begin();
  return differs("values", actual.values, expected.values)
         << "; cell " << index << " of shape " << PrintToString(actual.shape) << " is "
         << actual.values.at(index) << ", expected " << expected.values.at(index);
}

AssertionResult same(const HostBatch& actual, const HostBatch& expected) {
  if (actual.example_ids != expected.example_ids) {
    return differs("example_ids", actual.example_ids, expected.example_ids);
  }
  if (!expected.starts.empty() && actual.starts != expected.starts)
    return differs("starts", actual.starts, expected.starts);
  if (actual.lengths != expected.lengths) return differs("lengths", actual.lengths, expected.lengths);
  if (names_of(actual) != names_of(expected)) return differs("names", names_of(actual), names_of(expected));
  for (const auto& [name, array] : actual.tensors) {
    if (auto result = same(array, expected[name]); !result) return result << " (" << name << ")";
  }
  if (actual.max_length != expected.max_length) {
    return differs("max_length_q", actual.max_length, expected.max_length);
  }
  if (counts_of(actual) != counts_of(expected)) {
    return differs("examples, tokens, labels, labels_in_step, examples_in_step, ends_step", counts_of(actual),
                   counts_of(expected));
  }
  return AssertionSuccess();
}

AssertionResult same(const std::vector<HostBatch>& actual, const std::vector<HostBatch>& expected) {
  if (actual.size() != expected.size()) return differs("batches", actual.size(), expected.size());
  for (std::size_t i = 0; i < actual.size(); ++i) {
    if (auto result = same(actual[i], expected[i]); !result) return result << " in batch " << i;
  }
  return AssertionSuccess();
}

AssertionResult same(const Epoch& actual, const Epoch& expected) {
  if (auto result = same(actual.batches, expected.batches); !result) return result;
  return actual.report == expected.report ? AssertionSuccess()
                                          : differs("report", actual.report, expected.report);
}

}  // namespace snugbatch::test

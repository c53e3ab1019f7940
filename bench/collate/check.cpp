// Checks a contender's batch against the tests' oracle, tests/support/oracle.hpp.
#include <algorithm>
#include <cmath>

#include "collate/workload.hpp"
#include "support/oracle.hpp"
#include "tensors.hpp"

namespace snugbatch::bench {
namespace {

using Arrays = std::map<std::string, test::Array>;

// The oracle holds tokens in 64 bits, so it is given only the step's examples, numbered from 0.
test::TableColumn column_of(const char* name, const Ragged& tokens, const Step& step) {
  test::TableColumn column{.name = name, .data = {}, .offsets = {0}};
  for (const std::int64_t id : step.ids) column.offsets.push_back(column.offsets.back() + tokens.length(id));
  column.data.shape = {column.offsets.back()};
  test::Ints& values = column.data.values;
  values.reserve(column.offsets.back());
  for (const std::int64_t id : step.ids) {
    values.insert(values.end(), tokens.row(id), tokens.row(id) + tokens.length(id));
  }
  return column;
}

test::Placement placement_of(const Step& step, Layout layout) {
  const test::Ints row_ends =
      layout == Layout::padded ? test::counting(std::ssize(step.ids), 1) : step.row_ends;
  test::Placement rows;
  std::int64_t next = 0;
  for (const std::int64_t end : row_ends) {
    std::vector<test::Piece>& row = rows.emplace_back();
    for (; next < end; ++next) row.push_back({.example = next});
  }
  return rows;
}

test::Array vector_of(const test::Ints& values) { return {.shape = {std::ssize(values)}, .values = values}; }

// The widths are the step's. Each contender draws its own masks, so the oracle reads those from `outputs`.
Arrays expected_outputs(const Workload& work, const Step& step, const Outputs& outputs) {
  test::Recipe recipe{.table = {}, .plan = work.plan, .collate = collate_options(work.task)};
  recipe.table.push_back(column_of("input_ids", work.text->source, step));
  if (work.task == Task::seq2seq) recipe.table.push_back(column_of("labels", work.text->target, step));
  const test::Placement rows = placement_of(step, work.layout);

  test::HostBatch given;
  given.num_examples = std::ssize(step.ids);
  given.tensors["input_ids"].shape = {std::ssize(rows), step.width};
  given.tensors["labels"].shape = {std::ssize(rows), step.target_width};
  if (work.task == Task::masked) {
    for (auto& [name, array] : given.tensors) {
      array.values = to_vector(outputs.at(name));
      require(std::ssize(array.values) == std::ssize(rows) * step.width, "the size of " + name);
    }
  }

  test::HostBatch batch = test::expected_batch(recipe, rows, given).batch;
  Arrays expected = std::move(batch.tensors);
  expected["example_ids"] = vector_of(step.ids);
  expected["lengths"] = vector_of(batch.lengths.at("input_ids"));
  if (work.task == Task::seq2seq) expected["target_lengths"] = vector_of(batch.lengths.at("labels"));
  return expected;
}

// The oracle allows any replacement of a chosen token, so a contender could save time by making none.
void check_mask_share(const Arrays& batch) {
  const test::Ints& labels = batch.at("labels").values;
  const auto chosen = static_cast<double>(std::ssize(labels) - std::ranges::count(labels, kNoLabel));
  const auto masked = static_cast<double>(std::ranges::count(batch.at("input_ids").values, kMask));
  const double deviation = std::sqrt(chosen * 0.8 * 0.2);
  require(std::abs(masked - 0.8 * chosen) <= 6 * deviation, "the share of [MASK] is not 80%");
}

}  // namespace

void check_outputs(const Workload& work, const Step& step, const Outputs& outputs) {
  const Arrays batch = expected_outputs(work, step, outputs);
  for (const auto& [name, tensor] : outputs) require(batch.contains(name), name + " is unexpected");
  for (const auto& [name, expected] : batch) {
    require(outputs.contains(name), name + " is missing");
    const at::Tensor& tensor = outputs.at(name);
    require(tensor.device() == work.device && tensor.scalar_type() == expected.dtype &&
                tensor.sizes().equals(expected.shape),
            "the device, dtype or shape of " + name);
    require(tensor.cpu().to(at::kLong).flatten().equal(as_tensor(expected.values)), "the values of " + name);
  }
  if (work.task == Task::masked) check_mask_share(batch);
}

}  // namespace snugbatch::bench

#include "support/tensors.hpp"

#include <ATen/ops/empty.h>

#include <algorithm>
#include <stdexcept>

#include "support/require.hpp"

namespace snugbatch::test {
namespace {

at::ScalarType widest(at::ScalarType dtype) { return at::isFloatingType(dtype) ? at::kDouble : at::kLong; }

/// Whether `labels` is a sequence, as under `Seq2Seq`. A batch does not list its sequences.
bool has_target(const Batch& batch) {
  try {
    return batch.contains("labels") && batch.max_length_q("labels") > 0;
  } catch (const std::logic_error&) {
    return false;
  }
}

bool is_source(const Batch& batch, const std::string& name) {
  if (name.ends_with("input_ids")) return name != "decoder_input_ids";
  return name == "input_features" || name == "input_values" || batch.contains(name + "_attention_mask") ||
         batch.contains(name + "_cu_seq_lens_q");
}

}  // namespace

at::Tensor to_tensor(const Array& array, at::Device device) {
  const at::Tensor wide = at::empty(array.shape, at::kLong);
  std::ranges::copy(array.values, wide.data_ptr<Int>());
  return wide.view(widest(array.dtype)).to(array.dtype).to(device);
}

at::Tensor to_tensor(const Ints& values, at::Device device, at::ScalarType dtype) {
  const Array array{.shape = {std::ssize(values)}, .values = values};
  return to_tensor(array).to(dtype).to(device);
}

Array to_array(const at::Tensor& tensor) {
  const at::Tensor wide = tensor.cpu().to(widest(tensor.scalar_type())).contiguous().view(at::kLong);
  const Int* first = wide.const_data_ptr<Int>();
  return {
      .dtype = tensor.scalar_type(), .shape = tensor.sizes().vec(), .values = {first, first + wide.numel()}};
}

Ints to_ints(const at::Tensor& tensor) { return to_array(tensor).values; }

Roles roles_of(const Table& table) {
  Roles roles;
  for (const TableColumn& column : table) {
    if (column.role) roles[column.name] = *column.role;
  }
  return roles;
}

std::vector<Column> make_columns(const Table& table, at::Device device) {
  std::vector<Column> columns;
  for (const TableColumn& given : table) {
    const TableColumn column = as_stored(given);
    const at::Tensor values = to_tensor(column.data, device);
    columns.push_back(column.is_ragged()
                          ? Column::from_offsets(column.name, values, to_tensor(column.offsets, device))
                          : Column(column.name, values));
  }
  return columns;
}

Corpus make_corpus(const Table& table, at::Device device) {
  return Corpus(make_columns(table, device), roles_of(table));
}

HostBatch to_host(const Batch& batch) {
  require(!batch.contains("input_ids") || batch.begin()->first == "input_ids", "input_ids is not first");
  const at::Device device = batch.example_ids().device();
  HostBatch host;
  for (const auto& [name, tensor] : batch) {
    require(tensor.is_contiguous() && tensor.device() == device, name, " is strided, or on another device");
    require(host.tensors.emplace(name, to_array(tensor)).second, name, " appears twice");
  }
  for (const auto& [name, array] : host.tensors) {
    if (!is_source(batch, name) && !(name == "labels" && has_target(batch))) continue;
    host.lengths[name] = to_ints(batch.lengths(name));
    host.max_length[name] = batch.max_length_q(name);
  }
  host.example_ids = to_ints(batch.example_ids());
  host.starts = to_ints(batch.starts());
  host.num_examples = batch.num_examples();
  host.num_tokens = batch.num_tokens();
  host.num_labels = batch.num_labels();
  host.labels_in_step = batch.labels_in_step();
  host.examples_in_step = batch.examples_in_step();
  host.ends_step = batch.ends_step();
  return host;
}

std::vector<HostBatch> to_host(const std::vector<Batch>& batches) {
  std::vector<HostBatch> host;
  host.reserve(batches.size());
  for (const Batch& batch : batches) host.push_back(to_host(batch));
  return host;
}

std::vector<Batch> hold_epoch(Loader& loader) {
  std::vector<Batch> batches;
  for (const Batch& batch : loader) batches.push_back(batch);
  return batches;
}

Epoch read_epoch(Loader& loader) {
  const Int size = loader.size();
  const std::vector<Batch> batches = hold_epoch(loader);
  require_equal("size()", size, std::ssize(batches));
  return {.batches = to_host(batches), .report = loader.report()};
}

Rows examples_of(const Plan& plan) {
  const Ints order = to_ints(plan.order);
  Rows rows;
  for (Int i = 0; i < plan.size(); ++i) {
    rows.emplace_back(order.begin() + plan.offsets.at(i), order.begin() + plan.offsets.at(i + 1));
  }
  return rows;
}

Plan plan_of(const Ints& lengths, const PlanOptions& options, Int epoch) {
  return plan_epoch(to_tensor(lengths), options, epoch);
}

}  // namespace snugbatch::test

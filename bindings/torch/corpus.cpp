#include "snugbatch/corpus.hpp"

#include <ATen/ops/empty.h>

#include <cstring>
#include <stdexcept>

#include "torch/access.hpp"
#include "torch/runtime.hpp"

namespace snugbatch {
namespace {

template <class... Parts>
[[noreturn]] void refuse_column(const std::string& name, const Parts&... parts) {
  throw std::invalid_argument(c10::str("snugbatch: column '", name, "' ", parts...));
}

// An empty tensor is float unless it was told otherwise, so it has no say in the type.
const at::Tensor& typical_row(const std::string& name, const std::vector<at::Tensor>& rows) {
  const at::Tensor* typical = nullptr;
  for (std::size_t i = 0; i < rows.size(); ++i) {
    const at::Tensor& row = rows[i];
    if (!row.defined()) refuse_column(name, "has an undefined tensor for example ", i);
    if (row.dim() == 0 || (row.dim() > 1 && name.ends_with("input_ids")))
      refuse_column(name, "needs 1-D tensors, but example ", i, " has the shape ", row.sizes());
    if (row.size(0) == 0) continue;
    if (typical == nullptr) typical = &row;
    if (row.sizes().slice(1) != typical->sizes().slice(1)) {
      refuse_column(name, "starts with the shape ", typical->sizes(), ", but example ", i, " has ",
                    row.sizes(), "; only the first dimension may differ, so put time first");
    }
    if (row.dtype() != typical->dtype() || row.device() != typical->device()) {
      refuse_column(name, "starts with ", typical->dtype(), " on ", typical->device(), ", but example ", i,
                    " is ", row.dtype(), " on ", row.device());
    }
  }
  return typical != nullptr ? *typical : rows.front();
}

}  // namespace

namespace detail {

at::Tensor host_vector(std::size_t size, at::ScalarType dtype) {
  return at::empty({static_cast<std::int64_t>(size)}, dtype);
}

Corpus Access::corpus(CorpusData data) {
  Corpus corpus;
  corpus.data_ = std::make_shared<const CorpusData>(std::move(data));
  return corpus;
}

Device Access::home_of(const std::vector<Column>& columns) {
  at::Device home = at::kCPU;
  for (const Column& column : columns) {
    if (!column.values_.defined() || column.values_.is_cpu()) continue;
    if (!home.is_cpu() && column.values_.device() != home) {
      refuse_column(column.name_, "is on ", column.values_.device(), " but another is on ", home);
    }
    home = column.values_.device();
  }
  return usable_device(home);
}

std::vector<RawColumn> Access::raw_columns(const std::vector<Column>& columns, Device values_on,
                                           Device bounds_on, const SeeTensor& see) {
  std::vector<RawColumn> raw;
  raw.reserve(columns.size());
  for (const Column& column : columns) {
    const std::string what = "column '" + column.name_ + "'";
    const at::Tensor values = readable(column.values_, values_on, what, /*wait=*/!see);
    if (see) see(column.name_, values);
    raw.push_back({.name = column.name_,
                   .values = raw_array(values, values_on, what),
                   .bounds_are_lengths = column.bounds_are_lengths_});
    if (column.bounds_.defined()) raw.back().bounds = raw_array(column.bounds_, bounds_on, what);
  }
  return raw;
}

}  // namespace detail

using detail::Access;
using detail::TorchRuntime;

Column::Column(std::string name, const std::vector<at::Tensor>& rows)
    : name_(std::move(name)), bounds_(detail::host_vector(rows.size() + 1, at::kLong)) {
  const at::TensorOptions options =
      rows.empty() ? at::TensorOptions(at::kLong) : typical_row(name_, rows).options();
  auto* offsets = bounds_.mutable_data_ptr<std::int64_t>();
  offsets[0] = 0;
  for (std::size_t i = 0; i < rows.size(); ++i) offsets[i + 1] = offsets[i] + rows[i].size(0);
  at::DimVector shape = rows.empty() ? at::DimVector{0} : at::DimVector(typical_row(name_, rows).sizes());
  shape.front() = offsets[rows.size()];
  values_ = at::empty(shape, options);
  for (std::size_t i = 0; i < rows.size(); ++i) {
    const at::Tensor& row = rows[i];
    if (row.numel() == 0) continue;
    if (row.is_cpu() && row.is_contiguous() && !row.is_neg()) {  // Torch's copy costs a microsecond.
      std::memcpy(static_cast<char*>(values_.mutable_data_ptr()) +
                      (offsets[i] * values_.stride(0) * row.element_size()),
                  row.const_data_ptr(), row.nbytes());
    } else {
      values_.slice(0, offsets[i], offsets[i + 1]).copy_(row.detach());
    }
  }
}

Column::Column(std::string name, at::Tensor values) : name_(std::move(name)), values_(std::move(values)) {}

Column Column::from_offsets(std::string name, at::Tensor values, at::Tensor offsets) {
  if (!offsets.defined()) refuse_column(name, "has an undefined tensor for its offsets or lengths");
  Column column(std::move(name), std::move(values));
  column.bounds_ = std::move(offsets);
  return column;
}

Column Column::from_lengths(std::string name, at::Tensor values, at::Tensor lengths) {
  Column column = from_offsets(std::move(name), std::move(values), std::move(lengths));
  column.bounds_are_lengths_ = true;
  return column;
}

Corpus::Corpus(const std::vector<Column>& columns, const Roles& roles) {
  TorchRuntime runtime(Access::home_of(columns));
  std::vector<detail::RawColumn> raw = Access::raw_columns(columns, runtime.device(), runtime.device());
  declare(raw, roles);
  data_ = std::make_shared<const detail::CorpusData>(make_corpus(raw, runtime));
}

Corpus Corpus::to(at::Device device) const {
  return Access::corpus(detail::copy_corpus(*data_, detail::usable_device(device), detail::make_runtime));
}

Corpus Corpus::select(const std::vector<std::string>& names) const {
  detail::CorpusData selected = detail::select_columns(*data_, names);
  for (const std::string& warning : detail::warn_of_lost_masks(*data_, selected)) TORCH_WARN(warning);
  return Access::corpus(std::move(selected));
}

Corpus Corpus::rename(const std::map<std::string, std::string>& names) const {
  return Access::corpus(detail::rename_columns(*data_, names));
}

Corpus Corpus::with_roles(const Roles& roles) const {
  return Access::corpus(detail::with_roles(*data_, roles, detail::make_runtime));
}

Roles Corpus::roles() const { return data_->roles(); }

std::int64_t Corpus::size() const { return data_->size; }

at::Device Corpus::device() const { return detail::to_torch(data_->device); }

std::vector<std::string> Corpus::columns() const { return data_->names(); }

std::int64_t Corpus::nbytes() const { return data_->bytes(); }

at::Tensor Corpus::lengths(const std::string& column) const {
  TorchRuntime runtime(data_->device);
  return detail::wrap(detail::column_lengths(*data_, column, runtime), detail::DType::int64, {data_->size});
}

std::pair<std::int64_t, std::int64_t> Corpus::value_range(const std::string& column) const {
  return data_->value_range(column);
}

Corpus concat(const std::vector<Corpus>& corpora) {
  std::vector<const detail::CorpusData*> parts;
  parts.reserve(corpora.size());
  for (const Corpus& corpus : corpora) parts.push_back(&Access::data(corpus));
  return Access::corpus(detail::concat_corpora(parts, detail::make_runtime));
}

Corpus detail::concat_sources(const std::vector<std::pair<std::string, Corpus>>& sources) {
  std::vector<const detail::CorpusData*> parts;
  std::vector<detail::NamedSource> names;
  for (const auto& [name, corpus] : sources) {
    parts.push_back(&Access::data(corpus));
    names.push_back({name, corpus.size()});
  }
  return Access::corpus(with_sources(detail::concat_corpora(parts, detail::make_runtime), std::move(names)));
}

std::vector<std::pair<std::string, std::int64_t>> Corpus::sources() const {
  std::vector<std::pair<std::string, std::int64_t>> sources;
  for (const auto& [name, size] : data_->sources) sources.emplace_back(name, size);
  return sources;
}

}  // namespace snugbatch

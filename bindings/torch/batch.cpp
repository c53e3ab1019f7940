#include "snugbatch/batch.hpp"

#include <ATen/ops/tensor.h>
#include <ATen/ops/zeros_like.h>

#include <algorithm>
#include <stdexcept>
#include <string>

#include "snugbatch/detail/way_back.hpp"
#include "torch/access.hpp"
#include "torch/runtime.hpp"

namespace snugbatch {
namespace {

using detail::Run;

at::Tensor make_tensor(const Run& run, std::size_t batch, std::size_t output) {
  return detail::wrap(run.slabs[run.regions[output].slab], run.spec->outputs[output].dtype,
                      run.shape<at::DimVector>(batch, output), run.offset(batch, output));
}

const Run& filled(const std::shared_ptr<const Run>& run) {
  if (run == nullptr) throw std::logic_error("snugbatch: this Batch is empty; it did not come from a loader");
  return *run;
}

}  // namespace

Batch detail::Access::batch(BatchOfRun source) {
  Batch batch;
  const BatchSpec& spec = *source.run->spec;
  for (const std::size_t output : spec.named_outputs) {
    batch.items_.emplace_back(spec.outputs[output].name, make_tensor(*source.run, source.index, output));
  }
  rebind(batch, std::move(source));
  return batch;
}

void detail::Access::rebind(Batch& batch, BatchOfRun source) {
  batch.run_ = std::move(source.run);
  batch.index_ = source.index;
}

detail::BatchOfRun detail::Access::source(const Batch& batch) { return {batch.run_, batch.index_}; }

const at::Tensor& Batch::operator[](std::string_view name) const {
  const Item* found = std::ranges::find(*this, name, &Item::first);
  if (found != end()) return found->second;
  std::string names;
  for (const Item& item : items_) names.append(names.empty() ? "" : ", ").append(item.first);
  throw std::out_of_range(c10::str("snugbatch: the batch has no '", name, "'; it has ", names));
}

bool Batch::contains(std::string_view name) const {
  return std::ranges::find(*this, name, &Item::first) != end();
}

at::Tensor Batch::example_ids() const {
  const Run& run = filled(run_);
  return make_tensor(run, index_, run.spec->example_ids_output);
}

at::Tensor Batch::starts() const {
  const Run& run = filled(run_);
  return run.spec->starts_output ? make_tensor(run, index_, *run.spec->starts_output)
                                 : at::zeros_like(example_ids());
}

at::Tensor Batch::lengths(std::string_view sequence) const {
  const detail::BatchSpec& spec = *filled(run_).spec;
  const std::size_t index = spec.sequence_named(sequence);
  if (spec.host_lengths)
    return at::tensor(run_->host_lengths[(index_ * spec.sequences.size()) + index], at::kLong);
  return make_tensor(*run_, index_, spec.sequences[index].lengths_output);
}

std::int64_t Batch::max_length_q(std::string_view sequence) const {
  const Run& run = filled(run_);
  return run.matrix(index_, run.spec->sequence_named(sequence)).longest_segment;
}

std::int64_t Batch::num_examples() const { return filled(run_).matrix(index_, 0).examples; }

std::int64_t Batch::num_tokens() const { return filled(run_).batches[index_].tokens; }

std::int64_t Batch::num_labels() const { return filled(run_).batches[index_].labels; }

std::int64_t Batch::labels_in_step() const { return filled(run_).batches[index_].labels_in_step; }

std::int64_t Batch::examples_in_step() const { return filled(run_).batches[index_].examples_in_step; }

bool Batch::ends_step() const { return filled(run_).batches[index_].ends_step; }

at::Tensor segment_mask(const Batch& batch, bool causal, at::ScalarType dtype, std::string_view sequence) {
  const detail::BatchOfRun source = detail::Access::source(batch);
  const Run& run = filled(source.run);
  run.spec->require_whole_examples("segment_mask");
  if (!run.spec->shares_rows) {
    throw std::invalid_argument(
        "snugbatch: segment_mask is for flat and packed batches; a padded one has its attention_mask");
  }
  const std::size_t index = run.spec->sequence_named(sequence);
  const detail::Matrix& matrix = run.matrix(source.index, index);
  const std::size_t output = run.spec->sequences[index].bounds_output;
  const at::Tensor bounds = make_tensor(run, source.index, output);
  const detail::SegmentBounds segments{bounds.const_data_ptr(), matrix.bounds, matrix.cells / matrix.width,
                                       matrix.width};
  const detail::DType type = detail::dtype_of(dtype, "segment_mask");
  detail::TorchRuntime runtime(detail::usable_device(bounds.device()));
  runtime.share_with_stream(run.slabs[run.regions[output].slab]);
  return detail::wrap(detail::make_segment_mask(segments, causal, type, runtime), type,
                      {segments.rows, 1, segments.width, segments.width});
}

BlockMask block_mask(const Batch& batch, const BlockMaskOptions& options, std::string_view sequence) {
  const detail::BatchOfRun source = detail::Access::source(batch);
  const Run& run = filled(source.run);
  run.spec->require_whole_examples("block_mask");
  const std::size_t index = run.spec->sequence_named(sequence);
  const detail::SequenceSpec& spec = run.spec->sequences[index];
  const detail::BatchSegments segments = segments_of(source, index);
  detail::TorchRuntime runtime(detail::usable_device(batch.begin()->second.device()));
  runtime.share_with_stream(
      run.slabs[run.regions[run.spec->shares_rows ? spec.bounds_output : spec.lengths_output].slab]);
  const detail::BlockMaskData data =
      detail::make_block_mask({segments.bounds, run.matrix(source.index, index).bounds, segments.rows,
                               segments.width, segments.lengths, segments.pad_left},
                              options, runtime);
  const auto tensor = [&](std::size_t i) {
    return detail::wrap(data[i].first, detail::DType::int32, data[i].second);
  };
  return {tensor(0), tensor(1), tensor(2), tensor(3), tensor(4), tensor(5), tensor(6), tensor(7), tensor(8)};
}

}  // namespace snugbatch

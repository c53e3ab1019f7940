// Plain padded batches from Torch's own operators, and a bare copy.
#include <ATen/core/List.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/pad_sequence.h>
#include <ATen/ops/where.h>
#include <ATen/ops/zeros.h>

#include <algorithm>

#include "collate/pad_sequence.hpp"
#include "collate/workload.hpp"
#include "tensors.hpp"

namespace snugbatch::bench {

PadSequence::PadSequence(const Workload& work) : work_(work) {
  const Ragged& source = work.text->source;
  const at::Tensor values = as_tensor(source.values);
  for (const Step& step : work.steps) {
    std::vector<at::Tensor>& rows = rows_.emplace_back();
    for (const std::int64_t id : step.ids) {
      rows.push_back(values.narrow(0, source.offsets[id], source.length(id)).to(at::kLong));
    }
  }
}

PadSequence::HostBatch PadSequence::pad(std::size_t step) const {
  const std::vector<at::Tensor>& rows = rows_[step];
  at::Tensor attributes = at::empty({2, std::ssize(rows)}, at::kLong);
  auto* next = std::ranges::copy(work_.steps[step].ids, attributes.data_ptr<std::int64_t>()).out;
  for (const at::Tensor& row : rows) *next++ = row.size(0);
  return {at::pad_sequence(rows, /*batch_first=*/true), std::move(attributes)};
}

void PadSequence::upload(const HostBatch& batch) {
  attributes_ = batch.attributes.to(work_.device, at::kLong, /*non_blocking=*/true);
  ids_ = batch.ids.to(work_.device, at::kLong, /*non_blocking=*/true);
  mask_ = ids_.ne(0);
}

Outputs PadSequence::last_batch() const {
  return {{"input_ids", ids_},
          {"attention_mask", mask_},
          {"example_ids", attributes_[0]},
          {"lengths", attributes_[1]}};
}

namespace {

// Indexes a view of all windows of the tokens, which spares the int64 index for each cell that a gather
// needs.
class Aten final : public Rival {
 public:
  explicit Aten(const Workload& work) : work_(work) {
    std::int64_t widest = 0;
    for (const Step& step : work.steps) {
      widest = std::max(widest, step.width);
      rows_.push_back(as_tensor(step.ids).to(work.device));
    }
    const at::Tensor offsets = as_tensor(work.text->source.offsets);
    tokens_ = at::constant_pad_nd(as_tensor(work.text->source.values), {0, widest}).to(work.device);
    offsets_ = offsets.to(work.device);
    all_lengths_ = offsets.diff().to(work.device);
    columns_ = at::arange(widest, at::kLong).to(work.device);
    zero_ = at::zeros({}, tokens_.options());
  }

  void collate(const Step& step) override {
    example_ids_ = rows_[&step - work_.steps.data()];
    lengths_ = all_lengths_.index_select(0, example_ids_);
    mask_ = columns_.narrow(0, 0, step.width).lt(lengths_.unsqueeze(1));
    const c10::List<std::optional<at::Tensor>> starts({offsets_.index_select(0, example_ids_)});
    ids_ = at::where(mask_, tokens_.unfold(0, step.width, 1).index(starts), zero_).to(at::kLong);
  }

  [[nodiscard]] Outputs last_batch() const override {
    return {
        {"input_ids", ids_}, {"attention_mask", mask_}, {"example_ids", example_ids_}, {"lengths", lengths_}};
  }

 private:
  const Workload& work_;
  std::vector<at::Tensor> rows_;
  at::Tensor tokens_, offsets_, all_lengths_, columns_, zero_;
  at::Tensor ids_, mask_, example_ids_, lengths_;
};

}  // namespace

std::shared_ptr<Rival> pad_sequence_collator(const Workload& work) {
  return std::make_shared<PadSequence>(work);
}

std::shared_ptr<Rival> aten_collator(const Workload& work) { return std::make_shared<Aten>(work); }

Job copy_job(const Workload& work) {
  // Each step has its own source and target, of whole 256-byte lines, so no cache helps and all are aligned.
  const std::int64_t steps = work.window.timed;
  const std::int64_t words = (work.bytes_read + work.bytes_written) / (2 * steps) / 256 * 32;
  const at::Tensor pattern = at::arange(steps * words, at::kLong).view({steps, words});
  const std::vector<at::Tensor> sources = pattern.to(work.device).unbind();
  const at::Tensor target = zero_bytes(steps * words * 8, work.device).view(at::kLong).view({steps, words});
  const auto run = [sources, targets = target.unbind(), device = work.device] {
    return device_seconds(device, [&] {
      for (std::size_t i = 0; i < sources.size(); ++i) targets[i].copy_(sources[i], /*non_blocking=*/true);
    });
  };

  run();
  require(target.cpu().equal(pattern), "the copy");
  const auto bytes = static_cast<double>(words * 8);
  return {run, steps, {{"read", bytes}, {"written", bytes}}};
}

}  // namespace snugbatch::bench

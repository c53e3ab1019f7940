#include "snugbatch/stages.hpp"

#include <stdexcept>

#include "torch/access.hpp"
#include "torch/runtime.hpp"

namespace snugbatch {

at::Tensor Plan::example_ids(std::int64_t batch) const {
  if (batch < 0 || batch >= size()) {
    throw std::out_of_range(
        c10::str("snugbatch: batch ", batch, " was asked for, but the plan has ", size()));
  }
  const auto index = static_cast<std::size_t>(batch);
  return order.slice(0, offsets[index], offsets[index + 1]);
}

Plan plan_epoch(const at::Tensor& lengths, const PlanOptions& options, std::int64_t epoch) {
  detail::TorchRuntime runtime(detail::usable_device(lengths.defined() ? lengths.device() : at::kCPU));
  const detail::CorpusData corpus =
      make_corpus_of_lengths(raw_array(lengths, runtime.device(), "lengths"), runtime);
  detail::Batcher batcher(corpus, options, {}, corpus.device, {}, detail::make_runtime);
  batcher.set_epoch(epoch);
  auto [order, offsets, widths] = batcher.list_examples();
  return {wrap(order, detail::DType::int64, {offsets.back()}), std::move(offsets), std::move(widths),
          batcher.report()};
}

Batch pad_examples(const Corpus& corpus, const at::Tensor& example_ids, const CollateOptions& options,
                   std::optional<std::int64_t> width) {
  const detail::CorpusData& data = detail::Access::data(corpus);
  detail::TorchRuntime runtime(data.device);
  return detail::Access::batch(detail::pad_chosen_examples(
      data, detail::raw_array(example_ids, data.device, "example_ids"), options, width, runtime));
}

}  // namespace snugbatch

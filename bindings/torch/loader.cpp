#include "snugbatch/loader.hpp"

#include "torch/access.hpp"
#include "torch/runtime.hpp"

namespace snugbatch {

using detail::TorchRuntime;

struct Loader::State {
  detail::Device device;
  detail::Batcher batcher;

  State(const detail::CorpusData& corpus, const PlanOptions& plan, const CollateOptions& collate,
        TorchRuntime& runtime)
      : device(corpus.device), batcher(corpus, plan, collate, runtime) {}
};

Loader::Loader(const Corpus& corpus, const PlanOptions& plan, const CollateOptions& collate) {
  const detail::CorpusData& data = detail::Access::data(corpus);
  TorchRuntime runtime(data.device);
  state_ = std::make_unique<State>(data, plan, collate, runtime);
}

Loader::Loader(Loader&& other) noexcept = default;
Loader& Loader::operator=(Loader&& other) noexcept = default;
Loader::~Loader() = default;

void detail::Access::begin_pass(Loader& loader) {
  TorchRuntime runtime(loader.state_->device);
  loader.state_->batcher.begin_pass(runtime);
}

Loader::Iterator Loader::begin() {
  detail::Access::begin_pass(*this);
  return Iterator(*this);
}

std::optional<Batch> Loader::next() {
  detail::Batcher& batcher = state_->batcher;
  if (!batcher.in_pass()) return std::nullopt;
  if (batcher.must_collate(detail::current_stream(state_->device))) {
    TorchRuntime runtime(state_->device);
    batcher.collate(runtime);
  }
  return detail::Access::batch(batcher.take());
}

std::int64_t Loader::size() const { return state_->batcher.size(); }

std::int64_t Loader::epoch() const { return state_->batcher.epoch(); }

void Loader::set_epoch(std::int64_t epoch) { state_->batcher.set_epoch(epoch); }

Report Loader::report() {
  TorchRuntime runtime(state_->device);
  return state_->batcher.report(runtime);
}

}  // namespace snugbatch

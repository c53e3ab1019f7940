#include "snugbatch/loader.hpp"

#include "torch/access.hpp"
#include "torch/runtime.hpp"

namespace snugbatch {

using detail::Access;

struct Loader::State {
  detail::Batcher batcher;
  detail::SlabCache slabs{};
};

Loader::Loader(const Corpus& corpus, const PlanOptions& plan, const CollateOptions& collate,
               const StreamOptions& stream)
    : state_(new State{{Access::data(corpus), plan, collate,
                        detail::usable_device(stream.device.value_or(corpus.device())), stream.stream_bytes,
                        detail::make_runtime}}) {}

Loader::Loader(Loader&& other) noexcept = default;
Loader& Loader::operator=(Loader&& other) noexcept = default;
Loader::~Loader() = default;

detail::Batcher& Access::batcher(Loader& loader) { return loader.state_->batcher; }

void detail::use_plain_collator(Loader& loader) { Access::batcher(loader).use_plain_collator(); }

Loader::Iterator Loader::begin() {
  state_->batcher.begin_pass();
  return Iterator(*this);
}

std::optional<Batch> Loader::next() {
  detail::Batcher& batcher = state_->batcher;
  if (!batcher.in_pass()) return std::nullopt;
  if (batcher.must_collate(detail::current_stream(batcher.target()))) {
    state_->slabs.start_batch();
    detail::TorchRuntime target(batcher.target(), &state_->slabs);
    batcher.collate(target);
  }
  Batch batch = Access::batch(batcher.peek());
  batcher.take();
  if (!batcher.in_pass()) state_->slabs.clear();
  return batch;
}

std::vector<Batch> Loader::make_buffers() {
  std::vector<Batch> buffers;
  for (const detail::BatchOfRun& buffer : state_->batcher.make_buffers())
    buffers.push_back(Access::batch(buffer));
  return buffers;
}

std::optional<std::size_t> Loader::next_into(std::span<Batch> buffers) {
  c10::SmallVector<const detail::Run*, 16> runs;
  for (const Batch& buffer : buffers) runs.push_back(Access::source(buffer).run.get());
  const std::optional<detail::BatchOfRun> taken = state_->batcher.next_into(runs);
  if (!taken) return std::nullopt;
  Access::rebind(buffers[taken->counts().bucket], *taken);
  return taken->counts().bucket;
}

std::int64_t Loader::size() const { return state_->batcher.size(); }

std::int64_t Loader::epoch() const { return state_->batcher.epoch(); }

void Loader::set_epoch(std::int64_t epoch) { state_->batcher.set_epoch(epoch); }

Report Loader::report() { return state_->batcher.report(); }

LoaderState Loader::state_dict() const { return state_->batcher.state(); }

void Loader::load_state_dict(const LoaderState& state) { state_->batcher.load(state); }

}  // namespace snugbatch

#include "snugbatch/loader.hpp"

#include "torch/access.hpp"
#include "torch/runtime.hpp"

namespace snugbatch {

using detail::Access;

struct Loader::State {
  detail::Batcher batcher;
  detail::SlabCache slabs{};

  Batch take() {
    if (batcher.must_collate(detail::current_stream(batcher.target()))) {
      slabs.start_batch();
      detail::TorchRuntime target(batcher.target(), &slabs);
      batcher.collate(target);
    }
    Batch batch = Access::batch(batcher.peek());
    batcher.take();
    if (!batcher.in_pass()) slabs.clear();
    return batch;
  }
};

Loader::Iterator::Iterator(std::shared_ptr<State> state)
    : state_(std::move(state)), pass_(state_->batcher.begin_pass()) {
  if (state_->batcher.in_pass()) ++*this;
}

Loader::Iterator& Loader::Iterator::operator++() {
  batch_.reset();  // First, so that the allocator can reuse its memory.
  if (state_ == nullptr) return *this;
  state_->batcher.require_pass(pass_);
  batch_ = state_->take();
  if (!state_->batcher.in_pass()) state_.reset();
  return *this;
}

Loader::Loader(const Corpus& corpus, const PlanOptions& plan, const CollateOptions& collate,
               const StreamOptions& stream)
    : state_(new State{{Access::data(corpus), plan, collate,
                        detail::usable_device(stream.device.value_or(corpus.device())), stream.stream_bytes,
                        detail::make_runtime}}) {
  for (const std::string& warning : state_->batcher.warnings()) TORCH_WARN(warning);
}

Loader::Loader(Loader&& other) noexcept = default;
Loader& Loader::operator=(Loader&& other) noexcept = default;
Loader::~Loader() = default;

detail::Batcher& Access::batcher(const Loader& loader) { return loader.state_->batcher; }

Batch Access::take(Loader& loader) { return loader.state_->take(); }

void detail::use_plain_collator(Loader& loader) { Access::batcher(loader).use_plain_collator(); }

Loader::Iterator Loader::begin() { return Iterator(state_); }

Batch Loader::next() {
  state_->batcher.begin_step();
  return state_->take();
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

void Loader::set_weights(const Weights& weights, std::optional<std::int64_t> epoch) {
  state_->batcher.set_weights(weights, epoch);
}

Report Loader::report() { return state_->batcher.report(); }

LoaderState Loader::state_dict() const { return state_->batcher.state(); }

void Loader::load_state_dict(const LoaderState& state) { state_->batcher.load(state); }

void Loader::load_state_dict(const LoaderState& state, const ResumeOptions& options) {
  state_->batcher.load(state, options);
}

void check_ranks(const Loader& loader, const AllGather& all_gather) {
  detail::compare_ranks(all_gather(Access::batcher(loader).describe_rank()));
}

}  // namespace snugbatch

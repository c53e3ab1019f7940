#include "snugbatch/data_loader.hpp"

#include <stdexcept>
#include <thread>
#include <utility>

#include "torch/access.hpp"

namespace snugbatch {

struct Dataset::State {
  Loader loader;
  std::thread::id trainer{};           // The thread that began the pass.
  std::optional<std::int64_t> pass{};  // Unset once its last batch has been taken.
};

Dataset::Dataset(Loader loader) : state_(std::make_shared<State>(State{std::move(loader)})) {}

Loader& Dataset::loader() const { return state_->loader; }

std::optional<Batch> Dataset::get_batch(std::size_t /*ignored*/) {
  if (state_->trainer != std::this_thread::get_id()) {
    throw std::logic_error(
        "snugbatch: Dataset needs DataLoaderOptions::workers to be 0, and reset() before a pass");
  }
  if (!state_->pass) return std::nullopt;
  const detail::Batcher& batcher = detail::Access::batcher(state_->loader);
  batcher.require_pass(*state_->pass);
  Batch batch = detail::Access::take(state_->loader);
  if (!batcher.in_pass()) state_->pass.reset();
  return batch;
}

std::optional<std::size_t> Dataset::size() const { return static_cast<std::size_t>(state_->loader.size()); }

void Dataset::reset() {
  state_->trainer = std::this_thread::get_id();
  detail::Batcher& batcher = detail::Access::batcher(state_->loader);
  state_->pass = batcher.begin_pass();
  if (!batcher.in_pass()) state_->pass.reset();
}

void Dataset::save(torch::serialize::OutputArchive& archive) const { archive << state_->loader.state_dict(); }

void Dataset::load(torch::serialize::InputArchive& archive) {
  LoaderState state;
  archive >> state;
  state_->loader.load_state_dict(state);
}

}  // namespace snugbatch

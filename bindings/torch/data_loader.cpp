#include "snugbatch/data_loader.hpp"

#include <stdexcept>
#include <thread>
#include <utility>

#include "torch/access.hpp"

namespace snugbatch {

struct Dataset::State {
  Loader loader;
  std::thread::id trainer{};  // The thread that began the pass.
};

Dataset::Dataset(Loader loader) : state_(std::make_shared<State>(State{std::move(loader)})) {}

Loader& Dataset::loader() const { return state_->loader; }

std::optional<Batch> Dataset::get_batch(std::size_t /*ignored*/) {
  if (state_->trainer != std::this_thread::get_id()) {
    throw std::logic_error(
        "snugbatch: Dataset needs DataLoaderOptions::workers to be 0, and reset() before a pass");
  }
  return detail::Access::next(state_->loader);
}

std::optional<std::size_t> Dataset::size() const { return static_cast<std::size_t>(state_->loader.size()); }

void Dataset::reset() {
  state_->trainer = std::this_thread::get_id();
  detail::Access::batcher(state_->loader).begin_pass();
}

void Dataset::save(torch::serialize::OutputArchive& archive) const { archive << state_->loader.state_dict(); }

void Dataset::load(torch::serialize::InputArchive& archive) {
  LoaderState state;
  archive >> state;
  state_->loader.load_state_dict(state);
}

}  // namespace snugbatch

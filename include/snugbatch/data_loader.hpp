#pragma once

#include <torch/data/datasets/stateful.h>

#include <cstddef>
#include <memory>
#include <optional>

#include "snugbatch/loader.hpp"

namespace snugbatch {

/// A loader as a dataset for `torch::data`:
///
///     auto batches = torch::data::make_data_loader(snugbatch::Dataset(std::move(loader)));
///     for (snugbatch::Batch& batch : *batches) train_step(batch);
///
/// The loader decides each batch, so `DataLoaderOptions::batch_size` has no effect. Leave `workers` at 0:
/// there is no host work for them to hide, and they would take batches ahead of the trainer, on their own
/// streams.
class Dataset : public torch::data::datasets::StatefulDataset<Dataset, Batch, std::size_t> {
 public:
  explicit Dataset(Loader loader);

  /// The loader, for `set_epoch` and `report`. Copies of a dataset share it, so keep one.
  [[nodiscard]] Loader& loader() const;

  /// @throws std::logic_error if called from a worker thread.
  std::optional<Batch> get_batch(std::size_t ignored) override;
  [[nodiscard]] std::optional<std::size_t> size() const override;  ///< In batches.
  void reset() override;

  /// These keep the loader's state, so the pass after `load` goes on from where `save` was called.
  void save(torch::serialize::OutputArchive& archive) const override;
  void load(torch::serialize::InputArchive& archive) override;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace snugbatch

#pragma once

#include <cstddef>
#include <cstdint>
#include <iterator>
#include <memory>
#include <optional>

#include "snugbatch/batch.hpp"
#include "snugbatch/corpus.hpp"
#include "snugbatch/options.hpp"
#include "snugbatch/report.hpp"

namespace snugbatch {

/// Makes batches on the corpus's device, on Torch's current stream and from Torch's allocator.
///
///     snugbatch::Loader loader(corpus, {.batch_size = 32}, {.pad_id = 0});
///     for (int epoch = 0; epoch < 10; ++epoch)
///       for (const snugbatch::Batch& batch : loader) train_step(batch["input_ids"], batch["labels"]);
///
/// Handing out the last batch ends the epoch, so the next pass is the next epoch. A pass after a `break`
/// restarts the epoch. Planning an epoch waits for the stream; a step never does. One thread at a time.
class Loader {
 public:
  class Iterator {
   public:
    using value_type = Batch;
    using difference_type = std::ptrdiff_t;

    // NOLINTBEGIN(bugprone-unchecked-optional-access): as with any iterator, the end is not dereferenced.
    const Batch& operator*() const { return *batch_; }
    const Batch* operator->() const { return &*batch_; }
    // NOLINTEND(bugprone-unchecked-optional-access)
    Iterator& operator++() {
      batch_.reset();  // First, so that the allocator can reuse its memory.
      batch_ = loader_->next();
      return *this;
    }
    void operator++(int) { ++*this; }
    bool operator==(std::default_sentinel_t /*end*/) const { return !batch_; }

   private:
    friend class Loader;
    explicit Iterator(Loader& loader) : loader_(&loader), batch_(loader.next()) {}

    Loader* loader_;
    std::optional<Batch> batch_;
  };

  /// Waits for the stream.
  /// @throws std::invalid_argument for options that are out of range or contradict each other or the corpus,
  ///         and for an example that cannot fit.
  Loader(const Corpus& corpus, const PlanOptions& plan, const CollateOptions& collate = {});
  Loader(Loader&& other) noexcept;
  Loader& operator=(Loader&& other) noexcept;
  Loader(const Loader&) = delete;
  Loader& operator=(const Loader&) = delete;
  ~Loader();

  /// Starts a pass, and plans its epoch if that has not been done.
  Iterator begin();
  [[nodiscard]] static std::default_sentinel_t end() { return {}; }

  /// Batches in an epoch. The same in every epoch.
  [[nodiscard]] std::int64_t size() const;

  /// The epoch that the next pass yields, from 0.
  [[nodiscard]] std::int64_t epoch() const;
  void set_epoch(std::int64_t epoch);

  /// Describes the epoch in progress or just ended; before any pass or after `set_epoch`, the coming one.
  [[nodiscard]] Report report();

 private:
  friend struct detail::Access;
  struct State;

  std::optional<Batch> next();

  std::unique_ptr<State> state_;
};

}  // namespace snugbatch

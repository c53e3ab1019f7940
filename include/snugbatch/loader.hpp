#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <iterator>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "snugbatch/batch.hpp"
#include "snugbatch/corpus.hpp"
#include "snugbatch/options.hpp"
#include "snugbatch/report.hpp"
#include "snugbatch/state.hpp"

namespace snugbatch {

/// For a corpus that stays on the host. With either option set, a thread gathers tokens ahead of need.
struct StreamOptions {
  std::optional<at::Device> device{};  ///< Where batches are made. Unset: where the corpus is.
  /// The most memory there for tokens on their way. Unset: as needed.
  std::optional<std::int64_t> stream_bytes{};
};

/// Makes batches on the corpus's device, on Torch's current stream and from Torch's allocator.
///
///     snugbatch::Loader loader(corpus, {.batch_size = 32}, {.pad_id = 0});
///     for (int epoch = 0; epoch < 10; ++epoch)
///       for (const snugbatch::Batch& batch : loader) train_step(batch["input_ids"], batch["labels"]);
///
/// Handing out the last batch ends the epoch, so the next pass is the next epoch. A pass after a `break`
/// restarts from where the last one began. Planning an epoch waits for the stream; a step never does. One
/// thread at a time.
class Loader {
  struct State;

 public:
  class Iterator {
   public:
    using value_type = Batch;
    using difference_type = std::ptrdiff_t;

    // NOLINTBEGIN(bugprone-unchecked-optional-access): as with any iterator, the end is not dereferenced.
    const Batch& operator*() const { return *batch_; }
    const Batch* operator->() const { return &*batch_; }
    // NOLINTEND(bugprone-unchecked-optional-access)

    /// @throws std::runtime_error if the loader has left this pass: for another, or through `next`,
    ///         `set_epoch` or `load_state_dict`.
    Iterator& operator++();
    void operator++(int) { ++*this; }
    bool operator==(std::default_sentinel_t /*end*/) const { return !batch_; }

   private:
    friend class Loader;
    explicit Iterator(std::shared_ptr<State> state);

    std::shared_ptr<State> state_;  // Null once the last batch has been taken.
    std::int64_t pass_;
    std::optional<Batch> batch_;
  };

  /// Waits for the stream.
  /// @throws std::invalid_argument for options that are out of range or contradict each other or the corpus,
  ///         and for an example that cannot fit.
  Loader(const Corpus& corpus, const PlanOptions& plan, const CollateOptions& collate = {},
         const StreamOptions& stream = {});
  Loader(Loader&& other) noexcept;
  Loader& operator=(Loader&& other) noexcept;
  Loader(const Loader&) = delete;
  Loader& operator=(const Loader&) = delete;
  ~Loader();

  /// Starts a pass, and plans its epoch if that has not been done.
  Iterator begin();
  [[nodiscard]] static std::default_sentinel_t end() { return {}; }

  /// The next batch from where the loader stands, on into the next epoch. For training by steps.
  /// @throws std::invalid_argument if an epoch has no batch.
  Batch next();

  /// This rank's batches in a whole epoch. The same on every rank and in every epoch, until weights change.
  [[nodiscard]] std::int64_t size() const;

  /// The epoch that the next pass yields, from 0.
  [[nodiscard]] std::int64_t epoch() const;

  /// The next pass starts this epoch: where a loaded state points if it is of that epoch, else at its start.
  void set_epoch(std::int64_t epoch);

  /// Changes a mix's weights from `epoch` on, by default from the next that has not begun. It replaces the
  /// changes that were to come from there on. Call it on every rank.
  /// @throws std::invalid_argument as the constructor does, without a mix, and if `epoch` began with other
  /// weights.
  void set_weights(const Weights& weights, std::optional<std::int64_t> epoch = {});

  /// Describes the epoch in progress or just ended; before any pass or after `set_epoch`, the coming one.
  [[nodiscard]] Report report();

  /// Never waits. Call it after the same number of batches on every rank.
  [[nodiscard]] LoaderState state_dict() const;

  /// Makes the next pass go on from `state`, whatever the world size, accumulation or device was then.
  /// Plans that epoch, and builds no skipped batch.
  /// @throws std::invalid_argument naming what differs, for another corpus or options that change the plan.
  void load_state_dict(const LoaderState& state);

  /// With `{.resize = true}`, the state may be from another batch size, budget or width.
  void load_state_dict(const LoaderState& state, const ResumeOptions& options);

  /// With `fixed_shapes`: a batch of fillers for each bucket that holds an example, narrowest first.
  [[nodiscard]] std::vector<Batch> make_buffers();

  /// Takes the next batch, as a pass does, but writes it over the buffer of its bucket and returns that
  /// buffer's index. No tensor is allocated or moved, so a CUDA graph that reads the buffer can be replayed:
  ///
  ///     while (const auto bucket = loader.next_into(buffers)) graphs[*bucket].replay();
  ///
  /// Returns nothing once after an epoch's last batch. Order the buffers' use across streams yourself.
  [[nodiscard]] std::optional<std::size_t> next_into(std::span<Batch> buffers);

 private:
  friend struct detail::Access;

  std::shared_ptr<State> state_;  // Shared only with iterators.
};

/// Sends this process's text to all, and returns every process's, in their order.
using AllGather = std::function<std::vector<std::string>(const std::string&)>;

/// Call it on every rank, before training and after a resume. It calls `all_gather` once.
/// @throws std::invalid_argument on every rank, naming what differs, unless the loaders have one corpus, plan
///         and position, and their ranks cover the epoch.
void check_ranks(const Loader& loader, const AllGather& all_gather);

namespace detail {
/// For tests and benchmarks: see `Batcher::use_plain_collator`.
void use_plain_collator(Loader& loader);
}  // namespace detail

}  // namespace snugbatch

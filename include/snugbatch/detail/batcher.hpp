// The state machine behind every loader and sampler, free of any tensor library.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "snugbatch/detail/corpus_data.hpp"
#include "snugbatch/detail/run.hpp"
#include "snugbatch/options.hpp"
#include "snugbatch/report.hpp"
#include "snugbatch/state.hpp"

namespace snugbatch::detail {

struct ObjectiveChoice;

/// One rank's batches for an epoch. Batch i is `order[offsets[i] : offsets[i + 1]]`.
struct ExampleList {
  Buffer order{};  ///< int64.
  std::vector<std::int64_t> offsets{};
  std::vector<std::int64_t> widths{};
};

/// A pass is `begin_pass`, and then, while `in_pass`: `collate` if `must_collate`, and `take`. A single step
/// is `begin_step` and the same two. A call that throws leaves the position where it was, though a refused
/// `load` may end the pass. The members that `snugbatch::Loader` has too are described there.
class Batcher {
 public:
  /// Plans are made where the corpus is, and batches on `target`. `objective`, if given, replaces that of
  /// `collate`.
  Batcher(const CorpusData& corpus, const PlanOptions& plan, const CollateOptions& collate, Device target,
          std::optional<std::int64_t> stream_bytes, MakeRuntime runtime_for,
          const ObjectiveChoice* objective = nullptr);
  ~Batcher();

  [[nodiscard]] Device target() const;
  [[nodiscard]] const BatchSpec& spec() const;
  [[nodiscard]] const std::vector<std::string>& warnings() const;  ///< For the binding to show, once.
  [[nodiscard]] std::int64_t size() const;
  [[nodiscard]] std::int64_t next_pass_size();  ///< Less than `size` after a `load` or single steps.
  [[nodiscard]] std::int64_t epoch() const;
  void set_epoch(std::int64_t epoch);
  void set_weights(const Weights& weights, std::optional<std::int64_t> epoch);
  [[nodiscard]] Report report();

  [[nodiscard]] LoaderState state() const;
  void load(const LoaderState& state, ResumeOptions resume = {});
  [[nodiscard]] std::string describe_rank() const;  ///< For `compare_ranks`.

  std::int64_t begin_pass();  ///< Returns the pass's number.
  [[nodiscard]] bool in_pass() const;
  /// Throws std::runtime_error unless the pass of this number is still going on.
  void require_pass(std::int64_t number) const;

  void begin_step();                    ///< Ends any pass, and goes on from where the loader stands.
  [[nodiscard]] bool stepping() const;  ///< Whether `begin_step` has nothing to do.

  /// Whether the next batch has yet to be queued on `stream`. If not, the caller saves making a runtime.
  [[nodiscard]] bool must_collate(const void* stream) const;
  void collate(Runtime& target);
  /// What `take` will return. Wrap it first, so that no batch is lost if wrapping throws.
  [[nodiscard]] const BatchOfRun& peek() const;
  BatchOfRun take();

  /// Each of these runs is one batch.
  [[nodiscard]] std::vector<BatchOfRun> make_buffers();
  std::optional<BatchOfRun> next_into(std::span<const Run* const> buffers);

  /// For a caller who collates itself. The first lists the next epoch's batches; the second ends that epoch.
  [[nodiscard]] ExampleList list_examples();
  void skip_pass();

  /// Leaves the tuned collators out, so that tests and benchmarks can compare them with the plain one.
  void use_plain_collator();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

/// Takes each process's `describe_rank`. Throws std::invalid_argument, naming what differs, unless the
/// processes would share one epoch among them.
void compare_ranks(const std::vector<std::string>& descriptions);

/// `LoaderState::progress` as it is stored: three numbers for each stretch.
std::vector<std::int64_t> flatten_progress(std::span<const LoaderState::Stretch> progress);
std::vector<LoaderState::Stretch> parse_progress(std::span<const std::int64_t> numbers);

/// Throws std::invalid_argument unless this release reads states of that version.
void check_state_version(std::int64_t version);

}  // namespace snugbatch::detail

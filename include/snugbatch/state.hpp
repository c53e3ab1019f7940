#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace torch::serialize {
class InputArchive;
class OutputArchive;
}  // namespace torch::serialize

namespace snugbatch {

/// Names the next batch that the trainer has not received. It is the same on every rank, so one may save it
/// for all. docs/formats.md describes the stored form. Read the fields if you store it your own way, but
/// give back only what a loader gave.
struct LoaderState {
  /// A part of the epoch that ran with one division of the work.
  struct Stretch {
    std::int64_t world_size = 1;
    std::int64_t accumulation = 1;
    std::int64_t batches = 0;  ///< That each rank received.

    friend bool operator==(const Stretch&, const Stretch&) = default;
  };

  /// A part of the epoch that ran with other sizes, before a resume with `resize`.
  struct Resize {
    std::map<std::string, std::string> sizes{};  ///< The entries that `fingerprint` had for them.
    std::vector<Stretch> progress{};

    friend bool operator==(const Resize&, const Resize&) = default;
  };

  /// A mix's weights from one epoch on, in the order of the corpus's sources.
  struct WeightChange {
    std::int64_t epoch = 0;
    std::vector<double> weights{};

    friend bool operator==(const WeightChange&, const WeightChange&) = default;
  };

  std::int64_t version = 1;       ///< Of this format: 2 if any of the last three fields is used.
  std::int64_t plan_version = 1;  ///< Of the function from seed and options to batches.
  std::int64_t epoch = 0;
  std::vector<Stretch> progress{};                   ///< Empty at the start of an epoch.
  std::map<std::string, std::string> fingerprint{};  ///< The corpus, and each option that shapes the plan.

  std::vector<Resize> resizes{};  ///< These came before `progress`.
  std::vector<WeightChange> weights{};
  std::vector<std::int64_t> walk{};  ///< Where each source of a mix stood when the epoch began.

  friend bool operator==(const LoaderState&, const LoaderState&) = default;
};

struct ResumeOptions {
  /// Accepts a state that was saved with another batch size, budget or width. The rest of its epoch is cut
  /// anew from what has not been seen.
  bool resize = false;
};

/// Adds the state to an archive under the key "snugbatch", so `torch::save(state, path)` works too.
torch::serialize::OutputArchive& operator<<(torch::serialize::OutputArchive& archive,
                                            const LoaderState& state);

/// @throws std::invalid_argument if the archive holds no state, a damaged one, or one of a later version.
torch::serialize::InputArchive& operator>>(torch::serialize::InputArchive& archive, LoaderState& state);

}  // namespace snugbatch

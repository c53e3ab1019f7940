// What every contender of the collate suite must make: the same batches, from the same tokens.
#pragma once

#include <ATen/core/Tensor.h>

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "clock.hpp"
#include "data.hpp"
#include "snugbatch/loader.hpp"
#include "suite.hpp"

namespace snugbatch::bench {

enum class Task : std::uint8_t { none, causal, masked, seq2seq };

inline constexpr std::int64_t kNoLabel = -100;
inline constexpr double kMaskProbability = 0.15;

/// The library's options for a task.
CollateOptions collate_options(Task task);

/// Sources and their targets, on the host for rivals and on the device for the loader.
struct Text {
  Text(const Distribution& distribution, std::int64_t count, c10::Device device);

  Ragged source;
  Ragged target;
  Corpus on_host;
  Corpus corpus;
};

/// Which batches of an epoch are timed. Those before them are made while the clock is off.
struct Window {
  std::int64_t skipped;
  std::int64_t timed;
  std::int64_t check_every;
};

/// One batch, as the loader planned it.
struct Step {
  std::vector<std::int64_t> ids;
  std::vector<std::int64_t> row_ends;  ///< Unless padded: where in `ids` each row's examples end.
  std::int64_t width = 0;
  std::int64_t target_width = 0;
};

/// A batch's tensors, with `example_ids`, `lengths` and, for Task::seq2seq, `target_lengths`.
using Outputs = std::map<std::string, at::Tensor>;

struct Workload {
  /// Runs the loader through the window once, to learn its batches.
  Workload(std::shared_ptr<const Text> input, PlanOptions options, Task objective, Window part);

  /// Adds the counters to a run through the window.
  [[nodiscard]] Job job(std::function<double()> run) const;

  /// New loaders of the same batches, from tokens on the device and on the host.
  [[nodiscard]] Loader resident_loader() const;
  [[nodiscard]] Loader streamed_loader(const Corpus& on_host) const;

  std::shared_ptr<const Text> text;
  PlanOptions plan;
  Layout layout;
  Task task;
  Window window;
  c10::Device device;
  Loader loader;

  std::vector<Step> steps;
  std::int64_t bytes_read = 0;     ///< Of tokens, over all steps.
  std::int64_t bytes_written = 0;  ///< Over all steps.
  std::int64_t largest_batch = 0;  ///< In bytes.
};

/// Compares a batch with what the tests' oracle makes of its step. Throws if they differ.
void check_outputs(const Workload& work, const Step& step, const Outputs& outputs);

/// Checks a sample of the window's batches. `check_rival`, below, does the same.
void check_loader(const Workload& work, Loader& loader);

/// A GPU's L2 would absorb much of a large batch written over the last one, so with `hold` a few are kept.
Job loader_job(Workload& work, Clock clock, bool hold);

/// The same through the library's plain collator, over only the first `batches` of the window.
Job plain_job(const Workload& work, Clock clock, bool hold, std::int64_t batches);

/// By the wall clock, which starts before the gathering thread does. `peak_bytes` includes the batch in hand.
Job streamed_job(const Workload& work, const Corpus& on_host);

/// The sources, in four files that are mapped and joined. Their pages are in the system's cache.
Corpus mapped_shards(const Text& text);

/// `Corpus::to` of those shards, and as its rival `Tensor::to` of the same tokens and offsets in memory.
Job upload_job(const Text& text);
Job tensor_upload_job(const Text& text);

/// Another way to make batches. It is told each step's examples and widths for free.
class Rival {
 public:
  virtual ~Rival() = default;
  virtual void collate(const Step& step) = 0;
  [[nodiscard]] virtual Outputs last_batch() const = 0;
};

void check_rival(const Workload& work, Rival& rival);

Job rival_job(const Workload& work, const std::shared_ptr<Rival>& rival, Clock clock);

/// Tight loops into reused memory. For a GPU that memory is pinned, and one asynchronous copy follows.
std::shared_ptr<Rival> host_collator(const Workload& work);

/// The usual LibTorch way: `pad_sequence`, then `.to(device)`. Only padded batches with no objective.
std::shared_ptr<Rival> pad_sequence_collator(const Workload& work);

/// The same in the workers of a `torch::data::DataLoader`, whose number is the counter `workers`.
Job data_loader_job(const Workload& work);

/// ATen operators on tokens that are on the device. Only padded batches with no objective.
std::shared_ptr<Rival> aten_collator(const Workload& work);

/// The limit: copies within the device that read and write as many bytes in all as the batches do.
Job copy_job(const Workload& work);

}  // namespace snugbatch::bench

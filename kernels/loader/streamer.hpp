// Keeps a few excerpts on their way to a GPU, ahead of the trainer.
#pragma once

#include <exception>
#include <optional>
#include <vector>

#include "loader/epoch.hpp"
#include "stream/excerpt.hpp"
#include "stream/transfer.hpp"
#include "stream/worker.hpp"

namespace snugbatch::detail {

// The bytes that the largest batch's tokens take. Throws std::invalid_argument if `stream_bytes` cannot hold
// two such batches.
std::size_t largest_excerpt(const Collator& collator, const BatchBound& largest,
                            std::optional<i64> stream_bytes);

class Streamer {
 public:
  // `needed` is from `largest_excerpt`.
  Streamer(const Collator& collator, std::size_t needed, std::optional<i64> most_bytes, Runtime& gpu);
  ~Streamer() { stop(); }

  // Collates the run that holds the batch at `position`, and tells where in it that batch is. Waits for the
  // gathering thread if that is behind, and rethrows what it threw. With `into`, each run is one batch, and
  // goes into the memory of its bucket's run. `epoch` must outlive the next `stop`, and until then `position`
  // may only grow.
  BatchOfRun collate(const Epoch& epoch, u32 position, std::span<const Run* const> into, Runtime& target);

  // The thread finishes the excerpt that it is writing, and no more.
  void stop();

 private:
  struct Excerpt {
    u32 first_position = 0;
    u32 batches = 0;
    RunBuilder builder{};
    Sources sources{};
  };

  void gather(const Epoch& epoch, u32 position);
  u32 fill_buffer(std::size_t buffer, const Epoch& epoch, u32 position, StepTotals& step);
  std::size_t wait_for_excerpt(u32 position);

  const Collator* collator_;
  ExcerptWriter writer_;
  std::size_t buffer_bytes_ = 0;
  std::vector<Excerpt> excerpts_;  // One for each buffer.
  std::unique_ptr<Transfer> transfer_;
  u32 most_batches_ = 0;  // In a run.

  // Excerpts are numbered as they are made. Those from `done_` up to `sent_` are the trainer's, the rest the
  // thread's.
  std::size_t sent_ = 0;
  std::size_t done_ = 0;
  std::exception_ptr error_;
  Worker worker_;
};

}  // namespace snugbatch::detail

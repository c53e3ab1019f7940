// Keeps a few excerpts on their way to a GPU, ahead of the trainer.
#pragma once

#include <exception>
#include <optional>
#include <vector>

#include "loader/epoch.hpp"
#include "snugbatch/detail/batcher.hpp"
#include "stream/excerpt.hpp"
#include "stream/ferry.hpp"
#include "stream/worker.hpp"

namespace snugbatch::detail {

// The bytes that the largest batch's tokens take. Throws std::invalid_argument if `stream_bytes` cannot hold
// two such batches.
std::size_t largest_excerpt(const Recipe& recipe, const Blueprint& blueprint,
                            std::optional<i64> stream_bytes);

class Streamer {
 public:
  // `needed` is from `largest_excerpt`.
  Streamer(const Recipe& recipe, std::size_t needed, std::optional<i64> most_bytes, Runtime& gpu);
  Streamer(const Streamer&) = delete;
  Streamer(Streamer&&) = delete;
  Streamer& operator=(const Streamer&) = delete;
  Streamer& operator=(Streamer&&) = delete;
  ~Streamer() { stop(); }

  // Collates the run that holds the batch at `position`, and tells where in it that batch is. Waits for the
  // gathering thread if that is behind, and rethrows what it threw. With `buffers`, runs are single batches
  // and go into those. `epoch` must outlive the next `stop`, and until then `position` may only grow.
  BatchOfRun collate(const Epoch& epoch, u32 position, std::span<const Run* const> buffers, Runtime& target);

  // The thread finishes the excerpt that it is writing, and no more.
  void stop();

 private:
  struct Load {
    u32 first_position = 0;
    u32 batches = 0;
    RunBuilder builder{};
    CollateTask task{};
  };

  void gather(const Epoch& epoch, u32 position);
  u32 fill_load(std::size_t berth, const Epoch& epoch, u32 position, StepLabels& step);
  std::size_t wait_for_load(u32 position);

  const Recipe* recipe_;
  ExcerptWriter writer_;
  std::size_t berth_bytes_ = 0;
  std::vector<Load> loads_;  // One for each berth.
  std::unique_ptr<Ferry> ferry_;
  u32 most_batches_ = 0;  // In a run.

  // Loads are numbered as they are made. Those from `done_` up to `sent_` are the trainer's, the rest the
  // thread's.
  std::size_t sent_ = 0;
  std::size_t done_ = 0;
  std::exception_ptr error_;
  Worker worker_;
};

}  // namespace snugbatch::detail

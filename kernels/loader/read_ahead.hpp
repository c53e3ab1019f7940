// Streaming to the CPU. Batches are collated straight from the corpus's shards, so no token is copied twice.
// All that is left for a thread to do is to bring the next batches' pages in from the disk.
#pragma once

#include "loader/epoch.hpp"
#include "stream/worker.hpp"

namespace snugbatch::detail {

class ReadAhead {
 public:
  // `batch_bytes` is at least what a batch's tokens take.
  ReadAhead(const Collator& collator, std::size_t batch_bytes);

  // Tells where the trainer is. Never waits for the disk. `epoch` must outlive the next `stop`, and until
  // then `position` may only grow.
  void advance(const Epoch& epoch, u32 position);

  void stop() { worker_.stop(); }

 private:
  void run(const Epoch& epoch);
  void touch_batch(const Epoch& epoch, u32 position) const;

  const Collator* collator_;
  std::vector<ColumnId> mapped_;  // With none, no thread is started.
  u32 window_;                    // The most batches that the thread gets ahead.

  u32 position_ = 0;  // The trainer's. These two are under the worker's lock.
  u32 next_ = 0;      // The thread's.
  Worker worker_;     // Last, so that the thread stops first.
};

}  // namespace snugbatch::detail

// Gathers consecutive batches into a run, allocates it and collates it in one launch.
#pragma once

#include <array>
#include <memory>
#include <span>

#include "collate/task.hpp"

namespace snugbatch::detail {

class RunBuilder {
 public:
  RunBuilder() = default;
  explicit RunBuilder(std::shared_ptr<const BatchSpec> spec);

  // Takes a batch's blocks, one for each sequence. False if the run is too full; the first batch always fits.
  bool add(std::span<const Block> blocks, const BatchCounts& counts);

  [[nodiscard]] const Run& run() const { return run_; }
  [[nodiscard]] std::span<Block> blocks() { return run_.blocks; }

  // `task` has all but the blocks and the outputs' memory. That is allocated, or taken from `buffer`, a run
  // of the same shapes.
  std::shared_ptr<const Run> collate(CollateTask& task, Runtime& runtime, const Run* buffer = nullptr) &&;

 private:
  // Entries by extent, for each sequence.
  using Totals = std::array<std::array<u32, 3>, kMaxSequences>;

  [[nodiscard]] i64 bytes(const Totals& totals) const;
  void allocate(Runtime& runtime);

  Run run_;
  Totals totals_{};
};

}  // namespace snugbatch::detail

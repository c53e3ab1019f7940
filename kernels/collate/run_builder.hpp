// Gathers consecutive batches into a run, which one launch collates, and finds memory for it.
#pragma once

#include <array>
#include <functional>
#include <memory>
#include <span>

#include "collate/task.hpp"

namespace snugbatch::detail {

class RunBuilder {
 public:
  using Allocate = std::function<Buffer(std::size_t bytes, std::string_view purpose)>;

  RunBuilder() = default;
  // `arrangement` has no matrices yet.
  RunBuilder(std::shared_ptr<const BatchSpec> spec, const Arrangement& arrangement);

  // Takes a batch's matrices, one for each sequence. False if the run is too full. The first batch always
  // fits.
  bool add(std::span<const Matrix> matrices, const BatchCounts& counts);

  // For `host_lengths`, after the last `add`, or after each. `length(sequence, slot)` is a piece's.
  void add_host_lengths(const std::function<u32(u32, u32)>& length);

  [[nodiscard]] Arrangement& arrangement() { return arrangement_; }

  // Points `outputs` at new memory. If there are `buffers`, one for each bucket, it takes the bucket's
  // instead.
  std::shared_ptr<const Run> finish(Outputs& outputs, const Allocate& allocate,
                                    std::span<const Run* const> buffers) &&;

 private:
  // Entries by extent, for each sequence.
  using Sizes = std::array<std::array<u32, 3>, kMaxSequences>;

  [[nodiscard]] u32 own_entries(const Matrix& matrix, Extent extent) const;
  [[nodiscard]] i64 bytes(const Sizes& sizes) const;
  void allocate_slabs(const Allocate& allocate);

  Run run_;
  Arrangement arrangement_;
  Sizes sizes_{};
};

}  // namespace snugbatch::detail

// The pieces of a planned epoch, on the host: for its report, and to find what a resized resume has not seen.
#pragma once

#include "loader/epoch.hpp"

namespace snugbatch::detail {

class HeldPieces {
 public:
  // Waits for copies from a GPU. The epoch must outlive this.
  HeldPieces(const Epoch& epoch, Runtime& home);

  [[nodiscard]] PieceTable table() const { return pieces_.table(); }

  // A flag for each piece: whether it is real and not in these batches.
  [[nodiscard]] std::vector<u8> pieces_outside(std::span<const u32> batches) const;

  [[nodiscard]] i64 count_unlabelled() const;

  // The examples, tokens and labels in the epoch's batches.
  // `lengths` is needed only if pieces have gaps.
  [[nodiscard]] std::vector<SourceReport> by_source(const std::vector<NamedSource>& sources,
                                                    const std::optional<HostLengths>& lengths) const;

 private:
  [[nodiscard]] std::span<const u32> pieces_of(const BatchRef& batch) const;

  const Epoch* epoch_;
  Pieces pieces_;
  Array<u32> order_;
};

// What the stretches before a resume left of an epoch that had the options `before`, as pieces under
// `options`.
PieceList list_unseen(const Epoch& epoch, const PlanOptions& before, const HostLengths& lengths,
                      const PlanOptions& options, Runtime& home);

// How many examples of each source `indices` chooses.
std::vector<i64> count_by_source(const std::vector<NamedSource>& sources,
                                 const std::optional<std::vector<i64>>& indices);

}  // namespace snugbatch::detail

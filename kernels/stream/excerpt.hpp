// Copies what a run of batches needs, narrow and unpadded, into a small corpus of its own: an *excerpt*. Each
// piece becomes a whole example of the excerpt, so the usual kernel collates it like a resident corpus.
#pragma once

#include <vector>

#include "collate/collator.hpp"
#include "plan/setup.hpp"

namespace snugbatch::detail {

class ExcerptWriter {
 public:
  explicit ExcerptWriter(const Collator& collator) : collator_(&collator) {}

  // At least what `write` takes for so much.
  [[nodiscard]] std::size_t bytes(const BatchBound& size) const;

  // Writes to `host`, and returns how many bytes. `arrangement` points into the plan at first. Afterwards it
  // and `sources` point into a copy of `host` at `destination`. Throws ReadError if a file cannot be read.
  std::size_t write(Arrangement& arrangement, Sources& sources, void* host, const void* destination);

 private:
  class Cursor;

  // Whether a piece needs the token after it, for a label.
  [[nodiscard]] bool carries() const;
  void list_pieces(Arrangement& arrangement, Cursor& cursor);
  void copy_segments(Arrangement& arrangement, Cursor& cursor) const;
  void copy_sequence(Sources& sources, u32 sequence, Cursor& cursor);
  void copy_column(ColumnId id, DType dtype, void* to) const;

  const Collator* collator_;
  Sources stored_;  // With the crops of the run's epoch.
  std::vector<Piece> pieces_;
  std::vector<Tokens> tokens_;  // Each piece's, in the sequence that is being copied.
};

}  // namespace snugbatch::detail

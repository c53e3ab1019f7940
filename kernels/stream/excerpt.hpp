// Copies what a run of batches needs, narrow and unpadded, into a small corpus of its own: an *excerpt*. Each
// piece becomes a whole example of it, so the usual kernel collates it as it would the resident corpus.
#pragma once

#include <array>
#include <span>
#include <vector>

#include "plan/blueprint.hpp"

namespace snugbatch::detail {

struct ExcerptSize {
  i64 pieces = 0;
  i64 segments = 0;
  i64 tokens = 0;  // Over all sequences.
};

class ExcerptWriter {
 public:
  explicit ExcerptWriter(const Recipe& recipe);

  // At least what `write` takes.
  [[nodiscard]] std::size_t bytes(const ExcerptSize& size) const;

  // Writes to `host`, and returns how many bytes. `task` and `blocks` come pointing into the corpus and the
  // plan, and leave pointing into the copy of `host` at `destination`. Throws std::runtime_error if a file
  // cannot be read.
  std::size_t write(CollateTask& task, std::span<Block> blocks, void* host, const void* destination);

 private:
  class Cursor;

  struct Source : ColumnUse {
    DType dtype;  // In the excerpt.
  };

  void list_pieces(CollateTask& task, std::span<Block> blocks, Cursor& cursor);
  static void copy_segments(CollateTask& task, std::span<Block> blocks, Cursor& cursor);
  void copy_sequence(CollateTask& task, u32 sequence, Cursor& cursor);
  void copy_column(const Source& source, void* to) const;
  void index_special_tokens(CollateTask& task, Values ids, i64 tokens, Cursor& cursor) const;

  const Recipe* recipe_;
  std::vector<Source> sources_;

  // For each piece of the run. The spans are those of the sequence being copied.
  std::vector<Piece> pieces_;
  std::vector<u32> shards_;
  std::vector<Span> spans_;
};

}  // namespace snugbatch::detail

#pragma once

#include <vector>

#include "collate/masking.hpp"

namespace snugbatch::detail {

// Runs the permutation forwards, from the few chosen tokens to their places; a GPU thread runs it backwards.
class Masker {
 public:
  // `special` is for a corpus that has no index of its special tokens.
  Masker(const Masking& masking, SpecialIds special) : masking_(&masking), special_(special) {}

  // `ids` has the span's tokens, and `labels` is blank.
  void mask(Piece piece, const Span& span, i64* ids, i64* labels);

 private:
  // Inline, or it could not become part of `run_vectorised`.
  inline void list_special_tokens(const Span& span, const i64* ids);

  const Masking* masking_;
  SpecialIds special_;
  std::vector<u32> special_ranks_;  // 0 and then, for each special token, how many maskable ones precede it.
};

}  // namespace snugbatch::detail

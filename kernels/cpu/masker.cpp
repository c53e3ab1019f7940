#include "cpu/masker.hpp"

#include <algorithm>

#include "cpu/images.hpp"
#include "cpu/vectorised.hpp"

namespace snugbatch::detail {

void Masker::mask(Piece piece, const Span& span, i64* ids, i64* labels) {
  run_vectorised([&] {
    const Masking masking = *masking_;
    list_special_tokens(span, ids);
    const u32* const special_ranks = special_ranks_.data();
    const auto entries = static_cast<u32>(special_ranks_.size());
    const u32 maskable = static_cast<u32>(span.length) + 1 - entries;
    if (maskable == 0) return;
    const u64 key = masking.piece_key(piece);
    for_each_image(Permutation(maskable, key), 0, masking.chosen(key, maskable), [=](u32 rank) {
      const u32 position = rank + last_starting_by(special_ranks, entries, rank);
      const i64 id = labels[position] = ids[position];
      const i64 replacement = masking.replacement(key, rank);
      ids[position] = replacement == kChosenAndKept ? id : replacement;
    });
  });
}

void Masker::list_special_tokens(const Span& span, const i64* ids) {
  special_ranks_.assign(1, 0);
  const u32* const bits = masking_->index.bits;
  const auto add = [&](i32 position) {
    special_ranks_.push_back(static_cast<u32>(position + 1 - std::ssize(special_ranks_)));
  };
  if (bits == nullptr) {
    const SpecialIds special = special_;
    for (i32 position = 0; special.words > 0 && position < span.length; ++position) {
      if (special.contains(ids[position])) add(position);
    }
    return;
  }
  for (i32 position = 0; position < span.length;) {
    const i64 token = span.source(position);
    const auto bit = static_cast<i32>(token & 31);
    const i32 run = std::min(
        (position < span.head ? std::min(span.head, span.length) : span.length) - position, 32 - bit);
    for (u32 special = (~bits[token >> 5] >> bit) & (kNone >> (32 - run)); special != 0;
         special &= special - 1) {
      add(position + __builtin_ctz(special));
    }
    position += run;
  }
}

}  // namespace snugbatch::detail

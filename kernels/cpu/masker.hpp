// The CPU's fast path for masked language modelling. It runs the permutation forwards, from the few chosen
// tokens to their positions, where the shared rule runs it backwards for every token.
#pragma once

#include <algorithm>
#include <vector>

#include "common/images.hpp"
#include "common/vectorised.hpp"
#include "objectives/masked.hpp"

namespace snugbatch::detail {

class Masker {
 public:
  // `ids` has the span's tokens, and `labels` is blank. The chosen tokens are changed in both.
  [[gnu::noinline]] void mask(const Masked& objective, const Sources& sources, u64 key, const Span& span,
                              i64* ids, i64* labels) {
    run_vectorised([&] {
      const Masked masked = objective;
      list_special_tokens(sources, span, ids);
      const u32* const ordinary_before = ordinary_before_.data();
      const auto entries = static_cast<u32>(ordinary_before_.size());
      const u32 ordinary = static_cast<u32>(span.length) + 1 - entries;
      if (ordinary == 0) return;
      for_each_image(Permutation(ordinary, key), 0, masked.drawn_labels(key, ordinary), [=](u32 number) {
        const u32 position = number + last_starting_by(ordinary_before, entries, number);
        const i64 id = labels[position] = ids[position];
        const i64 replacement = masked.replacement(key, number);
        ids[position] = replacement == Masked::kChosenAndKept ? id : replacement;
      });
    });
  }

 private:
  void list_special_tokens(const Sources& sources, const Span& span, const i64* ids) {
    ordinary_before_.assign(1, 0);
    const u32* const bits = sources.ordinary.bits;
    const auto add = [&](i32 position) {
      ordinary_before_.push_back(static_cast<u32>(position + 1 - std::ssize(ordinary_before_)));
    };
    if (bits == nullptr) {
      const IdSet special = sources.special;
      for (i32 position = 0; special.words > 0 && position < span.length; ++position) {
        if (special.contains(ids[position])) add(position);
      }
      return;
    }
    for (i32 position = 0; position < span.length;) {
      const i64 token = span.source(position);
      const auto bit = static_cast<i32>(token & 31);
      const i32 count = std::min((position < span.head ? span.head : span.length) - position, 32 - bit);
      for (u32 special = (~bits[token >> 5] >> bit) & (kNone >> (32 - count)); special != 0;
           special &= special - 1)
        add(position + __builtin_ctz(special));
      position += count;
    }
  }

  // 0 and then, for each special token, how many ordinary ones precede it.
  std::vector<u32> ordinary_before_;
};

}  // namespace snugbatch::detail

#include "cpu/exec.hpp"
#include "cpu/piece_rules.hpp"
#include "layouts/label_counts.hpp"

namespace snugbatch::detail {

// Goes from the few chosen words to their tokens, where the shared step asks each word whether it is chosen.
void count_drawn_labels(CpuExec& exec, u32 count, const CountDrawnLabels<Masked>& drawn) {
  constexpr i64 kItemsInAPiece = 64;
  in_slices(count, exec.threads_for(count * kItemsInAPiece), [&](i64 /*slice*/, i64 begin, i64 end) {
    PieceRule<Masked> rule;
    const auto count_slice = [&] {
      for (auto i = static_cast<u32>(begin); i < end; ++i) {
        const Piece piece = drawn.pieces[i];
        drawn.counts[i] =
            rule.draw(drawn.objective, Tokens::of(drawn.sources, 0, piece), piece_key(drawn.key, piece));
      }
    };
    exec.guarded([&] { run_vectorised(count_slice); });
  });
}

}  // namespace snugbatch::detail

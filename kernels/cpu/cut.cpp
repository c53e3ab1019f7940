#include <algorithm>
#include <array>

#include "cpu/exec.hpp"

namespace snugbatch::detail {
namespace {

class GrowingBatch {
 public:
  GrowingBatch(const GreedyRule& rule, u32 begin) : rule_(&rule), begin_(begin), end_(begin) {}

  [[nodiscard]] u32 end() const { return end_; }

  bool take_slot() {
    return take(1, [&](u32 channel) { return rule_->slot_value(channel, end_); });
  }

  bool take_chunk() {
    return take(kChunkSlots, [&](u32 channel) { return rule_->chunk_value(channel, end_ / kChunkSlots); });
  }

 private:
  template <class Read>
  bool take(u32 slots, const Read& read) {
    std::array<u32, kMaxSequences> grown = channels_;
    u64 cost = 0;
    for (u32 channel = 0; channel < rule_->channels(); ++channel) {
      grown[channel] = rule_->combine(grown[channel], read(channel));
      cost += rule_->cost(channel, grown[channel], end_ + slots - begin_);
    }
    if (!rule_->fits(end_ + slots - begin_, cost)) return false;
    channels_ = grown;
    end_ += slots;
    return true;
  }

  const GreedyRule* rule_;
  u32 begin_;
  u32 end_;
  std::array<u32, kMaxSequences> channels_{};
};

// Returns how many batches it made.
u32 cut_tile(const GreedyRule& rule, const Tile& tile, u32* starts) {
  u32 batches = 0;
  for (u32 begin = tile.begin; begin < tile.end;) {
    const u32 limit = begin + std::min(tile.most_rows, tile.end - begin);
    GrowingBatch batch(rule, begin);
    while (batch.end() < limit) {
      const bool whole_chunk = batch.end() % kChunkSlots == 0 && limit - batch.end() >= kChunkSlots;
      if (!(whole_chunk && batch.take_chunk()) && !batch.take_slot()) break;
    }
    starts[batches++] = begin;
    begin += rule.budget.preferred_rows(batch.end() - begin);
  }
  return batches;
}

}  // namespace

void cut_tiles(CpuExec& exec, const GreedyRule& rule, const TileCuts& cuts) {
  in_slices(cuts.tile_count, exec.threads_for(rule.lengths.stride), [&](i64 /*slice*/, i64 begin, i64 end) {
    for (i64 i = begin; i < end; ++i)
      cuts.counts[i] = cut_tile(rule, cuts.tiles[i], cuts.starts + cuts.tiles[i].begin);
  });
}

}  // namespace snugbatch::detail

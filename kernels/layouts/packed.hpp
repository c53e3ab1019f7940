// Rows of `max_length`, with several examples each:
//
//     a a a b b .
//     c c c c d d
#pragma once

#include <ranges>

#include "layouts/deal.hpp"
#include "layouts/full_rows.hpp"

namespace snugbatch::detail {

class PackedLayout : public FullRowLayout {
 public:
  static constexpr std::string_view kName = "packed";

  static void check(const PlanOptions& options, u32 sequences) { check_rows(options, sequences, kName); }

  template <class Exec>
  void prepare(Exec& exec, PlanSetup& setup, const Histogram& histogram, const Sequences& sequences) {
    const auto capacity = static_cast<u32>(sequences.each[0].limit);
    set_width(setup, capacity, kName);
    const Packing packing =
        pack(histogram, capacity, static_cast<u32>(setup.options.max_examples_per_row.value_or(kNone)));
    set_rows(exec, setup, packing.rows);
    patterns_ = setup.keep(exec, packing.patterns).data();
    pattern_count_ = static_cast<u32>(packing.patterns.size());
    entries_ = setup.keep(exec, packing.entries).data();
    count_segments(packing, setup.buckets.front().rows, setup.pieces.count);
  }

  template <class Exec>
  void arrange(Exec& exec, const PlanSetup& setup, u64 key, EpochPlan& plan, const Table& table) const {
    cut_batches(exec, setup, {}, table);
    const auto stage = exec.stage("snugbatch deal");
    const Array<RowSource> sources = allocate<RowSource>(exec, rows_);
    const Array<u32> slots = allocate<u32>(exec, i64{rows_} + 1);
    const Array<u32> segments = allocate<u32>(exec, i64{rows_} + 1);
    exec.for_each(slots.size(), ChooseRow{patterns_, pattern_count_, rows_, width_, shuffles_rows(setup),
                                          Permutation(rows_, key_for(Use::rows, key)), sources.data(),
                                          slots.data(), segments.data()});
    exec.scan(slots);
    exec.scan(segments);
    plan.row_slots = plan.storage.keep(slots);
    plan.row_segments = plan.storage.keep(segments);

    const auto kept = [&](i64 size) { return plan.storage.keep(allocate<u32>(exec, size)); };
    const DealSegment deal{patterns_,
                           entries_,
                           sources.data(),
                           slots.data(),
                           segments.data(),
                           segments_,
                           width_,
                           key_for(Use::deal, key),
                           kept(plan.pieces.count),
                           kept(segments_),
                           kept(i64{segments_} + 1)};
    deal_segments(exec, rows_, deal);
    plan.segments = segments_;
    plan.arrangement.order = deal.order;
    plan.arrangement.segment_pieces = deal.segment_pieces;
    plan.arrangement.segment_starts = deal.segment_starts;
    measure_lengths(exec, setup, plan, table);
  }

  void allow_repeats(const PlanSetup& setup, u32 shortest, u32 /*sources*/) {
    const i64 pieces = width_ / std::max(shortest, 1U);
    allow_in_each_row(
        setup, static_cast<u64>(std::min(pieces, setup.options.max_examples_per_row.value_or(pieces))));
  }

 private:
  void count_segments(const Packing& packing, u64 rows_in_batch, u32 pieces) {
    u64 most_slots = 0;
    u64 most_segments = 0;
    u32 end = packing.rows;
    for (const Pattern& pattern : std::views::reverse(packing.patterns)) {
      segments_ += (std::exchange(end, pattern.start) - pattern.start) * pattern.segments(width_);
      most_slots = std::max<u64>(most_slots, pattern.slots);
      most_segments = std::max<u64>(most_segments, pattern.segments(width_));
    }
    most_examples_ = static_cast<u32>(std::min<u64>(rows_in_batch * most_slots, pieces));
    most_bounds_ =
        1 + static_cast<u32>(std::min(rows_in_batch * most_segments, most_examples_ + rows_in_batch));
  }

  const Pattern* patterns_ = nullptr;
  const PatternEntry* entries_ = nullptr;
  u32 pattern_count_ = 0;
  u32 segments_ = 0;  // Of a whole epoch, before `drop_last`.
};

}  // namespace snugbatch::detail

// What the padded and the flat layout share. An epoch is an order of the pieces, cut into batches, and a
// *row* of the plan is one piece.
#pragma once

#include <algorithm>
#include <cmath>

#include "plan/cut.hpp"
#include "plan/fit.hpp"
#include "plan/measure.hpp"
#include "plan/order.hpp"

namespace snugbatch::detail {

class OrderedLayout {
 public:
  static constexpr bool kOrdered = true;

  // `by_slot` has the lengths in the order of the slots, if they have been gathered.
  template <class Exec>
  static void measure_lengths(Exec& exec, const PlanSetup& setup, const EpochPlan& plan, const Table& table,
                              const LengthTable& by_slot = {}) {
    const Fields& fields = setup.fields;
    const bool gathered = by_slot.lengths != nullptr;
    for (u32 i = 0; i < setup.sequences; ++i) {
      const typename Exec::Lookup lengths =
          gathered ? exec.look_up(by_slot.lengths + (i * by_slot.stride), setup.rows, 0)
                   : look_up_pieces(exec, plan.pieces.lengths_of(i), plan, table);
      measure(exec, setup, table,
              ReadCount<typename Exec::Lookup>{lengths, gathered ? nullptr : plan.arrangement.order},
              fields.first_slot, fields.tokens + i, fields.longest + i);
    }
  }

 protected:
  static void check_no_packing_options(const PlanOptions& options) {
    if (options.max_examples_per_row)
      refuse("max_examples_per_row is ", *options.max_examples_per_row, ", but layout is not packed");
  }

  template <class Exec>
  void prepare_order(Exec& exec, PlanSetup& setup, const Histogram& histogram, const BatchSizes& sizes) {
    setup.upload_batch_sizes(exec, sizes);
    const PlanOptions& options = setup.options;
    const auto noise = static_cast<u64>(std::ldexp(options.noise, 32));
    const i64 sorted_together = std::min<i64>(options.sort_window.value_or(kMaxExamples), setup.pieces.count);
    const KeyTables tables =
        make_key_tables(histogram, setup.buckets, *options.group_by_length, noise,
                        static_cast<u64>(setup.batches * sorted_together / setup.pieces.count));
    keys_ = KeyRule{.buckets = setup.keep(exec, tables.buckets).data(),
                    .bucket_count = static_cast<u32>(tables.buckets.size()),
                    .table = tables.table.empty() ? nullptr : setup.keep(exec, tables.table).data(),
                    .noise = noise,
                    .others_scale = setup.others_scale};
    if (!setup.tiles.empty()) fix_batch_count(exec, setup);
  }

  // Fills the table's rows and lengths. Returns the lengths by slot, if `gather` or the cut asked for them.
  template <class Exec>
  SlotLengths order_and_cut(Exec& exec, const PlanSetup& setup, u64 key, EpochPlan& plan, const Table& table,
                            bool gather) const {
    plan.arrangement.order = plan.storage.keep(draw_order(exec, setup, keys_, key));
    SlotLengths by_slot;
    if (gather || !setup.tiles.empty()) by_slot = gather_lengths(exec, setup, plan.arrangement.order);
    cut_batches(exec, setup, by_slot.rule, table);
    measure_lengths(exec, setup, plan, table, by_slot.rule.lengths);
    return by_slot;
  }

  static BatchBound bound_batches(const PlanSetup& setup, i64 most_rows) {
    const i64 budget = setup.options.max_tokens.value_or(kMaxCells);
    BatchBound most;
    for (const Bucket& bucket : setup.buckets) {
      const i64 rows = std::min<i64>({bucket.rows, bucket.count, most_rows});
      const i64 width = std::accumulate(bucket.longest.begin(), bucket.longest.end(), i64{0});
      // Padding is not counted, so one long outlier does not count for every row.
      const i64 largest = std::min(static_cast<i64>(bucket.largest_sizes), budget) * setup.sequences;
      BatchBound own{rows, 0, std::min({rows * width, budget, largest})};
      for (u32 i = 0; setup.sequences > 1 && i < setup.sequences; ++i)
        own.by_sequence.push_back(std::min(rows, budget / std::max(bucket.least_size, 1U)) *
                                  bucket.longest[i]);
      most.widen(own);
    }
    return most;
  }

 private:
  // With a token budget the number of batches depends on the draw, yet a loader has one size. Trials find a
  // number that nearly every draw can reach by splitting some of its batches.
  template <class Exec>
  void fix_batch_count(Exec& exec, PlanSetup& setup) const {
    // The larger the corpus, the dearer a trial and the steadier the count.
    const u64 trial_count = order_is_fixed(setup) ? 1 : (setup.rows < (1U << 18) ? 9 : 3);
    std::vector<std::pair<u32, u64>> trials;
    for (u64 trial = 0; trial < trial_count; ++trial) {
      const u64 key = draw(key_for(Use::trial, setup.options.seed), trial);
      const SlotLengths by_slot = gather_lengths(exec, setup, draw_order(exec, setup, keys_, key).data());
      const GreedyCuts cuts = cut_greedily(exec, setup, by_slot.rule);
      trials.emplace_back(download_one(exec, cuts.counts.data() + setup.tiles.size()), key);
    }
    std::sort(trials.begin(), trials.end());
    const auto [median, median_key] = trials[trials.size() / 2];
    const u32 most = trials.back().first;
    const u32 margin = trials.front().first == most ? 0 : most / 1000;
    setup.batches = std::min({most + margin, median + (most_split_batches(median) * 2 / 3), setup.rows});
    setup.fallback_key = median_key;
  }

  KeyRule keys_{};  // Without lengths, which `draw_order` adds.
};

}  // namespace snugbatch::detail

// Makes a loader's blueprint, and refuses any example that cannot fit.
#pragma once

#include <algorithm>
#include <cmath>

#include "plan/epoch.hpp"
#include "plan/labels.hpp"
#include "plan/pieces.hpp"

namespace snugbatch::detail {

// Finds the first example with a piece that is too long or, if there is a budget, does not fit it even alone.
// The result has the example in its high half and the piece in its low one.
struct FindMisfit {
  const u32* examples;
  CutRule rule;  // With lengths by piece.
  u32 least_size;
  u32 most_size;

  SNUG_HD i64 operator()(i64 i) const {
    const u32 size = rule.lengths.size(i);
    bool misfit = size >= least_size && size <= most_size;
    if (misfit && rule.budget.cells > 0) {
      u64 cost = 0;
      for (u32 c = 0; c < rule.channels(); ++c) cost += rule.cost(rule.slot_value(c, static_cast<u32>(i)));
      misfit = !rule.fits(1, cost);
    }
    return misfit ? (i64{examples[i]} << 32) | i : kNotFound;
  }
};

// "example 7 has 9000 tokens", or nothing if no piece is a misfit.
template <class Exec>
std::optional<std::string> describe_misfit(Exec& exec, const Blueprint& blueprint, const Budget& budget,
                                           u32 least_size, u32 most_size = kNone) {
  const Pieces& pieces = blueprint.pieces;
  const CutRule rule{.budget = budget, .flat = blueprint.flat(), .lengths = blueprint.lengths()};
  const auto found =
      find_least(exec, pieces.count, FindMisfit{pieces.examples.data(), rule, least_size, most_size});
  if (!found) return std::nullopt;
  std::string lengths;
  for (u32 i = 0; i < blueprint.sequences; ++i) {
    const u32* length = pieces.lengths.data() + (i64{i} * pieces.count) + low_half(static_cast<u64>(*found));
    lengths += text(i > 0 ? " + " : "", download_one(exec, length));
  }
  return text("example ", *found >> 32, " has ", lengths, " tokens");
}

inline std::string describe_budget(const PlanOptions& options) {
  return text(
      "max_tokens is ", options.max_tokens.value_or(0),
      options.pad_to_multiple_of > 1 ? text(", with pad_to_multiple_of ", options.pad_to_multiple_of) : "",
      options.quadratic_length ? text(", with quadratic_length ", *options.quadratic_length) : "");
}

template <class Exec>
void check_fit(Exec& exec, const Blueprint& blueprint) {
  const PlanOptions& options = blueprint.options;
  const Budget& budget = blueprint.budget;
  if (budget.cells == 0) return;
  if (blueprint.packed()) {
    const Bucket& bucket = blueprint.buckets.front();
    if (budget.fits(1, widest_row_cost(bucket, budget, 1))) return;
    refuse("a packed row is ", bucket.widths[0], " wide, from max_length, but ", describe_budget(options));
  }
  if (const auto misfit = describe_misfit(exec, blueprint, budget, 0)) {
    refuse(*misfit, " but ", describe_budget(options),
           "; raise it, or set max_length with overlong = truncate, split or drop");
  }
  if (!pads_to_bucket(options)) return;
  for (const Bucket& bucket : blueprint.buckets) {
    if (budget.fits(1, widest_row_cost(bucket, budget, blueprint.sequences))) continue;
    const u32 size = *std::max_element(bucket.longest.begin(), bucket.longest.end());
    refuse(describe_misfit(exec, blueprint, {}, size, size).value_or(""),
           " and is padded to its bucket's width of ", std::ranges::max(bucket.widths), ", but ",
           describe_budget(options));
  }
}

// Arranges the pieces and divides them into buckets.
template <class Exec>
Histogram sort_into_buckets(Exec& exec, Blueprint& blueprint, const Sequences& sequences) {
  const PlanOptions& options = blueprint.options;
  Pieces& pieces = blueprint.pieces;
  SortedSizes sorted = sort_by_size(exec, pieces, sequences);
  Histogram histogram = make_histogram(exec, sorted.sizes);
  if (sequences.count > 1 || keeps_input_order(options)) sorted.sizes = {};

  const i64 widest = options.buckets.empty() ? kMaxCells : options.buckets.back();
  if (histogram.back().size > widest) {
    arrange_pieces(exec, pieces, sorted, sequences);
    refuse(describe_misfit(exec, blueprint, {}, static_cast<u32>(widest) + 1).value_or(""), " but ",
           options.buckets.empty() ? "the limit is " : "the last of buckets is ", widest,
           "; set max_length with overlong = truncate, split or drop");
  }
  blueprint.buckets = make_buckets(histogram, options);
  if (keeps_input_order(options))
    sorted.order = sort_by_bucket(exec, pieces, sequences, blueprint.buckets, histogram);
  arrange_pieces(exec, pieces, sorted, sequences);

  for (Bucket& bucket : blueprint.buckets) {
    for (u32 i = 0; sequences.count > 1 && i < sequences.count; ++i) {
      const Values lengths{pieces.lengths.data() + (i64{i} * pieces.count) + bucket.first_piece,
                           DType::uint32};
      bucket.longest[i] = static_cast<u32>(value_range(exec, lengths, bucket.count).greatest);
    }
    set_widths(bucket, sequences, blueprint.budget, options);
  }
  return histogram;
}

template <class Exec>
void prepare_keys(Exec& exec, Blueprint& blueprint, const Histogram& histogram) {
  const PlanOptions& options = blueprint.options;
  const auto noise = static_cast<u64>(std::ldexp(options.noise, 32));
  const i64 sorted_together =
      std::min<i64>(options.sort_window.value_or(kMaxExamples), blueprint.pieces.count);
  const KeyTables tables =
      make_key_tables(histogram, blueprint.buckets, groups_by_length(options), noise,
                      static_cast<u64>(blueprint.batches * sorted_together / blueprint.pieces.count));
  blueprint.bucket_keys = upload(exec, tables.buckets);
  if (!tables.table.empty()) blueprint.key_table = upload(exec, tables.table);
  blueprint.keys = {blueprint.lengths(), blueprint.bucket_keys.data(),
                    static_cast<u32>(tables.buckets.size()), blueprint.key_table.data(), noise};
}

template <class Exec>
void prepare_packing(Exec& exec, Blueprint& blueprint, const Packing& packing) {
  const Bucket& bucket = blueprint.buckets.front();
  u64 most_slots = 0;
  u64 most_segments = 0;
  for (std::size_t i = 0; i < packing.patterns.size(); ++i) {
    const Pattern& pattern = packing.patterns[i];
    const u32 end = i + 1 < packing.patterns.size() ? packing.patterns[i + 1].start : packing.rows;
    const u32 segments = pattern.slots + (pattern.tokens < bucket.widths[0] ? 1 : 0);
    blueprint.packed_segments += (end - pattern.start) * segments;
    most_slots = std::max<u64>(most_slots, pattern.slots);
    most_segments = std::max<u64>(most_segments, segments);
  }
  blueprint.packed_rows = packing.rows;
  blueprint.patterns = upload(exec, packing.patterns);
  blueprint.shares = upload(exec, packing.shares);
  blueprint.most_examples = static_cast<u32>(std::min<u64>(bucket.rows * most_slots, blueprint.pieces.count));
  blueprint.most_bounds =
      1 + static_cast<u32>(std::min(bucket.rows * most_segments, u64{blueprint.most_examples} + bucket.rows));
}

inline void add_digests(Pieces& pieces, u32 sequences) {
  for (u32 i = 0; i < sequences; ++i)
    pieces.digests[i] = make_digest(pieces.lengths_of(i).values, pieces.count);
  pieces.digests.back() = make_digest(pieces.labels.data(), static_cast<u32>(pieces.labels.size()));
}

inline Fields lay_out_fields(const Blueprint& blueprint) {
  Fields fields;
  u32 next = 1;
  const auto claim = [&](u32 count) { return std::exchange(next, next + count); };
  if (blueprint.packed()) {
    fields.first_slot = claim(1);
    fields.first_segment = claim(1);
  }
  fields.longest = claim(blueprint.sequences);
  fields.tokens = claim(blueprint.sequences);
  if (blueprint.labels == Labels::per_token) fields.labels = claim(1);
  if (blueprint.pieces.skips.size() > 0) fields.examples = claim(1);
  fields.count = next;
  fields.by_cost = claim(1);
  fields.low_costs = claim(1);
  if (blueprint.budget.quadratic > 0) fields.high_costs = claim(1);
  fields.count_when_sorted = next;
  return fields;
}

template <class Exec>
Blueprint make_blueprint(Exec& exec, const Recipe& recipe, const PlanOptions& options, bool streamed) {
  const auto stage = exec.stage("snugbatch set-up");
  const Sequences& sequences = recipe.task.sequences;
  Blueprint blueprint{.options = options,
                      .sequences = sequences.count,
                      .labels = recipe.labels,
                      .budget = make_budget(options, sequences.count),
                      .masked = recipe.task.goal == Goal::masked,
                      .masking = recipe.task.masking};
  blueprint.options.indices.reset();
  Pieces& pieces = blueprint.pieces;
  pieces = list_pieces(exec, recipe.corpus->size, recipe, options, blueprint.census);
  if (pieces.count == 0) return blueprint;

  if (!recipe.special_ids.empty() && !streamed) index_maskable_tokens(exec, recipe, blueprint);
  if (recipe.labels == Labels::per_token) {
    pieces.labels = count_or_recall_labels(exec, blueprint, recipe, options);
    blueprint.census.unlabelled_examples = static_cast<i64>(
        exec.summarise(pieces.count, CountUnlabelled{pieces.table(), pieces.labels.data(), pieces.count})
            .sum);
  }
  const Histogram histogram = sort_into_buckets(exec, blueprint, sequences);
  if (!exec.runtime().device().cuda) add_digests(pieces, sequences.count);
  check_fit(exec, blueprint);
  blueprint.fields = lay_out_fields(blueprint);

  const u32 longest = blueprint.packed() ? static_cast<u32>(sequences.each[0].limit) : histogram.back().size;
  blueprint.longest_position = greater(longest, 1U) - 1;
  const Packing packing =
      blueprint.packed()
          ? pack(histogram, longest, static_cast<u32>(options.max_examples_per_row.value_or(kNone)))
          : Packing{};
  const Cutting cutting =
      plan_cutting(blueprint.buckets, histogram, blueprint.budget, options, sequences.count, packing.rows);
  blueprint.batches = cutting.batches;
  blueprint.rows = cutting.rows;
  blueprint.device_buckets = upload(exec, blueprint.buckets);
  blueprint.even = upload(exec, cutting.even);
  blueprint.tiles = upload(exec, cutting.tiles);

  if (blueprint.packed()) {
    prepare_packing(exec, blueprint, packing);
  } else {
    prepare_keys(exec, blueprint, histogram);
  }
  if (blueprint.flat() && options.max_tokens) {
    blueprint.most_examples = most_flat_examples(blueprint.buckets, histogram, blueprint.budget);
    blueprint.most_bounds = blueprint.most_examples + 2;
  }
  if (!cutting.tiles.empty()) fix_batch_count(exec, blueprint);
  exec.wait();  // From here on, any stream may read it.
  return blueprint;
}

}  // namespace snugbatch::detail

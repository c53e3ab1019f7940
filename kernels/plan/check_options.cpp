#include "plan/check_options.hpp"

#include <cmath>

#include "common/errors.hpp"
#include "common/limits.hpp"
#include "pieces/limits.hpp"

namespace snugbatch::detail {
namespace {

void require_count(std::string_view option, std::optional<i64> value, i64 most) {
  if (value) require_within(option, *value, 1, most);
}

void require_rank(std::string_view option, i64 rank, std::string_view size_option, i64 size) {
  if (rank < 0 || rank >= size)
    refuse(option, " is ", rank, " but must be from 0 to ", size - 1, ", since ", size_option, " is ", size);
}

void check_sizes(const PlanOptions& o) {
  require_count("batch_size", o.batch_size, kMaxExamples);
  require_count("max_tokens", o.max_tokens, kMaxCells);
  require_count("quadratic_length", o.quadratic_length, kMaxQuadraticLength);
  require_count("batch_size_multiple_of", o.batch_size_multiple_of, kMaxExamples);
  require_count("pad_to_multiple_of", o.pad_to_multiple_of, kMaxCells);
  require_count("max_examples_per_row", o.max_examples_per_row, kMaxExamples);
  require_count("accumulation", o.accumulation, kMaxExamples);
  require_count("world_size", o.world_size, kMaxWorldSize);
  require_rank("rank", o.rank, "world_size", o.world_size);
  if (!o.batch_size && !o.max_tokens && o.bucket_batch_sizes.empty()) {
    refuse("a loader needs batch_size, max_tokens or bucket_batch_sizes");
  }
  if (o.quadratic_length && !o.max_tokens) {
    refuse("quadratic_length is ", *o.quadratic_length,
           ", but there is no max_tokens for it to count against");
  }
  if (o.batch_size && *o.batch_size % o.batch_size_multiple_of != 0) {
    refuse("batch_size is ", *o.batch_size, ", which contradicts a batch_size_multiple_of ",
           o.batch_size_multiple_of);
  }
}

void check_order(const PlanOptions& o) {
  if (std::isnan(o.noise) || o.noise < 0 || o.noise > 1)
    refuse("noise is ", o.noise, " but must be from 0 to 1");
  if (!o.sort_window) return;
  require_count("sort_window", o.sort_window, kMaxExamples);
  const std::string given = text("sort_window is ", *o.sort_window);
  if (has_buckets(o))
    refuse(given, ", but buckets or num_buckets group over the whole corpus; use one or the other");
  if (!*o.group_by_length) refuse(given, ", but group_by_length is off, so nothing is sorted");
  if (!o.shuffle) refuse(given, ", but its windows are random and shuffle is false");
}

void check_lengths(const PlanOptions& o) {
  const auto check_limit = [&](const std::string& option, i64 limit) {
    require_count(option, limit, kMaxCells);
    if (o.truncation_keep > limit)
      refuse("truncation_keep is ", o.truncation_keep, " but ", option, " is ", limit);
    if (crops(o) && 2 * o.truncation_keep >= limit)
      refuse("truncation_keep is ", o.truncation_keep, " at each end of a crop, which leaves nothing of ",
             option, ", ", limit);
  };
  require_within("truncation_keep", o.truncation_keep, 0, kMaxCells);
  if (o.max_length.all) check_limit("max_length", *o.max_length.all);
  for (const auto& [name, limit] : o.max_length.by_sequence)
    check_limit(text("max_length['", name, "']"), limit);
  if (o.overlong != Overlong::error && !has_max_length(o))
    refuse("overlong is set, but there is no max_length");
  if (o.overlong == Overlong::truncate) return;
  if (o.truncation_keep > 0)
    refuse("truncation_keep is ", o.truncation_keep, ", but overlong is not truncate");
  if (o.truncation_side != Side::right)
    refuse("truncation_side is ", crops(o) ? "random" : "left", ", but overlong is not truncate");
}

void check_repeats(const PlanOptions& o) {
  require_within("split_overlap", o.split_overlap, 0, kMaxCells);
  require_within("split_suffix", o.split_suffix, 0, kMaxCells);
  if (const i64* prefix = std::get_if<i64>(&o.split_prefix))
    require_within("split_prefix", *prefix, 0, kMaxCells);
  if (!repeats_tokens(o)) return;
  if (cuts_afresh(o))
    refuse(
        "the concatenated layout repeats no token; for split_overlap, split_prefix and split_suffix, use the "
        "packed layout");
  if (o.overlong != Overlong::split)
    refuse("split_overlap, split_prefix and split_suffix need overlong = split");
  if (piece_multiple(o) > 1)
    refuse(
        "with context_size, split_overlap, split_prefix and split_suffix need the padded layout, since parts "
        "must end with a chunk");
}

void check_buckets(const PlanOptions& o) {
  require_count("num_buckets", o.num_buckets, kMaxBuckets);
  require_within("the number of buckets", std::ssize(o.buckets), 0, kMaxBuckets);
  if (!o.buckets.empty() && o.num_buckets) {
    refuse("num_buckets is ", *o.num_buckets, " and ", o.buckets.size(),
           " buckets are given; use one or the other");
  }
  i64 previous = 0;
  for (const i64 width : o.buckets) {
    require_count("a width in buckets", width, kMaxCells);
    if (width <= previous) refuse("buckets must rise, but ", width, " follows ", previous);
    previous = width;
  }
  if (o.pad_to_bucket && !has_buckets(o)) refuse("pad_to_bucket needs buckets or num_buckets");
  if (o.bucket_batch_sizes.empty()) return;
  if (const i64 buckets = o.num_buckets.value_or(std::ssize(o.buckets));
      buckets != std::ssize(o.bucket_batch_sizes)) {
    refuse("bucket_batch_sizes has ", o.bucket_batch_sizes.size(), " sizes, but there are ", buckets,
           " buckets");
  }
  for (const i64 rows : o.bucket_batch_sizes)
    require_count("a size in bucket_batch_sizes", rows, kMaxExamples);
}

void check_balance(const PlanOptions& o) {
  if (!o.attention_break_even) return;
  require_count("attention_break_even", o.attention_break_even, kMaxCells);
  if (!o.shuffle || o.sort_window) {
    refuse("attention_break_even chooses which batches share a step, but ",
           o.shuffle ? "sort_window" : "shuffle = false", " has chosen that already; leave one of them out");
  }
}

void check_context(const PlanOptions& o) {
  require_count("context_size", o.context_size, kMaxContextSize);
  require_rank("context_rank", o.context_rank, "context_size", o.context_size);
  const bool fills_rows = o.layout == Layout::packed || cuts_examples(o);
  if (fills_rows && has_max_length(o) && only_max_length(o) % context_multiple(o) != 0) {
    refuse("context_size ", o.context_size, " cuts each example into ", context_multiple(o),
           " equal chunks, but max_length is ", only_max_length(o), ", which is no multiple of that");
  }
}

void check_mix(const PlanOptions& o) {
  require_count("epoch_size", o.epoch_size, kMaxEpochSize);
  if (o.weigh_by != WeighBy::tokens && !is_mix(o))
    refuse("weigh_by is set, but there are no weights or epoch_size");
  if (o.weigh_by == WeighBy::labels && crops(o))
    refuse("weigh_by is labels, but those of a random crop change with each epoch; weigh by tokens");
}

}  // namespace

void check_options(const PlanOptions& options) {
  check_mix(options);
  check_sizes(options);
  check_order(options);
  check_lengths(options);
  check_repeats(options);
  check_buckets(options);
  check_balance(options);
  check_context(options);
  if (options.short_segments && (!options.fixed_shapes || options.layout != Layout::flat))
    refuse("short_segments needs the flat layout and fixed_shapes; set both, or leave it out");
}

i64 sum_budgets(const PlanOptions& options) {
  i64 sum = 0;
  for (const auto& [name, cells] : options.max_tokens_by_sequence) {
    require_count(text("max_tokens['", name, "']"), cells, kMaxCells);
    sum += cells;
  }
  if (options.max_tokens.value_or(sum) != sum)
    refuse("max_tokens and max_tokens_by_sequence are both set; use one or the other");
  return sum;
}

void check_indices(const std::vector<i64>& indices, i64 examples) {
  require_within("the number of indices", std::ssize(indices), 0, kMaxExamples);
  for (std::size_t i = 0; i < indices.size(); ++i) {
    if (indices[i] < 0 || indices[i] >= examples)
      refuse("indices[", i, "] is ", indices[i], " but the corpus has ", examples, " examples");
  }
}

void require_one_sequence(std::string_view feature, u32 sequences, std::string_view reason) {
  if (sequences > 1)
    refuse(feature, " needs one sequence, but the corpus has ", sequences, " sequences: ", reason);
}

}  // namespace snugbatch::detail

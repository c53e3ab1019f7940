#include "support/refusals.hpp"

#include <algorithm>
#include <utility>
#include <variant>
#include <vector>

namespace snugbatch::test {
namespace {

using Rules = std::vector<std::pair<const char*, bool>>;

Rules order_rules(const PlanOptions& plan) {
  const bool bucket_sizes = !plan.bucket_batch_sizes.empty();
  return {
      {"no size", !plan.batch_size && !plan.max_tokens && !bucket_sizes},
      {"buckets", !plan.buckets.empty() && plan.num_buckets},
      {"no buckets", (plan.pad_to_bucket || bucket_sizes) && !has_buckets(plan)},
      {"sort_window", plan.sort_window && (has_buckets(plan) || !is_grouped(plan) || !plan.shuffle)},
      {"quadratic_length", plan.quadratic_length && !plan.max_tokens},
      {"batch_size_multiple_of", plan.batch_size && *plan.batch_size % plan.batch_size_multiple_of != 0},
  };
}

Rules layout_rules(const Recipe& recipe, const std::vector<Sequence>& sequences) {
  const PlanOptions& plan = recipe.plan;
  const CollateOptions& collate = recipe.collate;
  const bool several = sequences.size() > 1;
  const bool padded = plan.layout == Layout::padded;
  const bool packed = plan.layout == Layout::packed;
  const bool limited = sequences.front().limit.has_value();
  const bool keeps_too_many = std::ranges::any_of(sequences, [&](const Sequence& sequence) {
    return sequence.limit && plan.truncation_keep > *sequence.limit;
  });
  const bool one_only =
      plan.overlong == Overlong::split || packed || std::holds_alternative<MaskedLM>(collate.objective);
  return {
      {"overlong", plan.overlong != Overlong::error && !limited},
      {"truncation", (plan.truncation_keep > 0 || plan.truncation_side == Side::left) &&
                         plan.overlong != Overlong::truncate},
      {"truncation_keep", keeps_too_many},
      {"several sequences", several && one_only},
      {"packed", packed && (!limited || is_grouped(plan) || has_buckets(plan))},
      {"flat", plan.layout == Layout::flat &&
                   (plan.pad_to_bucket || (plan.fixed_shapes && (!plan.max_tokens || several)))},
      {"not padded",
       !padded && (collate.padding_side == Side::left || std::holds_alternative<Seq2Seq>(collate.objective))},
      {"seq_idx", padded && collate.seq_idx},
      {"max_examples_per_row", plan.max_examples_per_row && !packed},
  };
}

/// The least that a batch of this piece alone can be padded to.
Ints narrowest_widths(const PlanOptions& plan, const std::vector<Sequence>& sequences, Piece piece) {
  const bool to_bucket = plan.layout == Layout::padded && (plan.pad_to_bucket || plan.fixed_shapes);
  Ints widths;
  for (const Sequence& sequence : sequences) {
    if (plan.layout == Layout::packed) {
      widths.push_back(rounded_width(plan, sequence.limit.value_or(0)));
    } else if (to_bucket && !plan.buckets.empty()) {
      widths.push_back(bucket_width(plan, sequence, bucket_of(plan, longest_of(plan, sequences, piece))));
    } else {
      widths.push_back(rounded_width(plan, sequence.length(plan, piece)));
    }
  }
  return widths;
}

bool fits_alone(const PlanOptions& plan, const std::vector<Sequence>& sequences, Piece piece) {
  if (plan.layout != Layout::flat || !plan.quadratic_length) {
    return rows_within_budget(plan, narrowest_widths(plan, sequences, piece)) >= 1;
  }
  Ints lengths;
  for (const Sequence& sequence : sequences) lengths.push_back(sequence.length(plan, piece));
  return sum(lengths) == 0 || rows_within_budget(plan, lengths) >= 1;
}

std::string unfit_example(const Recipe& recipe, const std::vector<Sequence>& sequences) {
  const PlanOptions& plan = recipe.plan;
  for (const Piece piece : pieces_of(recipe)) {
    for (const Sequence& sequence : sequences) {
      const bool overlong = sequence.length(plan, piece) < sequence.column->length(piece.example);
      if (overlong && plan.overlong == Overlong::error) return "an example above max_length";
    }
    if (!plan.buckets.empty() &&
        bucket_of(plan, longest_of(plan, sequences, piece)) == std::ssize(plan.buckets)) {
      return "an example beyond the last bucket";
    }
    if (!fits_alone(plan, sequences, piece)) return "an example above max_tokens";
  }
  return {};
}

}  // namespace

std::string reason_to_refuse(const Recipe& recipe) {
  const std::vector<Sequence> sequences = sequences_of(recipe);
  for (const Rules& rules : {order_rules(recipe.plan), layout_rules(recipe, sequences)}) {
    for (const auto& [reason, applies] : rules) {
      if (applies) return reason;
    }
  }
  return unfit_example(recipe, sequences);
}

bool may_be_refused(const Recipe& recipe) {
  const PlanOptions& plan = recipe.plan;
  if (!plan.max_tokens) return false;
  const bool flat = plan.layout == Layout::flat;
  const bool to_bucket = !flat && (plan.pad_to_bucket || plan.fixed_shapes);
  const std::vector<Sequence> sequences = sequences_of(recipe);
  const std::vector<Piece> pieces = pieces_of(recipe);

  // The widest that each sequence can get, and what one example of those widths costs at most.
  Int cost = 0;
  for (const Sequence& sequence : sequences) {
    Int width = 1;
    for (const Piece piece : pieces) width = std::max(width, sequence.length(plan, piece));
    if (plan.layout == Layout::packed) width = sequence.limit.value_or(0);
    if (to_bucket && !plan.buckets.empty())
      width = bucket_width(plan, sequence, std::ssize(plan.buckets) - 1);
    width = flat ? width : rounded_width(plan, width);
    cost += width + (flat ? plan.pad_to_multiple_of - 1 : 0);
    if (plan.quadratic_length)
      cost += round_up(width * width, *plan.quadratic_length) / *plan.quadratic_length;
  }

  const Int rows = plan.batch_size.value_or(largest(plan.bucket_batch_sizes));
  const bool needs_full_batches = plan.drop_last && !to_bucket && plan.layout != Layout::packed && rows > 0;
  return cost * (needs_full_batches ? rows : 1) > *plan.max_tokens;
}

}  // namespace snugbatch::test

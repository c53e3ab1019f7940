#include "support/refusals.hpp"

#include <algorithm>
#include <initializer_list>
#include <utility>
#include <variant>
#include <vector>

namespace snugbatch::test {
namespace {

/// For each rule, a phrase of the message that refuses it, and whether the recipe breaks it.
using Rules = std::vector<std::pair<std::string, bool>>;

Rules order_rules(const PlanOptions& plan) {
  const bool bucket_sizes = !plan.bucket_batch_sizes.empty();
  const bool window = plan.sort_window.has_value();
  return {
      {"needs batch_size, max_tokens or bucket_batch_sizes",
       !plan.batch_size && !has_budget(plan) && !bucket_sizes},
      {"buckets are given; use one or the other", !plan.buckets.empty() && plan.num_buckets},
      {"pad_to_bucket needs buckets", plan.pad_to_bucket && !has_buckets(plan)},
      {"sizes, but there are 0 buckets", bucket_sizes && !has_buckets(plan)},
      {"buckets or num_buckets group over the whole corpus", window && has_buckets(plan)},
      {"group_by_length is off", window && !is_grouped(plan)},
      {"shuffle is false", window && !plan.shuffle},
      {"there is no max_tokens", plan.quadratic_length && !has_budget(plan)},
      {"contradicts a batch_size_multiple_of",
       plan.batch_size && *plan.batch_size % plan.batch_size_multiple_of != 0},
  };
}

Rules length_rules(const PlanOptions& plan, const std::vector<Sequence>& sequences) {
  const bool truncates = plan.overlong == Overlong::truncate;
  const std::string keep = "truncation_keep is " + std::to_string(plan.truncation_keep);
  const bool keeps_too_many = std::ranges::any_of(sequences, [&](const Sequence& sequence) {
    return sequence.limit && plan.truncation_keep > *sequence.limit;
  });
  return {
      {"there is no max_length", plan.overlong != Overlong::error && !sequences.front().limit},
      {keep + ", but overlong is not truncate", plan.truncation_keep > 0 && !truncates},
      {"truncation_side is left, but overlong is not truncate",
       plan.truncation_side == Side::left && !truncates},
      {keep + " but max_length", keeps_too_many},
      {"split needs one sequence",
       plan.overlong == Overlong::split && sequences.size() > 1 && !sequences[1].is_made()},
  };
}

Rules layout_rules(const PlanOptions& plan, const std::vector<Sequence>& sequences) {
  const bool several = sequences.size() > 1;
  const bool flat = plan.layout == Layout::flat;
  const bool packed = plan.layout == Layout::packed;
  return {
      {"the packed layout needs one sequence", packed && several},
      {"the packed layout needs max_length", packed && !sequences.front().limit},
      {"group_by_length contradicts the packed layout", packed && is_grouped(plan)},
      {"num_buckets contradict the packed layout", packed && has_buckets(plan)},
      {"pad_to_bucket contradicts the flat layout", flat && plan.pad_to_bucket},
      {"the flat layout needs max_tokens", flat && plan.fixed_shapes && !has_budget(plan)},
      {"the flat layout needs one sequence", flat && plan.fixed_shapes && several},
      {"layout is not packed", plan.max_examples_per_row && !packed},
  };
}

Rules collate_rules(const Recipe& recipe, const std::vector<Sequence>& sequences) {
  const CollateOptions& collate = recipe.collate;
  const bool padded = recipe.plan.layout == Layout::padded;
  return {
      {"MaskedLM needs one sequence",
       std::holds_alternative<MaskedLM>(collate.objective) && sequences.size() > 1},
      {"Seq2Seq needs the padded layout", std::holds_alternative<Seq2Seq>(collate.objective) && !padded},
      {"seq_idx numbers the segments", collate.seq_idx && padded},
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

Rules example_rules(const Recipe& recipe, const std::vector<Sequence>& sequences) {
  const PlanOptions& plan = recipe.plan;
  bool overlong = false;
  bool beyond_buckets = false;
  bool above_budget = false;
  for (const Piece piece : pieces_of(recipe)) {
    for (const Sequence& sequence : sequences) {
      overlong = overlong || sequence.kept(plan, piece) < sequence.column->length(piece.example);
    }
    if (!plan.buckets.empty() &&
        bucket_of(plan, longest_of(plan, sequences, piece)) == std::ssize(plan.buckets)) {
      beyond_buckets = true;
    } else if (!fits_alone(plan, sequences, piece)) {
      above_budget = true;
    }
  }
  return {
      {"' but max_length is", overlong && plan.overlong == Overlong::error},
      {"the last of buckets is", beyond_buckets},
      {"max_tokens is", above_budget},
  };
}

std::vector<std::string> broken(std::initializer_list<Rules> groups) {
  std::vector<std::string> phrases;
  for (const Rules& rules : groups) {
    for (const auto& [phrase, applies] : rules) {
      if (applies) phrases.push_back(phrase);
    }
  }
  return phrases;
}

}  // namespace

std::vector<std::string> reasons_to_refuse(const Recipe& recipe) {
  const PlanOptions& plan = recipe.plan;
  const std::vector<Sequence> sequences = sequences_of(recipe);
  const Rules order = order_rules(plan);
  const Rules lengths = length_rules(plan, sequences);
  const Rules layout = layout_rules(plan, sequences);
  // Whether an example fits has no answer under plan options that contradict each other.
  const Rules examples =
      broken({order, lengths, layout}).empty() ? example_rules(recipe, sequences) : Rules{};
  return broken({order, lengths, layout, collate_rules(recipe, sequences), examples});
}

std::string reason_to_refuse(const Recipe& recipe) {
  const std::vector<std::string> reasons = reasons_to_refuse(recipe);
  return reasons.empty() ? "" : reasons.front();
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

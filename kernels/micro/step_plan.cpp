#include "micro/step_plan.hpp"

#include <algorithm>

#include "layouts/layout.hpp"

namespace snugbatch::detail {
namespace {

constexpr i64 kMostMinBatches = i64{1} << 20;

}  // namespace

void check_micro_options(MicroOptions& options, const CollateOptions& collate) {
  PlanOptions& plan = options.plan;
  if (plan.layout != Layout::padded && plan.layout != Layout::flat)
    refuse(
        "micro_batches has no packed or concatenated layout; use flat, whose one row holds the same tokens "
        "without padding");
  if (plan.overlong == Overlong::split || plan.overlong == Overlong::drop) {
    refuse("micro_batches gives back one result for each example, so overlong cannot be ",
           plan.overlong == Overlong::split ? "split" : "drop", "; use truncate, or a Loader");
  }
  if (plan.truncation_side == Side::random)
    refuse(
        "micro_batches has no epochs to draw fresh crops for, so truncation_side cannot be random; use a "
        "Loader");
  if (!plan.max_tokens_by_sequence.empty() || !plan.pad_to_multiple_of_by_sequence.empty())
    refuse("micro_batches takes one max_tokens and one pad_to_multiple_of for all sequences; use a Loader");
  if (options.attention_break_even)
    require_within("attention_break_even", *options.attention_break_even, 1, kMaxCells);
  require_within("min_batches", options.min_batches, 0, kMostMinBatches);
  if (std::holds_alternative<MaskedLM>(collate.objective) && !options.has_seed)
    refuse(
        "MaskedLM would draw the same masks in every call; give a seed that differs, such as the step's "
        "number");
  plan.batch_size = plan.batch_size.value_or(kMaxExamples);
  plan.group_by_length = true;
  check_options(plan);
}

StepPlan::StepPlan(const Collator& collator, const Survey& survey, MicroOptions options)
    : collator_(&collator),
      survey_(&survey),
      sequences_(make_sequences(collator.schema, survey.ranges, options.plan)),
      examples_(static_cast<u32>(collator.corpus->size)),
      key_(key_for(Use::objective, epoch_key(options.plan.seed, 0))) {
  PlanOptions& plan = options.plan;
  plan.max_tokens = plan.max_tokens.value_or(kMaxCells);
  check_layout(plan, sequences_.count);
  const Budget budget = make_budget(plan, collator.schema);
  rule_ = {plan.layout == Layout::flat ? budget.for_sums(sequences_.count) : budget,
           static_cast<u32>(plan.batch_size.value_or(kMaxExamples)),
           static_cast<u64>(options.attention_break_even.value_or(0))};
  measure(plan);
  require_each_fits(plan);
  lay_out(partition(std::nullopt));
  make_at_least(options.min_batches);
}

void StepPlan::measure(const PlanOptions& options) {
  lengths_.resize(std::size_t{examples_} * sequences_.count);
  for (u32 s = 0; s < sequences_.count; ++s) {
    const Sequence& sequence = sequences_.each[s];
    for (u32 i = 0; i < examples_; ++i) {
      const Span span = sequence.span({i});
      if (span.gap > 0 && options.overlong != Overlong::truncate) {
        refuse("example ", i, " has ", span.length + span.gap, " tokens in '",
               collator_->schema.sequences[s].ids->name, "' but max_length is ", sequence.limit,
               "; raise it, or set overlong to truncate");
      }
      truncated_tokens_ += span.gap;
      longest_ =
          std::max(longest_, lengths_[(std::size_t{s} * examples_) + i] = static_cast<u32>(span.length));
    }
  }
}

void StepPlan::require_each_fits(const PlanOptions& options) const {
  const Budget& budget = rule_.budget;
  const auto cost = [&](u32 length) -> u128 {
    return budget.summed ? budget.summed_cost(length, sequences_.count)
                         : budget.row_cost(budget.width(length));
  };
  const u64 most = budget.summed ? budget.cells : budget.scaled_cells();
  if (cost(0) * sequences_.count > most)
    refuse(describe_budget(options), ", which not even an empty row fits; raise it");
  if (cost(longest_) * sequences_.count <= most) return;
  for (u32 i = 0; i < examples_; ++i) {
    u128 sum = 0;
    for (u32 s = 0; s < sequences_.count; ++s) sum += cost(lengths().at(s, i));
    if (sum <= most) continue;
    std::string tokens;
    for (u32 s = 0; s < sequences_.count; ++s) tokens += text(s > 0 ? " + " : "", lengths().at(s, i));
    refuse("example ", i, " has ", tokens, " tokens but ", describe_budget(options),
           options.overlong == Overlong::truncate ? "; raise it, or lower max_length"
                                                  : "; raise it, or set max_length with overlong = truncate");
  }
}

Parts StepPlan::partition(std::optional<u32> count) const {
  if (examples_ == 0) return Parts(count.value_or(0));
  return (rule_.budget.summed ? balance_flat : group_padded)(lengths(), examples_, rule_, count);
}

void StepPlan::make_at_least(i64 parts) {
  if (parts > size()) lay_out(partition(static_cast<u32>(parts)));
}

u32 StepPlan::labels_of(u32 example) const {
  if (survey_->labels == nullptr) return 1;
  const u32 counted = survey_->labels[example];
  const auto drawn = [&]<class Objective>(const Objective& objective) {
    if constexpr (DrawsLabels<Objective>) return objective.drawn_labels(piece_key(key_, {example}), counted);
    return counted;
  };
  return std::visit(drawn, collator_->objective);
}

// Also writes the starts of its segments.
Matrix StepPlan::make_matrix(u32 sequence, u32 first_slot, u32 examples) {
  Matrix matrix{.sequence = sequence, .first_slot = first_slot, .examples = examples};
  const bool flat = rule_.budget.summed;
  for (u32 slot = first_slot; slot < first_slot + examples; ++slot) {
    const u32 length = length_in_slot(sequence, slot);
    if (flat) table_[(std::size_t{sequence + 1} * examples_) + slot] = matrix.tokens;
    matrix.tokens += length;
    matrix.longest_segment = std::max(matrix.longest_segment, length);
  }
  if (flat) {
    matrix.first_segment = first_slot;
    matrix.segments = examples;
    FlatLayout{}.shape(matrix, rule_.budget, {}, examples);
  } else {
    PaddedLayout{}.shape(matrix, rule_.budget, {}, examples);
  }
  return matrix;
}

// Within a part, examples keep their input order.
void StepPlan::lay_out(const Parts& parts) {
  std::vector<u32> part_of(examples_);
  std::vector<u32> next_slots;
  u32 slots = 0;
  for (u32 part = 0; part < parts.size(); ++part) {
    next_slots.push_back(std::exchange(slots, slots + static_cast<u32>(parts[part].size())));
    for (const u32 example : parts[part]) part_of[example] = part;
  }
  table_.assign(std::size_t{examples_} * (rule_.budget.summed ? sequences_.count + 1 : 1), 0);
  counts_.assign(parts.size(), {.ends_step = false});
  labels_ = 0;
  for (u32 example = 0; example < examples_; ++example) {
    table_[next_slots[part_of[example]]++] = example;
    counts_[part_of[example]].labels += labels_of(example);
  }
  matrices_.clear();
  matrices_.reserve(parts.size() * sequences_.count);
  for (u32 part = 0; part < parts.size(); ++part) {
    const auto size = static_cast<u32>(parts[part].size());
    for (u32 s = 0; s < sequences_.count; ++s)
      counts_[part].tokens += matrices_.emplace_back(make_matrix(s, next_slots[part] - size, size)).tokens;
    labels_ += counts_[part].labels;
  }
  if (!counts_.empty()) counts_.back().ends_step = true;
}

Arrangement StepPlan::arrangement(const u32* table) const {
  return {.order = table,
          .key = key_,
          .shares_rows = rule_.budget.summed,
          .last_position = static_cast<i32>(longest_ - 1),
          .segment_pieces = table,
          .segment_starts = table + examples_,
          .segment_stride = examples_};
}

}  // namespace snugbatch::detail

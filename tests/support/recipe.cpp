#include "support/recipe.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <ranges>
#include <sstream>
#include <string_view>
#include <type_traits>
#include <utility>
#include <variant>

#include "support/require.hpp"

namespace snugbatch::test {
namespace {

/// Prints a number, a name, or an optional, pair or container of them. A long container is cut short.
template <class T>
std::string text_of(const T& value) {
  std::ostringstream out;
  if constexpr (requires { out << std::string_view(value); } || std::is_arithmetic_v<T>) {
    out << std::boolalpha << value;
  } else if constexpr (requires { value.has_value(); }) {
    out << (value ? text_of(*value) : "none");
  } else if constexpr (requires { value.first; }) {
    out << text_of(value.first) << ':' << text_of(value.second);
  } else {
    constexpr Int kShown = 32;
    out << '{';
    for (const auto& item : value | std::views::take(kShown)) out << ' ' << text_of(item);
    out << (std::ssize(value) > kShown ? " ... }" : " }");
  }
  return std::move(out).str();
}

std::string describe(const PlanOptions& plan) {
  std::ostringstream out;
  const auto option = [&out](const char* name, const auto& value, const auto& usual) {
    if (value != usual) out << ' ' << name << '=' << text_of(value);
  };
  option("indices", plan.indices, std::nullopt);
  option("weights", plan.weights, Weights{});
  option("weigh_by", static_cast<int>(plan.weigh_by), 0);
  option("epoch_size", plan.epoch_size, std::nullopt);
  option("batch_size", plan.batch_size, std::nullopt);
  option("max_tokens", plan.max_tokens, std::nullopt);
  option("max_tokens", plan.max_tokens_by_sequence, PlanOptions{}.max_tokens_by_sequence);
  option("quadratic_length", plan.quadratic_length, std::nullopt);
  option("batch_size_multiple_of", plan.batch_size_multiple_of, 1);
  option("group_by_length", plan.group_by_length, std::nullopt);
  option("noise", plan.noise, PlanOptions{}.noise);
  option("sort_window", plan.sort_window, std::nullopt);
  option("shuffle", plan.shuffle, true);
  option("seed", plan.seed, 0U);
  option("largest_first", plan.largest_first, false);
  option("drop_last", plan.drop_last, false);
  option("max_length", plan.max_length.all, std::nullopt);
  option("max_length", plan.max_length.by_sequence, MaxLength{}.by_sequence);
  option("overlong", static_cast<int>(plan.overlong), 0);
  option("truncation_side", static_cast<int>(plan.truncation_side), 0);
  option("truncation_keep", plan.truncation_keep, 0);
  option("split_overlap", plan.split_overlap, 0);
  option("split_prefix", std::visit([](const auto& prefix) { return text_of(prefix); }, plan.split_prefix),
         "0");
  option("split_suffix", plan.split_suffix, 0);
  option("buckets", plan.buckets, Ints{});
  option("num_buckets", plan.num_buckets, std::nullopt);
  option("bucket_batch_sizes", plan.bucket_batch_sizes, Ints{});
  option("pad_to_bucket", plan.pad_to_bucket, false);
  option("fixed_shapes", plan.fixed_shapes, false);
  option("pad_to_multiple_of", plan.pad_to_multiple_of, 1);
  option("pad_to_multiple_of", plan.pad_to_multiple_of_by_sequence,
         PlanOptions{}.pad_to_multiple_of_by_sequence);
  option("layout", static_cast<int>(plan.layout), 0);
  option("max_examples_per_row", plan.max_examples_per_row, std::nullopt);
  option("rank", plan.rank, 0);
  option("world_size", plan.world_size, 1);
  option("accumulation", plan.accumulation, 1);
  option("short_segments", plan.short_segments, false);
  option("attention_break_even", plan.attention_break_even, std::nullopt);
  option("context_size", plan.context_size, 1);
  option("same_every_epoch", plan.same_every_epoch, false);
  return out.str();
}

Int prefix_of(const PlanOptions& plan, const Sequence& sequence, Int example) {
  return sequence.prefixes != nullptr ? sequence.prefixes->data.values[example]
                                      : std::get<Int>(plan.split_prefix);
}

/// Where in its example a part's cell 0 would be, were it not for the prefix.
Int start_of(const PlanOptions& plan, const Sequence& sequence, Piece piece) {
  if (piece.length >= 0) return piece.start;
  return plan.overlong == Overlong::split ? piece.part * sequence.step(plan, piece.example) : 0;
}

/// Empty unless the column is a sequence.
std::optional<std::string> prefix_of_sequence(const Recipe& recipe, const TableColumn& column) {
  const std::string ids = "input_ids";
  if (column.name == "labels" && std::holds_alternative<Seq2Seq>(recipe.collate.objective)) return "decoder_";
  if (column.name.ends_with(ids)) return column.name.substr(0, column.name.size() - ids.size());
  if (column.name == "input_features" || column.name == "input_values") {
    const auto holds_ids = [&](const TableColumn& each) { return each.name.ends_with(ids); };
    return std::ranges::any_of(recipe.table, holds_ids) ? column.name + "_" : "";
  }
  return column.role == Role::sequence ? std::optional(column.name + "_") : std::nullopt;
}

}  // namespace

std::string describe(const Recipe& recipe) {
  std::ostringstream out;
  for (const TableColumn& column : recipe.table) {
    out << "\n  " << column.name << ": " << column.data.dtype
        << (column.is_ragged() ? " lengths " : " shape ")
        << text_of(column.is_ragged() ? column.lengths() : column.data.shape);
    if (column.is_ragged() && column.data.shape.size() > 1) out << " shape " << text_of(column.data.shape);
    if (column.role) out << " role " << static_cast<int>(*column.role);
    if (!column.pad_before.empty())
      out << " padded by " << text_of(column.pad_before) << text_of(column.pad_after);
  }
  const CollateOptions& collate = recipe.collate;
  out << "\n  plan:" << describe(recipe.plan) << "\n  collate: pad_id=" << collate.pad_id
      << " pad_values=" << text_of(collate.pad_values)
      << " padding_side=" << static_cast<int>(collate.padding_side)
      << " mask_dtype=" << static_cast<int>(collate.mask_dtype)
      << " position_ids=" << text_of(collate.position_ids) << " position_offset=" << collate.position_offset
      << " seq_idx=" << collate.seq_idx << " attend_fillers=" << collate.attend_fillers
      << " host_lengths=" << collate.host_lengths << " objective=" << collate.objective.index();
  return out.str();
}

Int Sequence::kept(const PlanOptions& plan, Piece piece) const {
  if (piece.length >= 0) return piece.length;
  const Int stored = column->length(piece.example);
  if (!limit) return stored;
  return std::min(*limit, stored - start_of(plan, *this, piece));
}

Int Sequence::length(const PlanOptions& plan, Piece piece) const {
  const Int tokens = kept(plan, piece);
  if (corruption == nullptr) return tokens;
  const auto [noise, spans] = noise_and_spans(*corruption, tokens);
  return (is_made() ? noise : tokens - noise) + spans + 1;
}

Int Sequence::step(const PlanOptions& plan, Int example) const {
  const Int repeated = prefix_of(plan, *this, example) + plan.split_overlap + plan.split_suffix;
  return std::max<Int>(limit.value_or(1) - repeated, 1);  // Less is refused.
}

bool Sequence::is_new(const PlanOptions& plan, Piece piece, Int rank) const {
  if (!repeats_tokens(plan)) return true;
  const Int start = start_of(plan, *this, piece);
  const Int tokens = kept(plan, piece);
  if (start > 0 && rank < prefix_of(plan, *this, piece.example) + plan.split_overlap) return false;
  return start + tokens == column->length(piece.example) || rank < tokens - plan.split_suffix;
}

Ints Sequence::new_tokens(const PlanOptions& plan, Piece piece) const {
  Ints tokens;
  for (Int rank = 0; rank < kept(plan, piece); ++rank) {
    if (is_new(plan, piece, rank)) tokens.push_back(source(plan, piece, rank));
  }
  return tokens;
}

Int Sequence::source(const PlanOptions& plan, Piece piece, Int rank) const {
  const Int stored = column->length(piece.example);
  if (piece.length >= 0 || plan.overlong == Overlong::split) {
    if (rank < prefix_of(plan, *this, piece.example)) return rank;
    const Int from_end = plan.split_suffix > 0 ? kept(plan, piece) - rank : 1;
    return from_end <= plan.split_suffix ? stored - from_end : start_of(plan, *this, piece) + rank;
  }
  if (!limit || stored <= *limit) return rank;
  if (plan.truncation_side == Side::random) {
    if (rank < plan.truncation_keep) return rank;
    return *limit - rank <= plan.truncation_keep ? rank + (stored - *limit) : piece.crop + rank;
  }
  const Int head = plan.truncation_side == Side::left ? plan.truncation_keep : *limit - plan.truncation_keep;
  return rank < head ? rank : rank + (stored - *limit);
}

std::optional<Int> Sequence::rank_of(const PlanOptions& plan, Piece piece, Int index) const {
  const Int past = index == column->length(piece.example) ? 1 : 0;
  for (Int rank = 0, end = kept(plan, piece); rank < end; ++rank) {
    if (source(plan, piece, rank) == index - past) return rank + past;
  }
  return std::nullopt;
}

std::optional<Int> rank_of_position(const Recipe& recipe, const Sequence& sequence, const TableColumn& column,
                                    Piece piece, Int index) {
  const TableColumn* start = find_column(recipe.table, "start_positions");
  const TableColumn* end = find_column(recipe.table, "end_positions");
  if (start != nullptr && end != nullptr && (&column == start || &column == end)) {
    const Int other = (&column == start ? end : start)->data.values[piece.example];
    const bool names_token = other >= 0 && other <= sequence.column->length(piece.example);
    if (names_token && !sequence.rank_of(recipe.plan, piece, other)) return std::nullopt;
  }
  return sequence.rank_of(recipe.plan, piece, index);
}

std::pair<Int, Int> noise_and_spans(const SpanCorruption& corruption, Int tokens) {
  if (tokens < 2) return {0, 0};
  const Int noise =
      std::clamp<Int>(std::llrint(static_cast<double>(tokens) * corruption.density), 1, tokens - 1);
  const Int spans = std::llrint(static_cast<double>(noise) / corruption.mean_span);
  return {noise, std::clamp<Int>(spans, 1, std::min(noise, tokens - noise))};
}

PlanOptions plan_for(PlanOptions plan, const Sequence& sequence) {
  const auto budgets = std::exchange(plan.max_tokens_by_sequence, {});
  const auto multiples = std::exchange(plan.pad_to_multiple_of_by_sequence, {});
  if (budgets.contains(sequence.name)) plan.max_tokens = budgets.at(sequence.name);
  if (multiples.contains(sequence.name)) plan.pad_to_multiple_of = multiples.at(sequence.name);
  return plan;
}

std::size_t sequence_of(const std::vector<Sequence>& sequences, const std::string& column) {
  std::optional<std::size_t> best;
  for (std::size_t i = 0; i < sequences.size(); ++i) {
    if (sequences[i].name == column) return i;
    if (!column.starts_with(sequences[i].prefix)) continue;
    if (!best || sequences[i].prefix.size() > sequences[*best].prefix.size()) best = i;
  }
  if (!best) throw Violation(column + " has no sequence");
  return *best;
}

std::vector<Sequence> sequences_of(const Recipe& recipe) {
  const auto* prefixes = std::get_if<std::string>(&recipe.plan.split_prefix);
  std::vector<Sequence> sequences;
  for (const TableColumn& column : recipe.table) {
    const std::optional<std::string> prefix = prefix_of_sequence(recipe, column);
    if (!prefix) continue;
    const bool target = column.name == "labels";
    const MaxLength& limits = recipe.plan.max_length;
    const auto own = limits.by_sequence.find(column.name);
    sequences.push_back({.name = column.name,
                         .prefix = *prefix,
                         .column = &column,
                         .limit = own == limits.by_sequence.end() ? limits.all : own->second,
                         .pad_left = !target && recipe.collate.padding_side == Side::left &&
                                     recipe.plan.layout == Layout::padded,
                         .prefixes = prefixes != nullptr ? find_column(recipe.table, *prefixes) : nullptr,
                         .corruption = std::get_if<SpanCorruption>(&recipe.collate.objective)});
  }
  if (!sequences.empty() && sequences.front().corruption != nullptr) {
    Sequence target = sequences.front();
    target.name = "labels";
    target.prefix = "decoder_";
    target.pad_left = false;
    sequences.push_back(std::move(target));
  }
  if (sequences.size() == 1) sequences.front().alone = true;
  return sequences;
}

Int longest_of(const PlanOptions& plan, const std::vector<Sequence>& sequences, Piece piece) {
  Int longest = 0;
  for (const Sequence& sequence : sequences) longest = std::max(longest, sequence.length(plan, piece));
  return longest;
}

Ints chosen_examples(const Recipe& recipe) {
  return recipe.plan.indices.value_or(counting(recipe.table.front().examples()));
}

std::vector<Piece> pieces_of(const Recipe& recipe) {
  const std::vector<Sequence> sequences = sequences_of(recipe);
  std::vector<Piece> pieces;
  for (const Int example : chosen_examples(recipe)) {
    Int parts = 1;
    for (const Sequence& sequence : sequences) {
      const Int stored = sequence.column->length(example);
      if (!sequence.limit || stored <= *sequence.limit) continue;
      if (recipe.plan.overlong == Overlong::drop) parts = 0;
      if (recipe.plan.overlong != Overlong::split) continue;
      while (((parts - 1) * sequence.step(recipe.plan, example)) + *sequence.limit < stored) ++parts;
    }
    for (Int part = 0; part < parts; ++part) pieces.push_back({.example = example, .part = part});
  }
  return pieces;
}

Int with_gap(const PlanOptions& plan, Int length) {
  return plan.context_size > 1 && plan.layout != Layout::padded ? round_up(length, 2 * plan.context_size)
                                                                : length;
}

bool has_full_rows(const PlanOptions& plan) {
  return plan.layout == Layout::packed || plan.layout == Layout::concatenated;
}

bool repeats_tokens(const PlanOptions& plan) {
  return plan.split_overlap > 0 || plan.split_suffix > 0 || plan.split_prefix != PlanOptions{}.split_prefix;
}

bool has_budget(const PlanOptions& plan) { return plan.max_tokens || !plan.max_tokens_by_sequence.empty(); }

bool is_grouped(const PlanOptions& plan) {
  return plan.group_by_length.value_or(plan.layout == Layout::padded);
}

bool has_buckets(const PlanOptions& plan) { return !plan.buckets.empty() || plan.num_buckets.has_value(); }

Int bucket_of(const PlanOptions& plan, Int length) {
  return std::ranges::count_if(plan.buckets, [length](Int width) { return width < length; });
}

Int rounded_width(const PlanOptions& plan, Int length) {
  return round_up(std::max<Int>(length, 1), plan.pad_to_multiple_of);
}

Int bucket_width(const PlanOptions& plan, const Sequence& sequence, Int bucket) {
  const Int width = plan.buckets.at(bucket);
  return rounded_width(plan, sequence.alone ? width : std::min(width, sequence.limit.value_or(width)));
}

Int rows_within_budget(const PlanOptions& plan, const Ints& widths) {
  if (!plan.max_tokens) return std::numeric_limits<Int>::max();
  if (!plan.quadratic_length) return *plan.max_tokens / sum(widths);
  const Int q = *plan.quadratic_length;
  Int cost = 0;  // Times q, to stay exact.
  for (const Int width : widths) cost += (width * q) + (width * width);
  return *plan.max_tokens * q / cost;
}

}  // namespace snugbatch::test

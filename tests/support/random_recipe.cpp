#include "support/random_recipe.hpp"

#include <algorithm>
#include <set>
#include <string>
#include <utility>
#include <variant>
#include <vector>

namespace snugbatch::test {
namespace {

class Generator {
 public:
  Generator(std::uint64_t seed, Int scale) : random_(seed) {
    if (scale == 1) return;
    (random_.chance(0.6) ? count_scale_ : length_scale_) = scale;
    row_scale_ = random_.pick<Int>({1, count_scale_});
  }

  Recipe generate() && {
    PlanOptions& plan = recipe_.plan;
    count_ = random_.between(0, count_scale_ * random_.pick<Int>({3, 20, 20, 70, 70, 300}));
    plan.layout = random_.pick({Layout::padded, Layout::padded, Layout::flat, Layout::packed});
    add_sequences();
    add_other_columns();
    choose_limits();
    choose_buckets();
    choose_shapes();
    choose_sizes();
    choose_order();
    choose_output();
    return std::move(recipe_);
  }

 private:
  /// Turns an option on with this probability, and seldom where the docs refuse it.
  bool wants(double probability, bool allowed = true) {
    return random_.chance(allowed ? probability : 0.012);
  }

  [[nodiscard]] bool is(Layout layout) const { return recipe_.plan.layout == layout; }
  [[nodiscard]] bool several() const { return sequences_of(recipe_).size() > 1; }

  Ints draw_lengths() {
    const Int longest = length_scale_ * random_.pick<Int>({1, 4, 9, 20, 20, 45, 130});
    const Int shortest = random_.pick<Int>({0, 0, 1, 1, 1, longest});
    const double empty = random_.pick({0.0, 0.0, 0.0, 0.0, 0.2, 0.9, 1.0});
    Ints lengths(count_);
    for (Int& length : lengths) {
      length = random_.chance(empty) ? 0 : random_.between(shortest, random_.between(shortest, longest));
    }
    longest_ = std::max(longest_, largest(lengths));
    return lengths;
  }

  void add_ragged(const std::string& name, const Ints& lengths, c10::ScalarType dtype, Int low, Int high) {
    TableColumn column = tokens(lengths, name);
    column.data.dtype = dtype;
    for (Int& value : column.data.values)
      value = encode(dtype, static_cast<double>(random_.between(low, high)));
    recipe_.table.push_back(std::move(column));
  }

  /// Each range of ids is stored in a different type.
  void add_ids(const std::string& name, const Ints& lengths) {
    const Int high = random_.pick<Int>({5, 255, 30'000, 65'535, 250'000, Int{1} << 40});
    add_ragged(name, lengths, high > 250'000 ? c10::kLong : random_.pick({c10::kLong, c10::kInt}), 0, high);
  }

  void add_token_labels(const std::string& name, const Ints& lengths) {
    add_ragged(name, lengths, c10::kLong, 0, random_.pick<Int>({12, 200, 50'000}));
    const double ignored = random_.pick({0.0, 0.3, 0.9});
    for (Int& value : recipe_.table.back().data.values) value = random_.chance(ignored) ? kIgnore : value;
  }

  void add_prompt_lengths(const std::string& name, Ints lengths) {
    for (Int& length : lengths) length = random_.between(0, length);
    recipe_.table.push_back(per_example(name, lengths, c10::kInt));
  }

  void add_causal(const std::vector<std::string>& prefixes, const Rows& lengths) {
    CausalLM causal{.shift = random_.chance(0.5),
                    .loss_mask = random_.chance(0.3) ? "completion" : "",
                    .prompt_length = random_.chance(0.4) ? "prompt" : ""};
    const bool given = random_.chance(0.3);
    const bool shared_prompt = random_.chance(0.5);
    Ints shortest = lengths.front();
    for (std::size_t i = 0; i < prefixes.size(); ++i) {
      if (given) add_token_labels(prefixes[i] + "labels", lengths[i]);
      if (!causal.loss_mask.empty()) {
        add_ragged(prefixes[i] + "completion", lengths[i], random_.pick({c10::kBool, c10::kLong}), 0, 1);
      }
      if (!causal.prompt_length.empty() && !shared_prompt)
        add_prompt_lengths(prefixes[i] + "prompt", lengths[i]);
      for (Int j = 0; j < count_; ++j) shortest[j] = std::min(shortest[j], lengths[i][j]);
    }
    if (!causal.prompt_length.empty() && shared_prompt) add_prompt_lengths("prompt", shortest);
    recipe_.collate.objective = std::move(causal);
  }

  void add_masked() {
    for (Int& id : recipe_.table.front().data.values) id %= Int{1} << 30;  // A vocabulary has 31 bits.
    const Int largest_id = largest(recipe_.table.front().data.values);
    recipe_.collate.objective = MaskedLM{.mask_id = 3,
                                         .vocab_size = std::max<Int>(largest_id + 1, 10),
                                         .special_ids = random_.pick<Ints>({{}, {0}, {5, 1, 0, 2, 3}}),
                                         .probability = random_.pick({0.15, 0.15, 0.01, 0.5, 1.0})};
  }

  void add_sequences() {
    std::vector<std::string> prefixes = {""};
    if (wants(0.25, !is(Layout::packed))) {
      prefixes =
          random_.pick<std::vector<std::string>>({{"chosen_", "rejected_"}, {"", "pair_", "pair_two_"}});
    }
    Rows lengths;
    for (const std::string& prefix : prefixes) {
      lengths.push_back(draw_lengths());
      add_ids(prefix + "input_ids", lengths.back());
    }
    if (wants(0.15, is(Layout::padded))) {
      add_token_labels("labels", draw_lengths());
      recipe_.collate.objective = random_.chance(0.7) ? Seq2Seq{.decoder_start_id = 2} : Seq2Seq{};
    } else if (wants(0.2, prefixes.size() == 1)) {
      add_masked();
    } else if (random_.chance(0.5)) {
      add_causal(prefixes, lengths);
    } else if (prefixes.front().empty() && random_.chance(0.4)) {
      add_token_labels("labels", lengths.front());
    } else if (random_.chance(0.6)) {
      recipe_.table.push_back(per_example(random_.pick({"label", "labels"}), counting(count_, -3)));
    }
  }

  c10::ScalarType any_dtype() {
    return random_.pick({c10::kBool, c10::kByte, c10::kChar, c10::kShort, c10::kInt, c10::kLong, c10::kHalf,
                         c10::kBFloat16, c10::kFloat, c10::kDouble});
  }

  void add_other_columns() {
    std::vector<std::pair<std::string, Ints>> followers;
    for (const Sequence& sequence : sequences_of(recipe_)) {
      for (const char* name : {"weights", "aux_labels"}) {
        if (random_.chance(0.25)) followers.emplace_back(sequence.prefix + name, sequence.column->lengths());
      }
    }
    for (const auto& [name, lengths] : followers) {
      const c10::ScalarType dtype = any_dtype();
      add_ragged(name, lengths, dtype, c10::isSignedType(dtype) ? -120 : 0, dtype == c10::kBool ? 1 : 120);
      if (random_.chance(0.3)) recipe_.collate.pad_values[name] = c10::isFloatingType(dtype) ? -1.5 : 1;
    }
    if (!random_.chance(0.4)) return;
    const Ints trailing = random_.pick<Ints>({{}, {1}, {3}, {2, 5}});
    const c10::ScalarType dtype = any_dtype();
    Int size = count_;
    for (const Int extent : trailing) size *= extent;
    add_ragged("features", {size}, dtype, 0, dtype == c10::kBool ? 1 : 120);
    recipe_.table.back().offsets.clear();
    recipe_.table.back().data.shape = joined({{count_}, trailing});
    if (random_.chance(0.3)) recipe_.collate.pad_values["features"] = 1;
  }

  void choose_limits() {
    PlanOptions& plan = recipe_.plan;
    const bool limited = is(Layout::packed) ? !random_.chance(0.012) : random_.chance(0.45);
    Int limit = random_.between(1, longest_ + 3);
    if (wants(0.75, limited)) {
      plan.overlong = wants(0.35, !several())
                          ? Overlong::split
                          : random_.pick({Overlong::truncate, Overlong::truncate, Overlong::drop});
    } else if (random_.chance(0.95)) {
      limit = longest_ + random_.between(0, 2 * longest_);
    }
    if (limited && random_.chance(0.7)) {
      plan.max_length = limit;
      longest_ = std::min(longest_, limit);
    } else if (limited) {
      for (const Sequence& sequence : sequences_of(recipe_)) {
        plan.max_length.by_sequence[sequence.name] = limit + random_.between(0, 5);
      }
    }
    if (is(Layout::packed)) longest_ = limit + 5;
    const bool truncates = plan.overlong == Overlong::truncate;
    if (wants(0.4, truncates)) plan.truncation_side = Side::left;
    if (wants(0.5, truncates))
      plan.truncation_keep = wants(0.02) ? limit + 6 : random_.pick<Int>({1, 1, limit});
  }

  void choose_buckets() {
    PlanOptions& plan = recipe_.plan;
    if (wants(0.25, !is(Layout::packed))) {
      std::set<Int> widths = {
          std::max<Int>(1, longest_ + (random_.chance(0.03) ? -1 : random_.between(0, 3)))};
      for (Int more = random_.between(0, 4); more > 0; --more)
        widths.insert(random_.between(1, *widths.rbegin()));
      plan.buckets.assign(widths.begin(), widths.end());
    }
    if (wants(0.3, !is(Layout::packed) && plan.buckets.empty())) plan.num_buckets = random_.between(1, 6);
    if (wants(0.3, has_buckets(plan))) {
      plan.bucket_batch_sizes.resize(plan.num_buckets.value_or(std::max<Int>(1, std::ssize(plan.buckets))));
      for (Int& size : plan.bucket_batch_sizes) size = random_.between(1, 12 * row_scale_);
    }
    plan.pad_to_bucket = wants(0.5, has_buckets(plan) && is(Layout::padded));
  }

  void choose_shapes() {
    PlanOptions& plan = recipe_.plan;
    plan.fixed_shapes = wants(0.25, !is(Layout::flat) || !several());
    if (random_.chance(0.3)) plan.pad_to_multiple_of = random_.pick<Int>({2, 3, 8, 16});
    if (wants(0.3, is(Layout::packed))) plan.max_examples_per_row = random_.between(1, 5);
    if (random_.chance(0.25)) plan.batch_size_multiple_of = random_.pick<Int>({2, 3, 4, 8});
  }

  void choose_sizes() {
    PlanOptions& plan = recipe_.plan;
    const bool budget = is(Layout::flat) && plan.fixed_shapes ? !random_.chance(0.03) : random_.chance(0.55);
    if (wants(0.25, budget)) plan.quadratic_length = random_.pick<Int>({7, 50, 1000});
    if (budget) {
      const Int width = rounded_width(plan, longest_ + 3);
      const Int cost = width + (plan.quadratic_length ? width * width / *plan.quadratic_length : 0) + 1;
      const Int one = cost * std::ssize(sequences_of(recipe_));
      plan.max_tokens =
          random_.between(random_.chance(0.1) ? 1 : one, one * row_scale_ * random_.pick<Int>({1, 3, 12}));
    }
    if (random_.chance(budget || !plan.bucket_batch_sizes.empty() ? 0.3 : 0.99)) {
      plan.batch_size = random_.between(1, row_scale_ * random_.pick<Int>({3, 9, 40}));
      if (random_.chance(0.97)) plan.batch_size = round_up(*plan.batch_size, plan.batch_size_multiple_of);
    }
  }

  void choose_order() {
    PlanOptions& plan = recipe_.plan;
    if (count_ > 0 && random_.chance(0.2)) {
      plan.indices = Ints(random_.between(0, 2 * count_));
      for (Int& index : *plan.indices) index = random_.between(0, count_ - 1);
    }
    if (wants(0.25, !is(Layout::packed))) plan.group_by_length = true;
    if (random_.chance(0.25)) plan.group_by_length = false;
    plan.noise = random_.pick({0.02, 0.02, 0.0, 0.1, 1.0});
    plan.shuffle = random_.chance(0.7);
    if (wants(0.3, is_grouped(plan) && plan.shuffle && !has_buckets(plan))) {
      plan.sort_window = random_.between(1, 40 * count_scale_);
    }
    plan.seed = random_.pick<std::uint64_t>({0, 1, 42, ~std::uint64_t{0}});
    plan.largest_first = random_.chance(0.2);
    plan.drop_last = random_.chance(0.2);
    if (random_.chance(0.4)) plan.accumulation = random_.between(2, 5);
  }

  void choose_output() {
    CollateOptions& collate = recipe_.collate;
    collate.pad_id = random_.pick<Int>({0, 0, 2, 50'256, -1, Int{1} << 41});
    if (wants(0.35, is(Layout::padded))) collate.padding_side = Side::left;
    if (random_.chance(0.5)) collate.mask_dtype = static_cast<MaskDtype>(random_.between(0, 6));
    if (random_.chance(0.4)) collate.position_ids = random_.chance(0.7);
    if (random_.chance(0.3)) collate.position_offset = 2;
    collate.seq_idx = wants(0.5, !is(Layout::padded));
  }

  Random random_;
  Recipe recipe_;
  Int count_scale_ = 1;
  Int length_scale_ = 1;
  Int row_scale_ = 1;
  Int count_ = 0;
  Int longest_ = 1;  // No row has to be wider.
};

}  // namespace

Recipe random_recipe(std::uint64_t seed, Int scale) { return Generator(seed, scale).generate(); }

}  // namespace snugbatch::test

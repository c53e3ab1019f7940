#include "support/feature_recipe.hpp"

#include <algorithm>
#include <array>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "support/tensors.hpp"
#include "support/varied_recipe.hpp"

namespace snugbatch::test {
namespace {

class Features {
 public:
  Features(Recipe recipe, std::uint64_t seed) : random_(seed * 0x9E37'79B9), recipe_(std::move(recipe)) {
    recipe_.table.reserve(64);  // Sequences point into it.
  }

  Recipe add() && {
    const bool has_plain_ids = is_alone() && first().name == "input_ids";
    if (has_plain_ids && recipe_.plan.layout == Layout::padded && random_.chance(0.25)) corrupt();
    if (has_plain_ids && !has<SpanCorruption>() && random_.chance(0.15)) mask();
    if (is_alone()) cut();
    if (auto* masked = std::get_if<MaskedLM>(&recipe_.collate.objective)) vary_masking(*masked);
    if (!has<SpanCorruption>()) {
      if (first().prefix.empty() && random_.chance(0.4)) add_answers();
      if (random_.chance(0.35)) add_vectors();
      if (!has<MaskedLM>() && !has<CausalLM>() && random_.chance(0.7)) replace_by_frames();
      if (has<CausalLM>() && may_add_sequence() && random_.chance(0.4)) add_speech();
    }
    size_each_sequence();
    recipe_.collate.host_lengths = random_.chance(0.4);
    return std::move(recipe_);
  }

 private:
  template <class Objective>
  [[nodiscard]] bool has() const {
    return std::holds_alternative<Objective>(recipe_.collate.objective);
  }

  [[nodiscard]] Sequence first() const { return sequences_of(recipe_).front(); }
  [[nodiscard]] bool is_alone() const { return first().alone || has<SpanCorruption>(); }

  [[nodiscard]] bool may_add_sequence() const {
    const PlanOptions& plan = recipe_.plan;
    return plan.layout != Layout::packed && plan.overlong != Overlong::split &&
           plan.truncation_side != Side::random && (plan.layout == Layout::padded || !plan.fixed_shapes);
  }

  /// Any of the inputs.
  Sequence any_sequence() {
    std::vector<Sequence> sequences = sequences_of(recipe_);
    if (has<Seq2Seq>()) sequences.pop_back();
    return sequences[random_.between(0, std::ssize(sequences) - 1)];
  }

  /// Stores it with the sequence's padding.
  TableColumn& add_beside(const Sequence& sequence, TableColumn column) {
    column.pad_before = sequence.column->pad_before;
    column.pad_after = sequence.column->pad_after;
    return recipe_.table.emplace_back(std::move(column));
  }

  void remove_columns(bool (*is_unwanted)(const TableColumn&)) {
    std::erase_if(recipe_.table, is_unwanted);
    std::erase_if(recipe_.collate.pad_values,
                  [&](const auto& value) { return find_column(recipe_.table, value.first) == nullptr; });
  }

  /// Returns a size of vocabulary, which has 31 bits.
  Int narrow_ids() {
    for (Int& id : recipe_.table.front().data.values) id %= Int{1} << 30;
    return std::max<Int>(largest(recipe_.table.front().data.values) + 1, 10);
  }

  void corrupt() {
    remove_columns([](const TableColumn& column) {
      return column.name != "input_ids" && column.name != "attention_mask" && column.name != "features";
    });
    const Int sentinels = largest(recipe_.table.front().lengths()) + 1;
    recipe_.collate.objective = SpanCorruption{.first_sentinel_id = narrow_ids() + sentinels,
                                               .eos_id = 1,
                                               .density = random_.pick({0.15, 0.15, 0.01, 0.5, 0.9}),
                                               .mean_span = random_.pick({3.0, 3.0, 1.0, 2.0, 40.0}),
                                               .num_sentinels = sentinels};
    if (random_.chance(0.2)) recipe_.collate.pad_values["labels"] = -1;
    if (!recipe_.plan.buckets.empty()) ++recipe_.plan.buckets.back();
    double_budget();
  }

  void mask() {
    remove_columns([](const TableColumn& column) {
      return column.name == "label" || column.name == "labels" || column.name == "completion" ||
             (column.role && column.role != Role::position);
    });
    recipe_.collate.objective = MaskedLM{.mask_id = 3,
                                         .vocab_size = narrow_ids(),
                                         .special_ids = random_.pick<Ints>({{}, {0}, {5, 1, 0, 2, 3}}),
                                         .probability = random_.pick({0.15, 0.5, 1.0})};
  }

  void vary_masking(MaskedLM& masked) {
    if (random_.chance(0.5)) masked.random_ids = {6, random_.between(7, 10)};
    if (!random_.chance(0.7)) return;
    masked.word_starts = "word_starts";
    TableColumn& starts = add_beside(first(), tokens(first().column->lengths(), masked.word_starts));
    starts.data.dtype = random_.pick({c10::kBool, c10::kByte, c10::kLong});
    const double share = random_.pick({0.1, 0.5, 0.8, 1.0});
    for (Int& value : starts.data.values) value = random_.chance(share) ? 1 : 0;
    if (!starts.data.values.empty()) starts.data.values.back() = 1;  // Zeros alone are refused.
  }

  /// Makes most recipes of one sequence crop or split their examples.
  void cut() {
    if (!random_.chance(0.75)) return;
    PlanOptions& plan = recipe_.plan;
    const Int longest = std::max<Int>(largest(first().column->lengths()), 1);
    const Int most = std::min(longest, first().limit.value_or(longest));
    // The oracle is slow with thousands of parts.
    const Int limit = random_.between(std::min(most, 1 + (sum(first().column->lengths()) / 200)), most);
    plan.max_length = limit;
    if (random_.chance(0.4)) {
      plan.overlong = Overlong::truncate;
      plan.truncation_side = Side::random;
      plan.truncation_keep = std::min(random_.pick<Int>({0, 0, 1, 2, limit}), (limit - 1) / 2);
      return;
    }
    plan.overlong = Overlong::split;
    plan.truncation_side = Side::right;
    plan.truncation_keep = 0;
    if (!has<SpanCorruption>()) repeat(limit);
  }

  void repeat(Int limit) {
    PlanOptions& plan = recipe_.plan;
    Int room = limit - 1 - (limit > 8 ? limit / 3 : 0);
    const auto take = [&](Int most) {
      const Int taken = random_.chance(0.25) ? 0 : random_.between(0, std::min(most, room));
      room -= taken;
      return taken;
    };
    plan.split_suffix = take(3);
    plan.split_overlap = take(limit / 2);
    plan.split_prefix = take(limit);
    if (random_.chance(0.4)) {
      Ints prefixes(first().column->examples());
      for (Int& prefix : prefixes) prefix = random_.between(0, std::get<Int>(plan.split_prefix));
      recipe_.table.push_back(per_example("question", prefixes, random_.pick({c10::kInt, c10::kLong})));
      plan.split_prefix = "question";
    }
    remove_columns([](const TableColumn& column) {  // These would have no ignore index.
      return column.name.ends_with("_labels") &&
             !c10::isIntegralType(column.data.dtype, /*includeBool=*/false);
    });
  }

  void add_answers() {
    for (const char* name : {"start_positions", "end_positions"}) {
      Ints positions = first().column->lengths();
      for (Int& position : positions) position = random_.between(-1, position + 1);
      add_beside(first(), per_example(name, positions)).role = Role::position;
    }
  }

  TableColumn random_frames(const Sequence& sequence, const std::string& name, bool may_be_scalar) {
    const c10::ScalarType dtype =
        random_.pick({c10::kBool, c10::kByte, c10::kChar, c10::kShort, c10::kInt, c10::kLong, c10::kHalf,
                      c10::kBFloat16, c10::kFloat, c10::kFloat, c10::kDouble});
    const bool is_long = sum(sequence.column->lengths()) > 3000;
    Ints shape = random_.pick<Ints>({{1}, {2}, {3}, {is_long ? 1 : 8}, {2, is_long ? 1 : 5}});
    if (may_be_scalar && random_.chance(0.3)) shape.clear();
    TableColumn column = frames(sequence.column->lengths(), shape, dtype, name);
    if (random_.chance(0.25)) recipe_.collate.pad_values[name] = c10::isFloatingType(dtype) ? -1.5 : 1;
    return column;
  }

  void add_vectors() {
    const Sequence sequence = any_sequence();
    TableColumn& column =
        add_beside(sequence, random_frames(sequence, sequence.prefix + "logits", /*may_be_scalar=*/false));
    column.pad_value = encode(column.data.dtype, 1);
  }

  /// The name keeps the prefix, which the sequence's other columns have.
  void replace_by_frames() {
    const Sequence sequence = any_sequence();
    const bool is_only_input = std::ssize(sequences_of(recipe_)) == (has<Seq2Seq>() ? 2 : 1);
    if (sequence.prefix.empty() && !is_only_input) return;
    const std::string name = is_only_input ? random_.pick({"input_features", "input_values"})
                                           : sequence.prefix.substr(0, sequence.prefix.size() - 1);
    TableColumn& column = *std::ranges::find(recipe_.table, sequence.name, &TableColumn::name);
    column.data = random_frames(sequence, name, /*may_be_scalar=*/true).data;
    column.name = name;
    if (!is_only_input) column.role = Role::sequence;
    auto& limits = recipe_.plan.max_length.by_sequence;
    if (auto limit = limits.extract(sequence.name)) limits[name] = limit.mapped();
    if (has<Seq2Seq>()) label_both_ends(*std::ranges::find(recipe_.table, "labels", &TableColumn::name));
  }

  void add_speech() {
    TableColumn speech = random_frames(first(), "speech", /*may_be_scalar=*/false);
    speech.role = Role::sequence;
    recipe_.table.push_back(std::move(speech));
    double_budget();
  }

  void double_budget() {
    if (std::optional<Int>& budget = recipe_.plan.max_tokens) *budget = (2 * *budget) + 2;
  }

  void size_each_sequence() {
    PlanOptions& plan = recipe_.plan;
    const std::vector<Sequence> sequences = sequences_of(recipe_);
    const bool budgets = plan.max_tokens && random_.chance(0.6);
    const bool multiples = random_.chance(0.4);
    for (const Sequence& sequence : sequences) {
      if (budgets) {
        const Int share = plan.max_tokens.value_or(0) / std::ssize(sequences);
        plan.max_tokens_by_sequence[sequence.name] = random_.between(share + 1, (2 * share) + 8);
      }
      if (multiples && random_.chance(0.6))
        plan.pad_to_multiple_of_by_sequence[sequence.name] = random_.pick<Int>({1, 2, 3, 8});
    }
    if (budgets) plan.max_tokens.reset();
  }

  Random random_;
  Recipe recipe_;
};

}  // namespace

Recipe feature_recipe(Recipe recipe, std::uint64_t seed) { return Features(std::move(recipe), seed).add(); }

bool fits(Recipe recipe) {
  recipe.plan.rank = 0;
  recipe.plan.weights = {};
  recipe.plan.weigh_by = WeighBy::tokens;
  recipe.plan.epoch_size.reset();
  try {
    const Loader loader(make_corpus(recipe.table), recipe.plan, recipe.collate);
  } catch (const std::invalid_argument& error) {
    constexpr std::array kReasons = {"max_tokens is", "the last of buckets is", "cuts some short",
                                     "leave no room"};
    const std::string_view message = error.what();
    if (std::ranges::none_of(kReasons, [&](const char* each) { return message.find(each) != message.npos; }))
      throw;
    return false;
  }
  return true;
}

}  // namespace snugbatch::test

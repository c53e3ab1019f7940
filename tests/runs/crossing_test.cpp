// Every pair of features either goes through a whole training, with streaming, resumes and resizes, or is
// refused. The manual's table of the refusals is made here.
#include <algorithm>
#include <fstream>
#include <functional>
#include <iterator>
#include <stdexcept>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "runs/training.hpp"
#include "support/oracle.hpp"

namespace snugbatch::test {
namespace {

SNUG_BACKEND_SUITE(Crossings);

constexpr Int kLongest = 40;
constexpr Int kLimit = 16;
constexpr Int kVocabulary = 30'012;

/// Features of one group are values of one option, and so have no pair.
enum class Group : std::uint8_t { none, layout, objective, overlong, mix, budget };

struct Feature {
  std::string name;
  Group group;
  std::function<void(Recipe&)> add;
};

const TableColumn& first(const Recipe& recipe) { return recipe.table.front(); }

/// A column with a value for each token of the first sequence. Every third is 0.
TableColumn& add_aligned(Recipe& recipe, const std::string& name) {
  TableColumn column = tokens(first(recipe).lengths(), name);
  for (std::size_t i = 0; i < column.data.values.size(); ++i) column.data.values[i] = i % 3 == 0 ? 0 : 1;
  return recipe.table.emplace_back(std::move(column));
}

/// For the features that mean nothing without an objective, which comes earlier in the list.
void predict_next_tokens(Recipe& recipe) {
  if (std::holds_alternative<std::monostate>(recipe.collate.objective) && first(recipe).name == "input_ids")
    recipe.collate.objective = CausalLM{.shift = true};
}

void cut(Recipe& recipe, Overlong overlong) {
  recipe.plan.max_length = kLimit;
  recipe.plan.overlong = overlong;
}

void store_padding(Recipe& recipe) {
  const std::vector<Sequence> sequences = sequences_of(recipe);
  Ints before(first(recipe).examples());
  for (std::size_t i = 0; i < before.size(); ++i) before[i] = static_cast<Int>(i % 3);
  const Ints after(before.rbegin(), before.rend());
  std::ranges::fill(add_aligned(recipe, "attention_mask").data.values, 1);
  for (TableColumn& column : recipe.table) {
    if (!column.is_ragged() && column.role != Role::position) continue;
    if (column.name != "attention_mask" && sequence_of(sequences, column.name) != 0) continue;
    column.pad_before = before;
    column.pad_after = after;
    if (column.role == Role::labels) column.pad_value = kIgnore;
  }
}

std::vector<Feature> shapes_of_data() {
  return {
      {"Frames", Group::none, [](Recipe& r) { r.table.front() = frames(first(r).lengths(), {3}); }},
      {"Several sequences", Group::none,
       [](Recipe& r) {
         r.table.push_back(tokens(skewed_lengths(first(r).examples(), 12, 2), "other_input_ids"));
       }},
  };
}

std::vector<Feature> layouts_and_objectives() {
  const MaskedLM masked{.mask_id = 3, .vocab_size = kVocabulary, .special_ids = {5, 6}, .probability = 0.3};
  return {
      {"`flat`", Group::layout, [](Recipe& r) { r.plan.layout = Layout::flat; }},
      {"`packed`", Group::layout,
       [](Recipe& r) {
         r.plan.layout = Layout::packed;
         r.plan.max_length = 2 * kLongest;
       }},
      {"`concatenated`", Group::layout,
       [](Recipe& r) {
         r.plan.layout = Layout::concatenated;
         r.plan.max_length = kLimit;
       }},
      {"`CausalLM`", Group::objective, [](Recipe& r) { r.collate.objective = CausalLM{.shift = true}; }},
      {"`MaskedLM`", Group::objective, [masked](Recipe& r) { r.collate.objective = masked; }},
      {"Whole words", Group::objective,
       [masked](Recipe& r) {
         r.collate.objective = masked;
         std::get<MaskedLM>(r.collate.objective).word_starts = add_aligned(r, "word_starts").name;
       }},
      {"`Seq2Seq`", Group::objective,
       [](Recipe& r) {
         r.collate.objective = Seq2Seq{.decoder_start_id = 2};
         r.table.push_back(tokens(skewed_lengths(first(r).examples(), 20, 3), "labels"));
       }},
      {"`SpanCorruption`", Group::objective,
       [](Recipe& r) { r.collate.objective = SpanCorruption{.first_sentinel_id = 32'099, .eos_id = 1}; }},
  };
}

std::vector<Feature> cuts_of_examples() {
  return {
      {"`truncate`", Group::overlong,
       [](Recipe& r) {
         cut(r, Overlong::truncate);
         r.plan.truncation_keep = 1;
       }},
      {"`drop`", Group::overlong, [](Recipe& r) { cut(r, Overlong::drop); }},
      {"`split`", Group::overlong, [](Recipe& r) { cut(r, Overlong::split); }},
      {"Overlapping parts", Group::overlong,
       [](Recipe& r) {
         cut(r, Overlong::split);
         r.plan.split_overlap = 3;
         r.plan.split_prefix = 2;
         r.plan.split_suffix = 1;
       }},
      {"Random crops", Group::overlong,
       [](Recipe& r) {
         cut(r, Overlong::truncate);
         r.plan.truncation_side = Side::random;
         r.plan.truncation_keep = 1;
       }},
  };
}

std::vector<Feature> roles() {
  return {
      {"A label for each token", Group::none, [](Recipe& r) { add_aligned(r, "tags").role = Role::labels; }},
      {"A `loss_mask`", Group::none,
       [](Recipe& r) {
         predict_next_tokens(r);
         add_aligned(r, "turns").role = Role::loss_mask;
       }},
      {"A `prompt_length`", Group::none,
       [](Recipe& r) {
         predict_next_tokens(r);
         r.table.push_back(per_example("prompt", Ints(first(r).examples(), 2)));
         r.table.back().role = Role::prompt_length;
       }},
      {"A `position`", Group::none,
       [](Recipe& r) {
         Ints middles = first(r).lengths();
         for (Int& middle : middles) middle /= 2;
         r.table.push_back(per_example("answer", middles));
         r.table.back().role = Role::position;
       }},
      {"A vector for each token", Group::none,
       [](Recipe& r) { r.table.push_back(frames(first(r).lengths(), {2}, c10::kHalf, "logits")); }},
  };
}

std::vector<Feature> plans() {
  return {
      {"`max_tokens`", Group::budget, [](Recipe& r) { r.plan.max_tokens = 4 * kLongest; }},
      {"A budget for each sequence", Group::budget,
       [](Recipe& r) {
         for (const Sequence& each : sequences_of(r)) r.plan.max_tokens_by_sequence[each.name] = 2 * kLongest;
       }},
      {"`fixed_shapes`", Group::none,
       [](Recipe& r) {
         r.plan.fixed_shapes = true;
         if (!has_budget(r.plan)) r.plan.max_tokens = 4 * kLongest;
       }},
      {"`attention_break_even`", Group::none, [](Recipe& r) { r.plan.attention_break_even = 8; }},
      {"`context_size`", Group::none,
       [](Recipe& r) {
         r.plan.context_size = 2;
         r.plan.pad_to_multiple_of = 4;
       }},
      {"Left padding", Group::none, [](Recipe& r) { r.collate.padding_side = Side::left; }},
      {"`host_lengths`", Group::none, [](Recipe& r) { r.collate.host_lengths = true; }},
      {"A mix", Group::mix, [](Recipe& r) { r.plan.epoch_size = 300; }},
      {"A mix by labels", Group::mix,
       [](Recipe& r) {
         predict_next_tokens(r);
         if (std::holds_alternative<std::monostate>(r.collate.objective))
           add_aligned(r, "tags").role = Role::labels;
         r.plan.weigh_by = WeighBy::labels;
         r.plan.epoch_size = 100;
       }},
      {"Stored padding", Group::none, store_padding},
  };
}

struct Pair {
  std::string first;
  std::string second;
  Recipe recipe;
  std::string refusal{};
};

std::string refusal_of(const Recipe& recipe) {
  try {
    const Loader loader(make_corpus(recipe.table), recipe.plan, recipe.collate);
  } catch (const std::invalid_argument& error) {
    return std::string(error.what()).substr(std::string_view("snugbatch: ").size());
  }
  return "";
}

std::vector<Pair> all_pairs() {
  std::vector<Feature> features;
  for (const auto& some : {shapes_of_data(), layouts_and_objectives(), cuts_of_examples(), roles(), plans()})
    features.insert(features.end(), some.begin(), some.end());
  Ints lengths = skewed_lengths(24, kLongest - 4);
  lengths.back() = kLongest - 4;
  for (Int& length : lengths) length += 4;  // So that every example has a label.

  std::vector<Pair> pairs;
  for (auto a = features.begin(); a != features.end(); ++a) {
    for (auto b = a + 1; b != features.end(); ++b) {
      if (a->group == b->group && a->group != Group::none) continue;
      Recipe recipe{{tokens(lengths)}, {.batch_size = 4, .world_size = 2}};
      recipe.table.reserve(16);  // Sequences point into it.
      a->add(recipe);
      b->add(recipe);
      pairs.push_back({a->name, b->name, recipe, refusal_of(recipe)});
    }
  }
  return pairs;
}

TEST_P(Crossings, EveryPairThatIsNotRefusedTrainsAsTheOracleSays) {
  const std::vector<Pair> pairs = all_pairs();
  const Int step = on_gpu() && rounds() == 1 ? 12 : 1;  // A simulator is slow.
  Int trained = 0;
  for (Int i = 0; i < std::ssize(pairs); i += step) {
    const auto& [a, b, recipe, refusal] = pairs[i];
    if (!refusal.empty()) continue;
    Random random(i);
    EXPECT_NO_THROW(train(with_token_numbers(recipe), random, device(), recipe.plan.epoch_size.has_value()))
        << a << " with " << b;
    ++trained;
  }
  record_figure("pairs_trained", ratio(trained, 1));
  EXPECT_GT(trained * step, std::ssize(pairs) * 3 / 4);
}

struct Row {
  std::string first;
  std::string second;
  std::string refusal;
};

/// Joins the rows that differ only in the field `joined`.
std::vector<Row> join(const std::vector<Row>& rows, std::string Row::* joined, std::string Row::* other) {
  std::vector<Row> fewer;
  for (const Row& row : rows) {
    const auto like = std::ranges::find_if(
        fewer, [&](const Row& each) { return each.refusal == row.refusal && each.*other == row.*other; });
    if (like == fewer.end()) {
      fewer.push_back(row);
    } else {
      (*like).*joined += "<br>" + row.*joined;
    }
  }
  return fewer;
}

TEST(Manual, ListsTheRefusedPairsWithTheirErrors) {
  std::vector<Row> rows;
  for (const Pair& pair : all_pairs()) {
    if (!pair.refusal.empty()) rows.push_back({pair.first, pair.second, pair.refusal});
  }
  std::string table = "| Any of these | With any of these | Gives the error |\n|---|---|---|\n";
  for (const Row& row : join(join(rows, &Row::second, &Row::first), &Row::first, &Row::second))
    table += "| " + row.first + " | " + row.second + " | " + row.refusal + " |\n";

  std::ifstream file(SNUGBATCH_STORED "/../../docs/combinations.md");
  const std::string page(std::istreambuf_iterator<char>(file), {});
  EXPECT_TRUE(page.find(table + "\n") != std::string::npos) << "docs/combinations.md needs this table:\n\n"
                                                            << table;
}

}  // namespace
}  // namespace snugbatch::test

// Replays what transformers' collators and tokenizers, and PyTorch's pad_sequence, returned for small
// batches.
#include <algorithm>
#include <map>
#include <set>
#include <string>
#include <utility>

#include "support/backend.hpp"
#include "support/files.hpp"

namespace snugbatch::test {
namespace {

SNUG_BACKEND_SUITE(Golden);

/// Cases that do not apply, and why.
const std::map<std::string, std::string> kLeftOut = {
    {"causal_lm/given_labels_overwritten", "the peer discards given labels, and we use them"},
    {"causal_lm/given_ragged_labels", "the peer cannot pad given labels, and we can"},
    {"flattening/separator_minus_1", "our ignored label is always -100"},
    {"pad_sequence/no_rows", "the peer raises, where our epoch has no batch"},
    {"seq2seq/all_empty", "the peer raises at width 0, where our width is 1"},
    {"seq2seq/bart_left", "the peer parts targets from their start token"},
    {"seq2seq/label_pad_minus_1", "the peer lets -1 into decoder_input_ids"},
    {"seq2seq/left", "the peer parts targets from their start token"},
    {"token_classification/label_pad_minus_1", "the peer's labels have two ignore indices"},
    {"truncation/max_length_not_multiple_of_8", "the peer raises, where we round the width up"},
    {"truncation/pair_longest_first", "joining a pair is the tokenizer's job"},
    {"truncation/pair_longest_first_left", "joining a pair is the tokenizer's job"},
    {"truncation/pair_only_second", "joining a pair is the tokenizer's job"},
};

/// Cases that we refuse, and a word of the refusal.
const std::map<std::string, std::string> kRefused = {
    {"with_padding/max_length_too_short", "bucket"},             // As the peer does.
    {"token_classification/labels_shorter_than_ids", "labels"},  // The peer misaligns them silently.
};

class Case {
 public:
  Case(const FlatJson& json, Int index) : json_(json), root_(std::to_string(index) + ".") {}

  [[nodiscard]] bool has(const std::string& path) const { return json_.contains(root_ + path); }
  [[nodiscard]] const std::string& text(const std::string& path) const { return json_.at(root_ + path); }

  [[nodiscard]] std::string option(const std::string& name) const {
    return has("options." + name) ? text("options." + name) : "";
  }

  [[nodiscard]] Int number(const std::string& name, Int otherwise = 0) const {
    return option(name).empty() ? otherwise : std::stoll(option(name));
  }

  [[nodiscard]] Side side(const std::string& name) const {
    return option(name) == "left" ? Side::left : Side::right;
  }

  /// The keys of an object.
  [[nodiscard]] std::set<std::string> keys(const std::string& path) const {
    const std::string prefix = root_ + path + ".";
    std::set<std::string> keys;
    for (auto leaf = json_.lower_bound(prefix); leaf != json_.end() && leaf->first.starts_with(prefix);
         ++leaf) {
      keys.insert(leaf->first.substr(prefix.size(), leaf->first.find('.', prefix.size()) - prefix.size()));
    }
    return keys;
  }

  [[nodiscard]] Rows rows(const std::string& column, at::ScalarType dtype = at::kLong) const {
    Rows rows(keys("rows").size());
    for (std::size_t i = 0; i < rows.size(); ++i) {
      rows[i] = parse_numbers(text("rows." + std::to_string(i) + "." + column), dtype);
    }
    return rows;
  }

  [[nodiscard]] Array output(const std::string& name) const {
    const std::map<std::string, at::ScalarType> dtypes = {
        {"int64", at::kLong}, {"int32", at::kInt}, {"float32", at::kFloat}, {"python_int", at::kLong}};
    const at::ScalarType dtype = dtypes.at(text("output." + name + ".dtype"));
    return {.dtype = dtype,
            .shape = parse_numbers(text("output." + name + ".shape")),
            .values = parse_numbers(text("output." + name + ".data"), dtype)};
  }

 private:
  const FlatJson& json_;
  std::string root_;
};

Table table_of(const Case& golden) {
  Table table;
  for (const std::string& name : golden.keys("rows.0")) {
    if (name == "label") {
      const at::ScalarType dtype = golden.output("labels").dtype;
      table.push_back(per_example(name, joined(golden.rows(name, dtype)), dtype));
    } else {
      table.push_back(ragged(name, golden.rows(name)));
    }
  }
  return table;
}

/// A tokenizer adds special tokens after it truncates. We are given them, and told how many to keep.
void add_truncation(const Case& golden, Recipe& recipe) {
  const std::string wrapping = golden.option("template");
  const Ints before = wrapping == "bert" ? Ints{101} : Ints{};
  const Ints after =
      wrapping == "bert" ? Ints{102} : Ints(wrapping == "eos" ? 1 : 0, golden.number("eos_token_id"));
  Rows ids;
  Rows types;
  for (const Ints& row : golden.rows("ids")) {
    ids.push_back(joined({before, row, after}));
    types.emplace_back(ids.back().size(), 0);
  }
  recipe.table = {ragged("input_ids", ids)};
  if (wrapping == "bert") recipe.table.push_back(ragged("token_type_ids", types));
  recipe.plan.max_length = golden.number("max_length");
  recipe.plan.overlong = Overlong::truncate;
  recipe.plan.truncation_side = golden.side("truncation_side");
  recipe.plan.truncation_keep = std::ssize(recipe.plan.truncation_side == Side::left ? before : after);
}

Recipe recipe_of(const std::string& file, const Case& golden) {
  Recipe recipe = {table_of(golden),
                   {.pad_to_multiple_of = golden.number("pad_to_multiple_of", 1)},
                   {.pad_id = golden.number("pad_token_id", golden.number("padding_value")),
                    .padding_side = golden.side("padding_side"),
                    .mask_dtype = MaskDtype::int64}};
  CollateOptions& collate = recipe.collate;
  if (golden.option("padding") == "max_length") {
    recipe.plan.buckets = {golden.number("max_length")};
    recipe.plan.pad_to_bucket = true;
  }
  if (golden.has("options.label_pad_token_id")) {
    collate.pad_values["labels"] = std::stod(golden.option("label_pad_token_id"));
  }
  if (file == "truncation") add_truncation(golden, recipe);
  if (file == "causal_lm" || file == "flattening") collate.objective = CausalLM{};
  if (file == "seq2seq") collate.objective = Seq2Seq{};
  if (golden.has("options.model")) collate.objective = Seq2Seq{golden.number("decoder_start_token_id")};
  if (file == "flattening") {
    recipe.plan.layout = Layout::flat;
    collate.position_ids = golden.option("return_position_ids") != "false";
    collate.position_offset = golden.number("position_ids_start");
    collate.seq_idx = golden.option("return_seq_idx") == "true";
  }
  return recipe;
}

/// Where every row is empty the peer has width 0, and we have one cell of padding.
Array with_one_cell_of_padding(const std::string& name, Array array, const Recipe& recipe) {
  const Int examples = recipe.table.front().examples();
  if (name.starts_with("cu_seq_lens")) return {array.dtype, {examples + 2}, joined({array.values, {1}})};
  if (name.starts_with("max_length")) return {array.dtype, {}, {1}};
  const std::map<std::string, Int> fills = {
      {"input_ids", recipe.collate.pad_id}, {"labels", kIgnore}, {"seq_idx", examples}};
  array.shape[1] = 1;
  array.values.assign(array.shape[0], fills.contains(name) ? fills.at(name) : 0);
  return array;
}

/// The peer's output, but for its two bugs and for conventions that differ on purpose.
Array expected_output(const std::string& file, const Case& golden, const std::string& name,
                      const Recipe& recipe) {
  Array array = golden.output(name);
  if (golden.output("input_ids").values.empty()) array = with_one_cell_of_padding(name, array, recipe);
  if (file == "pad_sequence") array.dtype = at::kLong;
  if (golden.option("batch_first") == "false") array = to_array(to_tensor(array).t());
  if (name != "labels") return array;

  // The peer ignores every token that equals the pad id. Lengths decide for us.
  if (file == "causal_lm") {
    const Ints mask = golden.output("attention_mask").values;
    const Ints ids = golden.output("input_ids").values;
    for (std::size_t i = 0; i < mask.size(); ++i) array.values[i] = mask[i] == 1 ? ids[i] : array.values[i];
  }
  // The peer gives the empty second row a label but no token.
  if (golden.text("name") == "flattening/empty_row") {
    array.values.erase(array.values.begin() + recipe.table.front().length(0));
    --array.shape[1];
  }
  return array;
}

TEST_P(Golden, EveryCaseThatAppliesGivesThePeersValues) {
  SNUG_NEEDS_TEST_DATA();
  std::map<std::string, Int> counts;
  for (const std::string file : {"with_padding", "truncation", "seq2seq", "token_classification", "causal_lm",
                                 "flattening", "pad_sequence"}) {
    const FlatJson json = read_json(test_data() / "golden" / (file + ".json"));
    for (Int index = 0; Case(json, index).has("name"); ++index) {
      const Case golden(json, index);
      const std::string& name = golden.text("name");
      SCOPED_TRACE(name);
      ++counts[kLeftOut.contains(name) ? "left out" : kRefused.contains(name) ? "refused" : "compared"];
      if (kLeftOut.contains(name)) continue;

      const Recipe recipe = recipe_of(file, golden);
      const auto collate = [&] { return one_batch(recipe.table, recipe.plan, recipe.collate); };
      if (kRefused.contains(name)) {
        EXPECT_TRUE(refuses(collate, {kRefused.at(name)}));
        continue;
      }
      const HostBatch batch = collate();
      ASSERT_TRUE(golden.has("output.input_ids.data"));
      for (const std::string& output : golden.keys("output")) {
        const Array actual = output.starts_with("max_length")
                                 ? Array{.values = {batch.max_length.at("input_ids")}}
                                 : batch[output];
        EXPECT_TRUE(same(actual, expected_output(file, golden, output, recipe))) << output;
      }
    }
  }
  EXPECT_EQ(counts, (std::map<std::string, Int>{{"compared", 92}, {"left out", 13}, {"refused", 2}}));
}

}  // namespace
}  // namespace snugbatch::test

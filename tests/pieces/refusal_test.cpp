// What frames, parts, crops, words and spans refuse, and the numbers that their messages give.
#include <ATen/ops/zeros.h>

#include <limits>

#include "support/backend.hpp"

namespace snugbatch::test {
namespace {

class PieceRefusals : public BackendTest {
 protected:
  /// With a `batch_size`, which is not what these tests are about.
  static void expect(Recipe recipe, const std::vector<std::string>& words) {
    recipe.plan.batch_size = 4;
    EXPECT_TRUE(refuses([&] { std::ignore = make_loader(recipe); }, words));
  }
};

SNUG_RUN_ON(PieceRefusals, "cpu", "cuda");

TableColumn ids() { return tokens({5, 7, 30, 20}); }
TableColumn beside(const std::string& name, const Ints& shape, at::ScalarType dtype = at::kFloat) {
  return frames(ids().lengths(), shape, dtype, name);
}

TEST_P(PieceRefusals, FramesThatDoNotSuit) {
  const std::vector<at::Tensor> rows = {at::zeros({3, 80}), at::zeros({0, 80}), at::zeros({80, 7})};
  EXPECT_TRUE(refuses([&] { Column("input_features", rows); },
                      {"input_features", "example 2", "[3, 80]", "[80, 7]"}));
  expect({{frames({1}, {0})}}, {"input_features", "frame", "0"});
  expect({{frames({0}, {1025, 1024})}}, {"input_features", "1049600", "1048576"});
  expect({{beside("input_ids", {2}, at::kByte)}}, {"input_ids", "role", "sequence"});
  expect({{ids(), beside("labels", {2}, at::kLong)}}, {"labels", "one value for each token"});
  expect({{ids(), frames({5, 7, 29, 20}, {2}, at::kFloat, "logits")}}, {"logits", "example 2", "29", "30"});
  expect({{beside("input_features", {2})}, {}, {.objective = CausalLM{}}}, {"CausalLM", "input_features"});
  expect({{beside("input_values", {}, at::kShort)},
          {},
          {.objective = MaskedLM{.mask_id = 1, .vocab_size = 200}}},
         {"MaskedLM", "input_values"});
}

TEST_P(PieceRefusals, BudgetsAndMultiplesThatDoNotSuit) {
  const Table table = {frames({50, 90}, {2}), tokens({9, 3}, "labels")};
  const auto expect_of = [&](const PlanOptions& plan, const std::vector<std::string>& words) {
    expect({table, plan, {.objective = Seq2Seq{}}}, words);
  };
  expect_of({.max_tokens_by_sequence = {{"input_features", 100}}}, {"no budget for 'labels'"});
  expect_of({.max_tokens_by_sequence = {{"audio", 100}}}, {"max_tokens", "'audio'"});
  expect_of({.max_tokens_by_sequence = {{"input_features", 100}, {"labels", 0}}},
            {"max_tokens['labels']", "0"});
  expect_of({.max_tokens_by_sequence = {{"input_features", 89}, {"labels", 99}}}, {"example 1", "90", "89"});
  expect_of({.max_tokens_by_sequence = {{"input_features", 999}, {"labels", 8}}},
            {"example 0", "9", "8 for 'labels'"});
  expect_of({.max_tokens = 5, .max_tokens_by_sequence = {{"input_features", 100}, {"labels", 9}}},
            {"both set"});
  expect_of({.pad_to_multiple_of_by_sequence = {{"audio", 8}}}, {"pad_to_multiple_of", "'audio'"});
  expect_of({.pad_to_multiple_of_by_sequence = {{"labels", 0}}}, {"pad_to_multiple_of['labels']", "0"});
  expect({{ids()}, {.layout = Layout::flat, .context_size = 2}, {.host_lengths = true}},
         {"host_lengths", "context_size"});
}

TEST_P(PieceRefusals, PartsWithNoRoomForANewToken) {
  PlanOptions plan = {.batch_size = 4,
                      .max_length = 10,
                      .overlong = Overlong::split,
                      .split_overlap = 3,
                      .split_prefix = 5,
                      .split_suffix = 2};
  expect({{ids()}, plan},
         {"example 2", "split_prefix of 5", "split_overlap of 3", "split_suffix of 2", "max_length of 10"});
  plan.split_prefix = "question";
  // An example that is not split needs no room.
  EXPECT_TRUE(works({{ids(), per_example("question", {99, 7, 4, 4})}, plan}));
  const Table table = {ids(), per_example("question", {99, 7, 4, 6})};
  expect({table, plan}, {"example 3", "split_prefix of 6"});
  plan.epoch_size = 5;  // A mix refuses it before any epoch draws it.
  expect({table, plan}, {"example 3", "split_prefix of 6"});
}

TEST_P(PieceRefusals, OptionsOfPartsThatDoNotSuit) {
  const PlanOptions by_column = {.max_length = 8, .overlong = Overlong::split, .split_prefix = "question"};
  expect({{ids()}, by_column}, {"split_prefix", "question"});
  expect({{ids(), beside("question", {}, at::kByte)}, by_column},
         {"question", "one integer for each example"});
  expect({{ids(), per_example("question", {1, -2, 1, 1})}, by_column}, {"question", "-2"});
  expect({{ids()}, {.split_overlap = 1}}, {"split_overlap", "overlong = split"});
  expect({{ids()}, {.max_length = 8, .overlong = Overlong::split, .split_suffix = -1}},
         {"split_suffix", "-1"});
  PlanOptions plan = {.max_length = 8, .overlong = Overlong::split, .split_overlap = 1};
  expect({{ids(), beside("labels", {})}, plan}, {"'labels'", "ignore index"});
  plan.layout = Layout::flat;
  plan.context_size = 2;
  expect({{ids()}, plan}, {"context_size", "padded"});
}

TEST_P(PieceRefusals, CropsThatDoNotSuit) {
  PlanOptions plan = {.max_length = 8, .overlong = Overlong::truncate, .truncation_side = Side::random};
  expect({{ids(), tokens({1, 1, 1, 1}, "other_input_ids")}, plan}, {"random", "one sequence", "2"});
  expect({{ids()}, {.truncation_side = Side::random}}, {"random", "overlong"});
  expect({{ids()}, {}, {.padding_side = Side::random}}, {"padding_side"});
  plan.truncation_keep = 4;
  expect({{ids()}, plan}, {"truncation_keep is 4", "each end", "8"});
  plan.truncation_keep = 0;
  plan.epoch_size = 9;
  plan.weigh_by = WeighBy::labels;
  expect({{ids()}, plan, {.objective = CausalLM{}}}, {"weigh_by", "crop"});
}

TEST_P(PieceRefusals, WordsAndRandomIdsThatDoNotSuit) {
  MaskedLM masked = {.mask_id = 3, .vocab_size = 40'000, .word_starts = "words"};
  expect({{ids()}, {}, {.objective = masked}}, {"word_starts", "words"});
  expect({{ids(), beside("words", {})}, {}, {.objective = masked}}, {"'words'", "integers or booleans"});
  expect({{ids(), per_example("words", {1, 1, 1, 1})}, {}, {.objective = masked}}, {"'words'", "each token"});
  expect({{tokens({3}), ragged("words", {{0, 1, 2}})}, {}, {.objective = masked}},
         {"from 0 to 2", "word_ids"});
  expect({{tokens({3}), ragged("words", {{0, 0, 0}})}, {}, {.objective = masked}}, {"from 0 to 0"});
  masked.word_starts.clear();
  for (const auto& range : {std::pair{-1, 5}, {5, 5}, {5, 40'001}}) {
    masked.random_ids = range;
    expect({{ids()}, {}, {.objective = masked}},
           {"random_ids", std::to_string(range.first < 0 ? range.first : range.second)});
  }
}

SpanCorruption t5() { return {.first_sentinel_id = 32'099, .eos_id = 1}; }

TEST_P(PieceRefusals, TooFewSentinels) {
  // 2,010 tokens have 302 of noise in 101 spans, and 2,009 have 301 in 100.
  const Table table = {tokens({5, 2009, 3000})};
  expect({table, {}, {.objective = t5()}},
         {"example 2", "3000 tokens", "150 spans", "num_sentinels is 100", "at most 2009"});
  expect({table, {.max_length = 2010, .overlong = Overlong::split}, {.objective = t5()}},
         {"example 2", "101 spans"});
  expect({table, {.epoch_size = 5}, {.objective = t5()}}, {"example 2", "150 spans"});
  EXPECT_TRUE(works(
      {table, {.batch_size = 4, .max_length = 2009, .overlong = Overlong::split}, {.objective = t5()}}, 1));
}

TEST_P(PieceRefusals, WhatSpansCannotBeMadeOf) {
  const CollateOptions spans = {.objective = t5()};
  expect({{ids()}, {.layout = Layout::flat}, spans}, {"SpanCorruption", "padded"});
  expect({{ids()}, {.context_size = 2}, spans}, {"SpanCorruption", "context_size"});
  expect({{ids()}, {.max_length = {{"labels", 9}}}, spans}, {"max_length", "stored tokens"});
  expect({{ids()}, {.max_length = 8, .overlong = Overlong::split, .split_overlap = 1}, spans},
         {"split_overlap"});
  expect({{ids(), tokens({1, 1, 1, 1}, "other_input_ids")}, {}, spans}, {"one sequence", "2"});
  expect({{ids(), per_example("label", {1, 0, 1, 0})}, {}, spans}, {"its own labels", "'label'"});
  expect({{ids(), beside("weights", {})}, {}, spans}, {"'weights'"});
  expect({{ids(), per_example("start_positions", {1, 0, 1, 0})}, {}, spans}, {"'start_positions'"});
  expect({{beside("input_features", {2})}, {}, spans}, {"token ids", "input_features"});
}

TEST_P(PieceRefusals, OptionsOfSpansThatAreOutOfRange) {
  const auto expect_of = [](const auto field, const auto value, const std::vector<std::string>& words) {
    SpanCorruption spans = t5();
    spans.*field = value;
    expect({{ragged("input_ids", {{5, 500}})}, {}, {.objective = spans}}, words);
  };
  for (const double density : {0.0, 1.0, std::numeric_limits<double>::quiet_NaN()})
    expect_of(&SpanCorruption::density, density, {"density"});
  expect_of(&SpanCorruption::mean_span, 0.5, {"mean_span is 0.5"});
  expect_of(&SpanCorruption::eos_id, -1, {"eos_id", "-1"});
  expect_of(&SpanCorruption::eos_id, 32'000, {"eos_id is 32000", "from 32099 to 32000"});
  expect_of(&SpanCorruption::first_sentinel_id, -1, {"first_sentinel_id", "-1"});
  expect_of(&SpanCorruption::first_sentinel_id, 599, {"'input_ids' holds 500", "from 599 to 500"});
  expect_of(&SpanCorruption::num_sentinels, 0, {"num_sentinels", "0"});
}

TEST_P(PieceRefusals, WhatOnlyALoaderDoes) {
  const std::vector<Column> columns = make_columns({ids()});
  const auto making = [&](const CollateOptions& collate) {
    return [&columns, collate] {
      std::ignore = micro_batches(columns, {.seed = 1, .device = device()}, collate);
    };
  };
  EXPECT_TRUE(refuses(making({.objective = t5()}), {"SpanCorruption", "Loader"}));
  const MicroBatchOptions crops = {
      .max_length = 8, .overlong = Overlong::truncate, .truncation_side = Side::random};
  EXPECT_TRUE(refuses([&] { std::ignore = micro_batches(columns, crops); }, {"random", "Loader"}));
  EXPECT_TRUE(
      refuses(making({.objective = MaskedLM{.mask_id = 3, .vocab_size = 40'000, .word_starts = "words"}}),
              {"word_starts", "Loader"}));
}

}  // namespace
}  // namespace snugbatch::test

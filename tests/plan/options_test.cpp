// Bad options are refused by the constructor, which names the option and the value.
#include <limits>

#include "support/backend.hpp"

namespace snugbatch::test {
namespace {

using Words = std::vector<std::string>;

testing::AssertionResult refused(const Table& table, const PlanOptions& plan, const CollateOptions& collate,
                                 const Words& words) {
  return refuses([&] { Loader(make_corpus(table), plan, collate).set_epoch(0); }, words);
}

Table one_sequence() { return {tokens({3, 17, 5})}; }
Table two_sequences() {
  return {tokens({3, 17, 5}, "chosen_input_ids"), tokens({4, 2, 9}, "rejected_input_ids")};
}

testing::AssertionResult refused(const PlanOptions& plan, const Words& words) {
  return refused(one_sequence(), plan, {}, words);
}

testing::AssertionResult refused_output(const CollateOptions& collate, const Words& words) {
  return refused(one_sequence(), {.batch_size = 2}, collate, words);
}

TEST(Options, SizesMustBePositive) {
  EXPECT_TRUE(refused({}, {"batch_size", "max_tokens"}));
  EXPECT_TRUE(refused({.batch_size = 0}, {"batch_size", "0"}));
  EXPECT_TRUE(refused({.batch_size = -4}, {"batch_size", "-4"}));
  EXPECT_TRUE(refused({.max_tokens = -64}, {"max_tokens", "-64"}));
  EXPECT_TRUE(refused({.max_tokens = 64, .quadratic_length = 0}, {"quadratic_length", "0"}));
  EXPECT_TRUE(refused({.batch_size = 2, .batch_size_multiple_of = 0}, {"batch_size_multiple_of", "0"}));
  EXPECT_TRUE(refused({.batch_size = 2, .sort_window = 0}, {"sort_window", "0"}));
  EXPECT_TRUE(refused({.batch_size = 2, .max_length = -8}, {"max_length", "-8"}));
  EXPECT_TRUE(refused({.batch_size = 2, .max_length = 0, .overlong = Overlong::split}, {"max_length", "0"}));
  EXPECT_TRUE(refused({.batch_size = 2, .num_buckets = 0}, {"num_buckets", "0"}));
  EXPECT_TRUE(refused({.buckets = {8, 32}, .bucket_batch_sizes = {4, -2}}, {"bucket_batch_sizes", "-2"}));
  EXPECT_TRUE(refused({.batch_size = 2, .pad_to_multiple_of = 0}, {"pad_to_multiple_of", "0"}));
  EXPECT_TRUE(refused({.batch_size = 2, .accumulation = 0}, {"accumulation", "0"}));
  EXPECT_TRUE(
      refused({.batch_size = 2, .max_length = 20, .layout = Layout::packed, .max_examples_per_row = 0},
              {"max_examples_per_row", "0"}));
  EXPECT_TRUE(
      refused({.batch_size = 2, .max_length = 8, .overlong = Overlong::truncate, .truncation_keep = -1},
              {"truncation_keep", "-1"}));
}

TEST(Options, NoiseRunsFromZeroToOne) {
  using Limits = std::numeric_limits<double>;
  EXPECT_TRUE(refused({.batch_size = 2, .noise = -0.25}, {"noise", "-0.25"}));
  EXPECT_TRUE(refused({.batch_size = 2, .noise = 1.5}, {"noise", "1.5"}));
  EXPECT_TRUE(refused({.batch_size = 2, .noise = Limits::quiet_NaN()}, {"noise", "nan"}));
  EXPECT_TRUE(refused({.batch_size = 2, .noise = Limits::infinity()}, {"noise", "inf"}));
}

TEST(Options, BucketsMustRiseAndMatchTheirSizes) {
  EXPECT_TRUE(refused({.batch_size = 2, .buckets = {32, 24}}, {"buckets", "32", "24"}));
  EXPECT_TRUE(refused({.batch_size = 2, .buckets = {24, 24}}, {"buckets", "24"}));
  EXPECT_TRUE(refused({.batch_size = 2, .buckets = {-3, 24}}, {"buckets", "-3"}));
  EXPECT_TRUE(
      refused({.buckets = {8, 16, 32}, .bucket_batch_sizes = {4, 4}}, {"bucket_batch_sizes", "2", "3"}));
}

TEST(Options, ContradictionsNameBothSides) {
  const PlanOptions packed = {.batch_size = 2, .max_length = 20, .layout = Layout::packed};
  const PlanOptions flat = {.batch_size = 2, .layout = Layout::flat};
  EXPECT_TRUE(refused({.batch_size = 2, .buckets = {20}, .num_buckets = 2}, {"buckets", "num_buckets"}));
  EXPECT_TRUE(refused({.batch_size = 2, .pad_to_bucket = true}, {"pad_to_bucket", "buckets"}));
  EXPECT_TRUE(refused({.bucket_batch_sizes = {2}}, {"bucket_batch_sizes", "buckets"}));
  EXPECT_TRUE(refused({.batch_size = 2, .sort_window = 4, .num_buckets = 2}, {"sort_window", "buckets"}));
  EXPECT_TRUE(
      refused({.batch_size = 2, .group_by_length = false, .sort_window = 4}, {"sort_window", "group"}));
  EXPECT_TRUE(refused({.batch_size = 2, .sort_window = 4, .shuffle = false}, {"sort_window", "shuffle"}));
  EXPECT_TRUE(refused({.batch_size = 2, .quadratic_length = 9}, {"quadratic_length", "max_tokens"}));
  EXPECT_TRUE(
      refused({.batch_size = 12, .batch_size_multiple_of = 8}, {"batch_size_multiple_of", "12", "8"}));
  EXPECT_TRUE(refused({.batch_size = 2, .overlong = Overlong::drop}, {"overlong", "max_length"}));
  EXPECT_TRUE(refused({.batch_size = 2, .truncation_keep = 1}, {"truncation_keep", "truncate"}));
  EXPECT_TRUE(refused({.batch_size = 2, .truncation_side = Side::left}, {"truncation_side", "truncate"}));
  EXPECT_TRUE(
      refused({.batch_size = 2, .max_length = 8, .overlong = Overlong::truncate, .truncation_keep = 9},
              {"truncation_keep", "9", "8"}));
  EXPECT_TRUE(refused({.batch_size = 3, .max_tokens = 20, .drop_last = true}, {"drop_last", "max_tokens"}));
  EXPECT_TRUE(refused({.batch_size = 2, .layout = Layout::packed}, {"packed", "max_length"}));
  EXPECT_TRUE(refused({.batch_size = 2, .group_by_length = true, .max_length = 20, .layout = Layout::packed},
                      {"packed", "group_by_length"}));
  EXPECT_TRUE(refused({.batch_size = 2, .max_length = 20, .num_buckets = 2, .layout = Layout::packed},
                      {"packed", "buckets"}));
  EXPECT_TRUE(refused({.batch_size = 2, .num_buckets = 2, .pad_to_bucket = true, .layout = Layout::flat},
                      {"flat", "pad_to_bucket"}));
  EXPECT_TRUE(refused({.batch_size = 2, .fixed_shapes = true, .layout = Layout::flat},
                      {"fixed_shapes", "max_tokens"}));
  EXPECT_TRUE(refused({.batch_size = 2, .max_examples_per_row = 2}, {"max_examples_per_row", "packed"}));
  EXPECT_TRUE(refused({tokens({3}), tokens({5}, "labels")}, flat, {.objective = Seq2Seq{}}, {"Seq2Seq"}));
  EXPECT_TRUE(refused_output({.seq_idx = true}, {"seq_idx"}));
  EXPECT_TRUE(refused(two_sequences(), packed, {}, {"packed", "sequence"}));
  EXPECT_TRUE(refused(two_sequences(), {.batch_size = 2, .max_length = 8, .overlong = Overlong::split}, {},
                      {"split", "sequence"}));
}

TEST(Options, NamesMustBeThoseOfColumns) {
  EXPECT_TRUE(refused({.batch_size = 2, .max_length = {{"source", 32}}}, {"max_length", "source"}));
  EXPECT_TRUE(refused_output({.pad_values = {{"tags", 1}}}, {"pad_values", "tags"}));
  EXPECT_TRUE(refused_output({.objective = CausalLM{.loss_mask = "answer"}}, {"answer"}));
  EXPECT_TRUE(refused_output({.objective = CausalLM{.prompt_length = "question"}}, {"question"}));
  EXPECT_TRUE(refused_output({.objective = Seq2Seq{}}, {"Seq2Seq", "labels"}));
  EXPECT_TRUE(refused({tokens({3}, "words")}, {.batch_size = 2}, {}, {"input_ids", "words"}));
}

TEST(Options, ColumnsMustSuitTheirUse) {
  const Table table = {tokens({3, 2}), tokens({3, 2}, "tags"), per_example("score", {1, 1})};
  const PlanOptions plan = {.batch_size = 2};
  EXPECT_TRUE(refused(table, plan, {.objective = CausalLM{.loss_mask = "score"}}, {"score"}));
  EXPECT_TRUE(refused(table, plan, {.objective = CausalLM{.prompt_length = "tags"}}, {"tags"}));
  EXPECT_TRUE(refused(table, plan, {.pad_values = {{"tags", 0.5}}}, {"tags", "0.5"}));
}

TEST(Options, MaskedLMNeedsItsIds) {
  const auto masked = [](Int mask_id, Int vocab_size, double probability) {
    return CollateOptions{
        .objective = MaskedLM{.mask_id = mask_id, .vocab_size = vocab_size, .probability = probability}};
  };
  EXPECT_TRUE(refused_output(masked(-1, 40'000, 0.15), {"mask_id"}));
  EXPECT_TRUE(refused_output(masked(3, 0, 0.15), {"vocab_size"}));
  EXPECT_TRUE(refused_output(masked(3, 40'000, 1.5), {"probability", "1.5"}));
  EXPECT_TRUE(
      refused_output(masked(3, 40'000, std::numeric_limits<double>::quiet_NaN()), {"probability", "nan"}));
  EXPECT_TRUE(refused(two_sequences(), {.batch_size = 2}, masked(3, 40'000, 0.15), {"MaskedLM", "sequence"}));
}

SNUG_BACKEND_SUITE(UnfitExamples);

TEST_P(UnfitExamples, AreNamedWithTheirLengthAndTheLimit) {
  Ints lengths(2000, 5);
  lengths[1742] = 9000;
  const Corpus corpus = upload({tokens(lengths)});
  const auto check = [&](const PlanOptions& plan, const Words& words) {
    return refuses([&] { Loader(corpus, plan).set_epoch(0); }, words);
  };
  EXPECT_TRUE(check({.max_tokens = 8192}, {"1742", "9000", "max_tokens", "8192"}));
  EXPECT_TRUE(check({.max_tokens = 8192, .layout = Layout::flat}, {"1742", "9000", "max_tokens", "8192"}));
  EXPECT_TRUE(check({.max_tokens = 9001, .pad_to_multiple_of = 16}, {"1742", "9000", "max_tokens", "9001"}));
  EXPECT_TRUE(check({.batch_size = 8, .max_length = 512}, {"1742", "9000", "max_length", "512"}));
  EXPECT_TRUE(check({.batch_size = 8, .buckets = {64, 256}}, {"1742", "9000", "bucket", "256"}));
  EXPECT_TRUE(check({.indices = Ints{7, 1742}, .max_tokens = 8192}, {"1742", "9000"}));
  EXPECT_EQ(Loader(corpus, {.indices = Ints{7, 1741}, .max_tokens = 8192}).size(), 1);
  EXPECT_TRUE(check({.indices = Ints{7, 2000}, .batch_size = 8}, {"indices", "2000"}));
  EXPECT_TRUE(check({.indices = Ints{7, -3}, .batch_size = 8}, {"indices", "-3"}));
}

}  // namespace
}  // namespace snugbatch::test

// Corpora from nothing to millions of examples, and lengths and offsets beyond 16 and 32 bits.
#include "support/backend.hpp"
#include "support/files.hpp"

namespace snugbatch::test {
namespace {

SNUG_BACKEND_SUITE(Sizes);

TEST_P(Sizes, AnEmptyCorpusHasNoBatches) {
  for (const Layout layout : {Layout::padded, Layout::flat, Layout::packed}) {
    Loader loader = make_loader({{tokens({})}, {.max_tokens = 64, .max_length = 8, .layout = layout}});
    EXPECT_EQ(loader.size(), 0);
    EXPECT_TRUE(loader.begin() == Loader::end());
    EXPECT_EQ(loader.report(), Report{});
  }
}

TEST_P(Sizes, CountsAroundWarpsAndBlocks) {
  for (const Int count : {1, 2, 31, 32, 33, 255, 257, 1024, 1025, 4097}) {
    const Table table = {tokens(skewed_lengths(count, 12)), per_example("label", counting(count))};
    EXPECT_TRUE(works({table, {.batch_size = 32}}, 1));
    EXPECT_TRUE(works({table, {.max_tokens = 500, .num_buckets = 3}}, 1));
  }
}

TEST_P(Sizes, LengthsAbove65535) {
  const Table table = {tokens({65'535, 3, 65'536, 0, 70'001, 65'537, 1})};
  const CollateOptions causal = {.objective = CausalLM{.shift = true}};
  EXPECT_TRUE(works({table, {.batch_size = 2, .noise = 0, .shuffle = false}}, 1));
  EXPECT_TRUE(works({table, {.max_tokens = 140'000, .layout = Layout::flat}, causal}, 1));
  EXPECT_TRUE(works({table, {.batch_size = 2, .max_length = 131'072, .layout = Layout::packed}}, 1));
  EXPECT_TRUE(works({table, {.max_tokens = 200'000, .num_buckets = 3, .pad_to_bucket = true}}, 1));
}

TEST_P(Sizes, ThousandsOfPartsOfOneExample) {
  EXPECT_TRUE(works(
      {{tokens({2, 70'001, 0, 9})}, {.batch_size = 512, .max_length = 9, .overlong = Overlong::split}}));
}

TEST_P(Sizes, ManyBatchesUnderABudget) {
  const Table table = {tokens(skewed_lengths(20'000, 16))};
  EXPECT_TRUE(works({table, {.max_tokens = 256, .batch_size_multiple_of = 8, .accumulation = 3}}, 1));
  EXPECT_TRUE(works({table, {.max_tokens = 256, .layout = Layout::flat}}, 1));
}

Table over_a_million_examples() {
  Ints lengths = skewed_lengths(1'050'001, 5);
  for (Int& length : lengths) --length;
  return {tokens(lengths)};
}

TEST_P(Sizes, LargePaddedCorpus) { EXPECT_TRUE(works({over_a_million_examples(), {.batch_size = 4099}}, 1)); }

TEST_P(Sizes, LargePackedCorpus) {
  EXPECT_TRUE(
      works({over_a_million_examples(), {.batch_size = 512, .max_length = 31, .layout = Layout::packed}}, 1));
}

TEST_P(Sizes, LargePlanUnderABudget) {
  Ints lengths = skewed_lengths(1'050'001, 300);
  lengths[17] = 0;
  lengths[700'000] = 70'000;
  const PlanOptions options = {.max_tokens = 70'000, .seed = 3};
  const Plan actual = plan(lengths, options, 1);
  const Rows batches = examples_of(actual);
  EXPECT_TRUE(sorted(joined(batches)) == counting(std::ssize(lengths)));
  for (Int i = 0; i < actual.size(); ++i) {
    Int longest = 1;
    for (const Int example : batches[i]) longest = std::max(longest, lengths[example]);
    ASSERT_EQ(actual.widths[i], longest);
    ASSERT_LE(longest * std::ssize(batches[i]), 70'000);
  }
  if (on_gpu()) {
    EXPECT_TRUE(batches == examples_of(plan_of(lengths, options, 1)));
  }
}

TEST_P(Sizes, LargeOffsetsPastTwoBillionTokens) {
  constexpr Int kExamples = 2'100'000;
  constexpr Int kLength = 1024;
  Ints offsets = counting(kExamples + 1);
  for (Int& offset : offsets) offset *= kLength;
  const TemporaryFolder folder;
  folder.write("input_ids.offsets.npy", npy(offsets));
  folder.write_sparse("input_ids.npy", npy_header("|u1", {offsets.back()}), offsets.back() - kLength,
                      std::string(kLength, '\7'));

  Loader loader(load(folder.path()).to(device()),
                {.indices = Ints{kExamples - 1, kExamples - 2},
                 .batch_size = 2,
                 .group_by_length = false,
                 .shuffle = false},
                {.pad_id = 1});
  EXPECT_EQ(to_array((*loader.begin())["input_ids"]).rows(), (Rows{Ints(kLength, 7), Ints(kLength, 0)}));
}

}  // namespace
}  // namespace snugbatch::test

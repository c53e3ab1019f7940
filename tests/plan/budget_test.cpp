// Token budgets are hard, and waste little.
#include <algorithm>

#include "support/backend.hpp"

namespace snugbatch::test {
namespace {

SNUG_BACKEND_SUITE(Budget);

TEST_P(Budget, CountsPadding) {
  const Epoch epoch = first_epoch({{tokens({100, 10, 10, 10, 100})}, {.max_tokens = 150, .shuffle = false}});
  EXPECT_EQ(epoch.shapes(), (Rows{{3, 10}, {1, 100}, {1, 100}}));
}

TEST_P(Budget, CountsAfterRoundingTheWidth) {
  const Epoch epoch = first_epoch({{tokens(Ints(12, 9))}, {.max_tokens = 64, .pad_to_multiple_of = 8}});
  EXPECT_EQ(epoch.shapes(), Rows(3, {4, 16}));
}

TEST_P(Budget, NeverSharesABatchThatCannotBeShared) {
  for (const Layout layout : {Layout::padded, Layout::flat}) {
    const Epoch epoch = first_epoch({{tokens(Ints(8, 7))}, {.max_tokens = 8, .layout = layout}});
    EXPECT_EQ(epoch.shapes(), Rows(8, {1, 7}));
  }
}

TEST_P(Budget, AFlatBatchCountsRealTokensAndEqualityFits) {
  const Epoch epoch =
      first_epoch({{tokens({1, 9, 5, 5, 1})}, {.max_tokens = 10, .shuffle = false, .layout = Layout::flat}});
  EXPECT_EQ(epoch.examples(), (Rows{{0, 1}, {2, 3}, {4}}));
}

TEST_P(Budget, SumsOverSequences) {
  const Table table = {tokens(Ints(6, 3)), tokens(Ints(6, 7), "labels")};
  EXPECT_EQ(first_epoch({table, {.max_tokens = 30}, {.objective = Seq2Seq{}}}).shapes("labels"),
            Rows(2, {3, 7}));
}

TEST_P(Budget, AFlatBatchLeavesRoomToRoundEachSequence) {
  // Nine examples have 18 tokens, but would take 32 cells.
  const Table table = {tokens(Ints(27, 1)), tokens(Ints(27, 1), "passage_input_ids")};
  EXPECT_TRUE(works({table, {.max_tokens = 25, .pad_to_multiple_of = 8, .layout = Layout::flat}}, 1));
}

TEST_P(Budget, QuadraticCostAndARowCapBothHold) {
  const Table table = {tokens(Ints(20, 100))};
  EXPECT_EQ(first_epoch({table, {.max_tokens = 1000, .quadratic_length = 100}}).shapes(), Rows(4, {5, 100}));
  EXPECT_EQ(first_epoch({table, {.batch_size = 4, .max_tokens = 1000, .quadratic_length = 100}}).shapes(),
            Rows(5, {4, 100}));
}

// A GPU takes 32 rows at a time, so the cap and the corpus end within such a step.
TEST_P(Budget, ARowCapHoldsWhereHundredsMoreWouldFit) {
  const Table table = {tokens(joined({Ints(437, 1), {900}}))};
  EXPECT_TRUE(works({table, {.batch_size = 100, .max_tokens = 1000}}, 1));
}

TEST_P(Budget, ARowMultipleDropsNothing) {
  const Epoch epoch = first_epoch(
      {{tokens(Ints(21, 10))}, {.max_tokens = 110, .batch_size_multiple_of = 8, .shuffle = false}});
  EXPECT_EQ(epoch.shapes(), (Rows{{8, 10}, {8, 10}, {5, 10}}));
}

TEST_P(Budget, TheCostliestBatchCanComeFirst) {
  Ints lengths(1001, 8);
  lengths[600] = 512;
  for (const Int epoch : {0, 1, 2}) {
    EXPECT_EQ(plan(lengths, {.batch_size = 10, .largest_first = true}, epoch).widths.front(), 512);
  }
}

TEST_P(Budget, EveryEpochHasOneLength) {
  // Much noise and few batches: the greedy count differs from one draw to the next.
  const Table table = {tokens(skewed_lengths(150, 100))};
  const int epochs = on_gpu() ? 8 : 300;
  EXPECT_TRUE(works({table, {.max_tokens = 300, .noise = 1}}, epochs));
  EXPECT_TRUE(
      works({table, {.max_tokens = 300, .batch_size_multiple_of = 4, .group_by_length = false}}, epochs));
  EXPECT_TRUE(works({table, {.max_tokens = 120, .layout = Layout::flat}}, epochs));
}

/// Batches that one sequential greedy pass makes of this order.
Int greedy_batches(const Ints& lengths, const Ints& order, const PlanOptions& options) {
  Int batches = 0;
  Int bucket = -1;
  Int rows = 0;
  Int width = 0;
  for (const Int example : order) {
    const Int length = lengths[example];
    const bool flat = options.layout == Layout::flat;
    rows = flat ? 1 : rows + 1;
    width = flat ? width + length : std::max(width, length);
    if (bucket_of(options, length) != bucket || rows * rounded_width(options, width) > options.max_tokens) {
      ++batches;
      bucket = bucket_of(options, length);
      rows = 1;
      width = length;
    }
  }
  return batches;
}

struct GreedyCase {
  const char* name;
  PlanOptions options;
};

std::vector<GreedyCase> greedy_cases(Int budget) {
  return {
      {"grouped", {.max_tokens = budget}},
      {"noisy", {.max_tokens = budget, .noise = 0.3, .pad_to_multiple_of = 8}},
      {"ungrouped", {.max_tokens = budget, .group_by_length = false}},
      {"buckets", {.max_tokens = budget, .group_by_length = false, .buckets = {8, 16, 32, 64, 128, 256}}},
      {"flat", {.max_tokens = budget, .layout = Layout::flat}},
      {"flat_grouped", {.max_tokens = budget, .group_by_length = true, .layout = Layout::flat}},
  };
}

// Without shuffling, the batches end to end are the order that was cut.
TEST(Greedy, AtMostOnePercentMoreBatches) {
  for (const auto& [count, budget] :
       {std::pair<Int, Int>{4200, 256}, {17'000, 1024}, {70'000, 4096}, {70'000, 512}}) {
    const Ints lengths = skewed_lengths(count, 256);
    for (auto [name, options] : greedy_cases(budget)) {
      options.shuffle = false;
      double worst = 0;
      for (const Int epoch : {0, 1, 2}) {
        const Plan plan = plan_of(lengths, options, epoch);
        const Int greedy = greedy_batches(lengths, to_ints(plan.order), options);
        ASSERT_GE(greedy, 1000) << name;
        worst = std::max(worst, ratio(100 * (plan.size() - greedy), greedy));
      }
      const std::string label =
          std::string(name) + "_" + std::to_string(count) + "_" + std::to_string(budget);
      record_figure("percent_over_greedy_" + label, worst);
      EXPECT_LE(worst, 1) << label;
    }
  }
}

SNUG_CUDA_SUITE(Cutting);

TEST_P(Cutting, ThousandsOfBatchesAreCutAsOnTheCpu) {
  const Ints lengths = skewed_lengths(12'000, 256);
  for (const auto& [name, options] : greedy_cases(512)) {
    EXPECT_TRUE(examples_of(plan(lengths, options, 1)) == examples_of(plan_of(lengths, options, 1))) << name;
  }
}

// A warp keeps a window of chunks, and guesses where a batch ends. These leave the window forwards and
// backwards, span more than 32 chunks, and make the guess right, wrong and cut short by batch_size.
TEST_P(Cutting, BatchesOfManyRowsAreCutAsOnTheCpu) {
  constexpr Int kCount = 40'000;
  const Table one = {tokens(skewed_lengths(kCount, 6))};
  Table three = one;
  for (const Int seed : {2, 3})
    three.push_back(tokens(skewed_lengths(kCount, 4, seed), std::to_string(seed) + "_input_ids"));
  const Table two(three.begin(), three.begin() + 2);
  for (const Recipe& recipe : std::vector<Recipe>{
           {one, {.max_tokens = 700}},
           {one, {.max_tokens = 700, .layout = Layout::flat}},
           {one, {.batch_size = 200, .max_tokens = 700, .noise = 0.5}},
           {one, {.max_tokens = 9000, .batch_size_multiple_of = 1500, .layout = Layout::flat}},
           {two, {.max_tokens = 20'000, .batch_size_multiple_of = 1000}},
           {three, {.max_tokens = 3000, .quadratic_length = 7}}}) {
    EXPECT_TRUE(same(first_epoch(recipe).batches, cpu_batches(recipe))) << describe(recipe);
  }
}

}  // namespace
}  // namespace snugbatch::test

// Several ranks, each with a loader of its own, as docs/tasks/multi-gpu.md describes them.
#include <algorithm>
#include <set>

#include "runs/jobs.hpp"
#include "support/files.hpp"
#include "support/invariants.hpp"
#include "support/oracle.hpp"

namespace snugbatch::test {
namespace {

SNUG_BACKEND_SUITE(Ranks);

Ints examples_by_batch(const Epoch& epoch) {
  Ints counts;
  for (const HostBatch& batch : epoch.batches) counts.push_back(batch.num_examples);
  return counts;
}

TEST_P(Ranks, TenBatchesOnFourRanksAreSplitOrFilledOrDropped) {
  Recipe recipe = {{tokens(counting(20, 1))}, {.batch_size = 2, .world_size = 4}};
  const Epoch split = read_all_ranks(upload(recipe.table), recipe);
  EXPECT_EQ(sorted(examples_by_batch(split)), joined({Ints(4, 1), Ints(8, 2)}));
  EXPECT_EQ(sorted(examples_in(split.batches)), counting(20));

  recipe = {{tokens(counting(10, 1))}, {.batch_size = 1, .world_size = 4}};
  const Epoch filled = read_all_ranks(upload(recipe.table), recipe);
  EXPECT_EQ(sorted(examples_by_batch(filled)), joined({Ints(2, 0), Ints(10, 1)}));
  EXPECT_EQ(sorted(examples_in(filled.batches)), counting(10));

  recipe.plan.drop_last = true;
  const Epoch dropped = read_all_ranks(upload(recipe.table), recipe);
  EXPECT_EQ(examples_by_batch(dropped), Ints(8, 1));
  EXPECT_EQ(dropped.report.dropped_examples, 2);
  EXPECT_EQ(dropped.report.dropped_tokens, 55 - 8 - sum(examples_in(dropped.batches)));
}

TEST_P(Ranks, SeveralRoundsAreSplitToAvoidFillers) {
  // Five batches on four ranks. Three have two rows, and the two costliest have one.
  Recipe recipe = {{tokens({2, 2, 2, 2, 2, 2, 4, 4})}, {.max_tokens = 4, .world_size = 4}};
  EXPECT_EQ(examples_by_batch(read_all_ranks(upload(recipe.table), recipe)), Ints(8, 1));
  recipe.table = {tokens({2, 2, 2, 2, 4, 4, 4})};
  EXPECT_EQ(sorted(examples_by_batch(read_all_ranks(upload(recipe.table), recipe))),
            joined({{0}, Ints(7, 1)}));
}

TEST_P(Ranks, ThreeExamplesOnFourRanksLeaveOneAMarkedFiller) {
  const Recipe recipe = {{tokens({3, 4, 5})},
                         {.batch_size = 8, .shuffle = false, .world_size = 4},
                         {.pad_id = 9, .objective = CausalLM{}}};
  const Epoch epoch = read_all_ranks(upload(recipe.table), recipe);
  ASSERT_EQ(examples_by_batch(epoch), (Ints{1, 1, 1, 0}));
  const HostBatch& filler = epoch.batches.back();
  EXPECT_EQ(filler.example_ids, Ints{-1});
  EXPECT_EQ(filler["input_ids"].rows(), Rows{{9}});
  EXPECT_EQ(filler["attention_mask"].rows(), Rows{{0}});
  EXPECT_EQ(filler["labels"].rows(), Rows{{kIgnore}});
  EXPECT_EQ(filler.num_labels, 0);
  EXPECT_EQ(filler.labels_in_step, 2 + 3 + 4);
}

TEST_P(Ranks, ExampleIdsPutAnEvaluationBackInInputOrder) {
  const Ints lengths = {4, 1, 5, 2, 3};
  for (const Int batch_size : {1, 2}) {
    const Recipe recipe = {{tokens(lengths)}, {.batch_size = batch_size, .shuffle = false, .world_size = 2}};
    Ints results(5);
    for (const HostBatch& batch : read_all_ranks(upload(recipe.table), recipe).batches) {
      const Rows masks = batch["attention_mask"].rows();
      for (std::size_t row = 0; row < masks.size(); ++row) {
        if (batch.example_ids[row] != -1) results.at(batch.example_ids[row]) += sum(masks[row]);
      }
    }
    EXPECT_EQ(results, lengths);
  }
}

TEST_P(Ranks, BothAreToldTheLabelsOfTheWholeStep) {
  const Recipe recipe = {
      {tokens({3, 9})}, {.batch_size = 1, .shuffle = false, .world_size = 2}, {.objective = CausalLM{}}};
  const Epoch epoch = read_all_ranks(upload(recipe.table), recipe);
  ASSERT_EQ(epoch.batches.size(), 2U);
  EXPECT_EQ((Ints{epoch.batches[0].num_labels, epoch.batches[1].num_labels}), (Ints{2, 8}));
  EXPECT_EQ((Ints{epoch.batches[0].labels_in_step, epoch.batches[1].labels_in_step}), (Ints{10, 10}));
}

TEST_P(Ranks, WithoutShufflingBatchesAreDealtAsTheyWereCut) {
  const Recipe recipe = {{tokens(skewed_lengths(10, 30))},
                         {.batch_size = 2, .group_by_length = false, .shuffle = false, .world_size = 3}};
  EXPECT_EQ(examples_in(read_all_ranks(upload(recipe.table), recipe).batches), counting(10));
}

TEST_P(Ranks, FixedShapesDifferInOneRoundForEachEdge) {
  for (const Int batch_size : {1, 4}) {  // With fillers, and with split batches.
    const Recipe recipe = {
        {tokens(joined({Ints(13 * batch_size, 3), Ints(10 * batch_size, 7)}))},
        {.batch_size = batch_size, .buckets = {4, 8}, .fixed_shapes = true, .world_size = 5}};
    const Rows shapes = read_all_ranks(upload(recipe.table), recipe).shapes();
    ASSERT_EQ(shapes.size(), 25U);
    Int mixed = 0;
    for (auto round = shapes.begin(); round != shapes.end(); round += 5) {
      mixed += std::count(round, round + 5, *round) < 5 ? 1 : 0;
    }
    EXPECT_EQ(mixed, 1) << batch_size;
  }
}

TEST_P(Ranks, EachPassHasAnotherOrderAndOtherBatchMates) {
  const Recipe recipe = {{tokens(skewed_lengths(1000, 20))}, {.batch_size = 10, .rank = 1, .world_size = 4}};
  Loader loader = make_loader(recipe);
  const Epoch first = read_epoch(loader);
  const Epoch second = read_epoch(loader);
  std::set<Ints> batches;
  for (const Epoch& epoch : {first, second}) {
    for (const Ints& examples : epoch.examples()) batches.insert(sorted(examples));
  }
  EXPECT_EQ(batches.size(), 50U);
  EXPECT_NE(first.shapes(), second.shapes());
  EXPECT_TRUE(same(second.batches, cpu_batches(recipe, 1)));
}

TEST(Rank, MustBeOneOfTheWorld) {
  const auto make = [](Int rank, Int world_size) {
    return [=] { plan_of({1, 2}, on_rank({.batch_size = 1}, rank, world_size)); };
  };
  EXPECT_TRUE(refuses(make(4, 4), {"rank", "4"}));
  EXPECT_TRUE(refuses(make(-1, 4), {"rank", "-1"}));
  EXPECT_TRUE(refuses(make(0, 0), {"world_size", "0"}));
}

TEST(Rank, EveryWorldSizeUpTo64InEveryLayout) {
  const Ints lengths = skewed_lengths(150, 12);
  const Table table = {tokens(lengths), tokens(lengths, "weights")};
  for (const Layout layout : {Layout::padded, Layout::flat, Layout::packed}) {
    for (Int world_size = 1; world_size <= 64; ++world_size) {
      const Recipe recipe = with_token_numbers({table,
                                                {.max_tokens = 36,
                                                 .max_length = 12,
                                                 .layout = layout,
                                                 .world_size = world_size,
                                                 .accumulation = 2},
                                                {.objective = CausalLM{}}});
      ASSERT_TRUE(follow_the_docs(recipe, {read_all_ranks(make_corpus(recipe.table), recipe)}));
    }
  }
}

/// The CPU runs all ranks against the oracle. A GPU, where loaders take longer to make, must match one of
/// them.
void check_job(const Recipe& recipe, at::Device device) {
  const Corpus corpus = make_corpus(recipe.table);
  const std::vector<Epoch> epochs = {read_all_ranks(corpus, recipe, 0), read_all_ranks(corpus, recipe, 1)};
  require_success(follow_the_docs(recipe, epochs), "over all ranks");

  Loader loader(corpus.to(device), recipe.plan, recipe.collate);
  for (const Epoch& epoch : epochs) {
    Epoch share{.batches = {}, .report = epoch.report};
    for (Int i = recipe.plan.rank; i < std::ssize(epoch.batches); i += recipe.plan.world_size) {
      share.batches.push_back(epoch.batches[i]);
    }
    require_success(same(read_epoch(loader), share), "one rank's passes");
  }
}

TEST_P(Ranks, RandomJobsFollowTheDocs) {
  const auto check = [](const Recipe& recipe, Random& /*random*/) { check_job(recipe, device()); };
  for_random_jobs(on_gpu() ? 120 : 800, 1, check);
  for_random_jobs(on_gpu() ? 6 : 20, 30, check);
}

TEST_P(Ranks, PlanEpochGivesEachRankItsLoadersBatches) {
  const Ints lengths = skewed_lengths(41, 30);
  const Corpus corpus = make_corpus({tokens(lengths)});
  for (const PlanOptions& options : {PlanOptions{.batch_size = 4}, PlanOptions{.batch_size = 1},
                                     PlanOptions{.max_tokens = 60, .drop_last = true}}) {
    for (Int rank = 0; rank < 3; ++rank) {
      Loader loader(corpus, on_rank(options, rank, 3));
      loader.set_epoch(2);
      const Epoch expected = read_epoch(loader);
      const Plan actual = plan(lengths, on_rank(options, rank, 3), 2);
      ASSERT_EQ(examples_of(actual), expected.examples());
      EXPECT_EQ(actual.report, expected.report);
      for (Int i = 0; i < actual.size(); ++i) EXPECT_EQ(actual.widths[i], expected.shapes()[i][1]);
    }
  }
}

struct Balance {
  double mean_over_largest;  // Of the ranks' cells, each summed over the steps.
  double least_over_most;    // Of the ranks' cells in the whole epoch.
};

Balance balance_of(const Ints& lengths, std::uint64_t seed) {
  constexpr Int kRanks = 8;
  Ints by_rank(kRanks);
  Ints largest_by_step;
  for (Int rank = 0; rank < kRanks; ++rank) {
    const Plan plan = plan_of(lengths, on_rank({.batch_size = 32, .seed = seed}, rank, kRanks));
    largest_by_step.resize(plan.size());
    for (Int i = 0; i < plan.size(); ++i) {
      const Int cells = (plan.offsets[i + 1] - plan.offsets[i]) * plan.widths[i];
      by_rank[rank] += cells;
      largest_by_step[i] = std::max(largest_by_step[i], cells);
    }
  }
  return {ratio(sum(by_rank), kRanks * sum(largest_by_step)),
          ratio(std::ranges::min(by_rank), largest(by_rank))};
}

TEST(Balance, NoRankWaitsLongOrIsAlwaysTheBusiest) {
  const Balance balance = balance_of(skewed_lengths(20'000, 400), 0);
  EXPECT_GE(balance.mean_over_largest, 0.96);
  EXPECT_GE(balance.least_over_most, 0.985);
}

TEST(Balance, IsAtLeast96PercentOnRealCorpora) {
  SNUG_NEEDS_TEST_DATA();
  for (const std::string name : {"sst2_train", "agnews_test", "gsm8k_train"}) {
    const Ints lengths = to_ints(load(test_data() / "data" / name).lengths());
    double worst = 1;
    for (std::uint64_t seed = 0; seed < 8; ++seed) {
      worst = std::min(worst, balance_of(lengths, seed).mean_over_largest);
    }
    record_figure(name + "_worst_balance_percent", 100 * worst);
    EXPECT_GE(worst, 0.96) << name;
  }
}

}  // namespace
}  // namespace snugbatch::test

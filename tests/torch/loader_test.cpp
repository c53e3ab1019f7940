// Epochs: when one ends, what a new pass yields, and that equal inputs give equal bits.
#include <ATen/Parallel.h>

#include <future>
#include <sstream>
#include <utility>

#include "support/backend.hpp"

namespace snugbatch::test {
namespace {

SNUG_BACKEND_SUITE(Epochs);

Recipe hundred_examples() { return {{tokens(skewed_lengths(100, 12))}, {.batch_size = 10, .noise = 0.3}}; }

/// Starts a pass, and breaks out once it has seen this many batches.
void take(Loader& loader, Int count) {
  for (auto batch = loader.begin(); count > 1; --count) ++batch;
}

TEST_P(Epochs, EachPassIsTheNextEpoch) {
  Loader loader = make_loader(hundred_examples());
  for (Int epoch = 0; epoch < 3; ++epoch) {
    EXPECT_EQ(loader.epoch(), epoch);
    const Epoch pass = read_epoch(loader);
    EXPECT_TRUE(same(pass.batches, cpu_batches(hundred_examples(), epoch)));
    EXPECT_FALSE(same(pass.batches, cpu_batches(hundred_examples(), epoch + 1)));
  }
}

TEST_P(Epochs, APassAfterABreakRestartsTheEpoch) {
  Loader loader = make_loader(hundred_examples());
  take(loader, 9);
  EXPECT_EQ(loader.epoch(), 0);
  EXPECT_TRUE(same(read_epoch(loader).batches, cpu_batches(hundred_examples(), 0)));
}

TEST_P(Epochs, HandingOutTheLastBatchEndsTheEpoch) {
  Loader loader = make_loader(hundred_examples());
  take(loader, 10);
  EXPECT_EQ(loader.epoch(), 1);
  EXPECT_TRUE(same(read_epoch(loader).batches, cpu_batches(hundred_examples(), 1)));
}

TEST_P(Epochs, SetEpochGoesForwardAndBack) {
  Loader counted = make_loader(hundred_examples());
  const std::vector<Epoch> passes = {read_epoch(counted), read_epoch(counted), read_epoch(counted)};
  Loader loader = make_loader(hundred_examples());
  for (const Int epoch : {2, 0, 0, 1}) {
    take(loader, 3);
    loader.set_epoch(epoch);
    EXPECT_EQ(loader.epoch(), epoch);
    EXPECT_TRUE(same(read_epoch(loader), passes[epoch]));
  }
  EXPECT_TRUE(refuses([&] { loader.set_epoch(-1); }, {"epoch", "-1"}));
}

TEST_P(Epochs, TheReportDescribesThePassAtHandAndDoesNotDisturbIt) {
  const Recipe recipe = hundred_examples();
  const auto report_of = [&](Int epoch) {
    return plan_of(recipe.table[0].lengths(), recipe.plan, epoch).report;
  };
  ASSERT_NE(report_of(0), report_of(1));
  Loader loader = make_loader(recipe);
  EXPECT_EQ(loader.report(), report_of(0));
  for (const Int epoch : {0, 1}) {
    std::vector<Batch> batches;
    for (const Batch& batch : loader) {
      EXPECT_EQ(loader.report(), report_of(epoch));
      batches.push_back(batch);
    }
    EXPECT_EQ(loader.report(), report_of(epoch));
    EXPECT_TRUE(same(to_host(batches), cpu_batches(recipe, epoch)));
  }
  loader.set_epoch(0);
  EXPECT_EQ(loader.report(), report_of(0));
}

TEST_P(Epochs, AMovedLoaderCarriesOn) {
  Loader first = make_loader(hundred_examples());
  take(first, 10);
  Loader second = std::move(first);
  EXPECT_TRUE(same(read_epoch(second).batches, cpu_batches(hundred_examples(), 1)));
}

TEST_P(Epochs, ThreadsShareOneCorpus) {
  const Recipe recipe = hundred_examples();
  const Corpus corpus = upload(recipe.table);
  const auto run = [&](Int epoch) {
    Loader loader(corpus, recipe.plan);
    loader.set_epoch(epoch);
    return read_epoch(loader).batches;
  };
  std::vector<std::future<std::vector<HostBatch>>> passes(3);
  for (Int epoch = 0; epoch < 3; ++epoch) passes[epoch] = std::async(std::launch::async, run, epoch);
  for (Int epoch = 0; epoch < 3; ++epoch) EXPECT_TRUE(same(passes[epoch].get(), cpu_batches(recipe, epoch)));
}

TEST(SameBits, AtAnyThreadCount) {
  const Recipe recipe = {{tokens(skewed_lengths(200'000, 6))},
                         {.max_tokens = 300'000},
                         {.objective = MaskedLM{.mask_id = 3, .vocab_size = 40'000}}};
  const int usual = at::get_num_threads();
  at::set_num_threads(1);
  const std::vector<HostBatch> alone = cpu_batches(recipe);
  at::set_num_threads(5);
  EXPECT_TRUE(same(cpu_batches(recipe), alone));
  at::set_num_threads(usual);
}

TEST(Report, PrintsOneLine) {
  std::ostringstream line;
  line << Report{
      .examples = 872, .batches = 28, .tokens = 961, .cells = 1000, .efficiency = 0.961, .shapes = 24};
  EXPECT_EQ(line.str(), "872 examples in 28 batches of 24 shapes, 96.1% real tokens");
}

}  // namespace
}  // namespace snugbatch::test

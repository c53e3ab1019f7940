// A resume with other sizes. training_test.cpp has the random recipes.
#include <torch/serialize.h>

#include <algorithm>
#include <sstream>

#include "runs/jobs.hpp"

namespace snugbatch::test {
namespace {

SNUG_BACKEND_SUITE(Resizing);

constexpr ResumeOptions kResize{.resize = true};

TEST_P(Resizing, IsRefusedUnlessAskedFor) {
  const Corpus corpus = upload({tokens(skewed_lengths(50, 9))});
  Loader loader(corpus, {.batch_size = 8});
  take(loader, 2);
  const LoaderState state = loader.state_dict();
  EXPECT_TRUE(refuses([&] { Loader(corpus, {.batch_size = 4}).load_state_dict(state); },
                      {"batch_size was 8 and is 4", "resize"}));
  EXPECT_TRUE(refuses([&] { Loader(corpus, {.batch_size = 4, .seed = 1}).load_state_dict(state, kResize); },
                      {"seed was 0 and is 1", "only the sizes"}));
}

TEST_P(Resizing, FromABatchSizeToABudgetLeavesLaterEpochsAsTheyWouldBe) {
  const Recipe recipe{{tokens(skewed_lengths(90, 20))}, {.max_tokens = 64}};
  Loader before(upload(recipe.table), {.batch_size = 8});
  const Ints seen = examples_in(take(before, 4));
  Loader after = make_loader(recipe);
  after.load_state_dict(before.state_dict(), kResize);
  EXPECT_EQ(after.report().examples, 90 - std::ssize(seen));
  EXPECT_EQ(sorted(joined({seen, examples_in(to_host(hold_epoch(after)))})), counting(90));
  EXPECT_EQ(after.state_dict().version, 1);
  EXPECT_TRUE(same(read_epoch(after).batches, cpu_batches(recipe, 1)));
}

TEST_P(Resizing, ToALongerRowJoinsWhatWasCut) {
  const Corpus corpus = upload({tokens({640})});
  const auto plan = [](Int width) {
    return PlanOptions{
        .batch_size = 1, .shuffle = false, .max_length = width, .layout = Layout::concatenated};
  };
  Loader before(corpus, plan(8));
  take(before, 16);
  Loader after(corpus, plan(128));
  after.load_state_dict(before.state_dict(), kResize);
  Rows pieces;
  for (const Batch& batch : after)
    pieces.push_back(joined({to_ints(batch.starts()), to_ints(batch.lengths())}));
  EXPECT_EQ(pieces, (Rows{{128, 128}, {256, 128}, {384, 128}, {512, 128}}));
}

TEST_P(Resizing, AppliesTheNewLimitToWhatWasDroppedOrTruncated) {
  const Ints lengths = {2, 9, 2, 9, 2, 20, 2, 2};
  const Corpus corpus = in_sources({tokens(lengths)}, {8}).to(device());
  for (const Overlong overlong : {Overlong::drop, Overlong::truncate}) {
    for (const bool mixed : {false, true}) {
      PlanOptions plan{
          .batch_size = 1, .group_by_length = false, .shuffle = false, .max_length = 4, .overlong = overlong};
      if (mixed) plan.weights = {{"0", 1}};
      Loader before(corpus, plan);
      take(before, 1);
      plan.max_length = 10;
      Loader after(corpus, plan);
      after.load_state_dict(before.state_dict(), kResize);
      const Report report = after.report();
      EXPECT_EQ(report.tokens, overlong == Overlong::drop ? 26 : 36);
      EXPECT_EQ(report.dropped_tokens + report.truncated_tokens, overlong == Overlong::drop ? 20 : 10);
    }
  }
}

TEST(Resize, GivesEachSourceItsOwnShareUnderTheNewLimit) {
  const Corpus corpus = in_sources({tokens({4, 4, 4, 4, 32, 32, 32, 32})}, {4, 4});
  PlanOptions plan{.epoch_size = 144, .batch_size = 2, .max_length = 4, .overlong = Overlong::drop};
  Loader before(corpus, plan);
  take(before, 1);
  plan.max_length = 32;
  Loader after(corpus, plan);
  after.load_state_dict(before.state_dict(), kResize);
  after.set_epoch(1);
  EXPECT_EQ(after.report().sources.at("1").tokens, 128);
}

TEST(Resize, BringsADroppedExampleBackInEachOfItsPasses) {
  const Corpus corpus = in_sources({tokens({2, 2, 2, 9})}, {4});
  for (const bool shuffle : {false, true}) {
    PlanOptions plan{.epoch_size = 60,
                     .batch_size = 1,
                     .group_by_length = false,
                     .shuffle = shuffle,
                     .max_length = 4,
                     .overlong = Overlong::drop};
    Loader before(corpus, plan);
    const Ints seen = examples_in(take(before, 1));
    plan.max_length = 9;
    Loader after(corpus, plan);
    after.load_state_dict(before.state_dict(), kResize);
    const Ints all = joined({seen, examples_in(to_host(hold_epoch(after)))});
    ASSERT_EQ(all.size(), 40U);
    for (auto pass = all.begin(); pass != all.end(); pass += 4)
      EXPECT_EQ(sorted(Ints(pass, pass + 4)), counting(4));
  }
}

TEST_P(Resizing, AStateOfVersion2SurvivesAnArchive) {
  const Corpus corpus = in_sources({tokens(skewed_lengths(60, 9))}, {20, 40}).to(device());
  PlanOptions plan{.weights = {{"0", 0.1}, {"1", 0.2}}, .batch_size = 8};
  Loader before(corpus, plan);
  take(before, 2);
  before.set_weights({{"0", 1}, {"1", 0}});
  plan.batch_size = 3;
  Loader after(corpus, plan);
  after.load_state_dict(before.state_dict(), kResize);
  after.next();
  std::stringstream stream;
  torch::save(after.state_dict(), stream);
  LoaderState state;
  torch::load(state, stream);
  EXPECT_EQ(state, after.state_dict());
  state.resizes.front().sizes["batch_size"] = "8x";
  EXPECT_TRUE(refuses([&] { after.load_state_dict(state); }, {"batch_size", "damaged"}));
}

}  // namespace
}  // namespace snugbatch::test

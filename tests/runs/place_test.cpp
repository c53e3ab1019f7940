// Where a loader stands: after single steps, after a pass that was left, and under same_every_epoch.
#include "runs/jobs.hpp"

namespace snugbatch::test {
namespace {

SNUG_BACKEND_SUITE(Place);

Recipe ten_batches() { return {{tokens(skewed_lengths(100, 20))}, {.batch_size = 10}}; }

std::vector<HostBatch> steps(Loader& loader, Int count) {
  std::vector<Batch> batches;
  while (std::ssize(batches) < count) batches.push_back(loader.next());
  return to_host(batches);
}

std::vector<HostBatch> one_pass(Loader& loader) { return to_host(hold_epoch(loader)); }

TEST_P(Place, StepsGoOnIntoTheNextEpoch) {
  const Recipe recipe = ten_batches();
  std::vector<HostBatch> expected;
  for (Int epoch = 0; epoch < 3; ++epoch)
    std::ranges::copy(cpu_batches(recipe, epoch), std::back_inserter(expected));
  Loader resident = make_loader(recipe);
  Loader streamed(make_corpus(recipe.table), recipe.plan, {}, streaming_to(device()));
  for (Loader* loader : {&resident, &streamed}) {
    EXPECT_TRUE(same(steps(*loader, 30), expected));
    EXPECT_EQ(loader->epoch(), 3);
  }
}

TEST_P(Place, APassBeginsAfterTheStepsAndAgainThereIfItIsLeft) {
  Loader loader = make_loader(ten_batches());
  const std::vector<HostBatch> whole = cpu_batches(ten_batches());
  steps(loader, 4);
  take(loader, 3);
  EXPECT_TRUE(same(one_pass(loader), without_first(whole, 4)));

  loader.set_epoch(0);
  take(loader, 3);
  EXPECT_TRUE(same(steps(loader, 7), without_first(whole, 3))) << "a step goes on from a pass that was left";

  loader.set_epoch(0);
  steps(loader, 4);
  loader.set_epoch(0);
  EXPECT_TRUE(same(one_pass(loader), whole));
}

TEST_P(Place, ALookAtAResumedLoaderLosesNothing) {
  Loader first = make_loader(ten_batches());
  steps(first, 7);
  Loader resumed = make_loader(ten_batches());
  resumed.load_state_dict(first.state_dict());
  take(resumed, 1);
  resumed.set_epoch(0);
  take(resumed, 2);
  EXPECT_TRUE(same(one_pass(resumed), steps(first, 3)));
}

// Steps, passes that are left and resumes, at random, against a number for where the loader stands.
TEST_P(Place, AnyMixOfStepsPassesAndResumes) {
  for_random_jobs(on_gpu() ? 25 : 300, 1, [](const Recipe& recipe, Random& random) {
    Loader loader = make_loader(recipe);
    const Int size = loader.size();
    Int stands = 0;  // In batches, from the start of epoch 0.
    Int pass_start = 0;
    for (Int round = 0; size > 0 && round < 6; ++round) {
      const bool by_steps = random.chance(0.5);
      const Int first = by_steps ? stands : pass_start;
      const Int count = random.between(1, size - (first % size));
      std::vector<HostBatch> expected = without_first(cpu_batches(recipe, first / size), first % size);
      expected.resize(count);
      require_success(same(by_steps ? steps(loader, count) : take(loader, count), expected), "a round");
      stands = first + count;
      const bool resumes = random.chance(0.3);
      if (by_steps || resumes || stands % size == 0) pass_start = stands;
      if (!resumes) continue;
      const LoaderState state = loader.state_dict();
      loader = make_loader(recipe);
      loader.load_state_dict(state);
    }
  });
}

TEST_P(Place, AnIteratorThrowsOnceItsPassHasBeenEnded) {
  const std::vector<std::function<void(Loader&)>> ways = {
      [](Loader& loader) { take(loader, 1); }, [](Loader& loader) { hold_epoch(loader); },
      [](Loader& loader) { loader.set_epoch(loader.epoch()); }, [](Loader& loader) { loader.next(); },
      [](Loader& loader) { loader.load_state_dict(loader.state_dict()); }};
  Loader loader = make_loader(ten_batches());
  for (const auto& end_pass : ways) {
    Loader::Iterator outer = loader.begin();
    end_pass(loader);
    EXPECT_THROW(++outer, std::runtime_error);
  }
}

TEST_P(Place, AnIteratorOutlivesItsLoaderAndEndsAfterTheLastBatch) {
  Loader::Iterator alone = make_loader(ten_batches()).begin();
  Int count = 0;
  for (; alone != Loader::end(); ++alone) ++count;
  EXPECT_EQ(count, 10);

  Loader loader = make_loader(ten_batches());
  count = 0;
  for ([[maybe_unused]] const Batch& batch : loader) {
    if (++count == 10) loader.next();  // The next epoch's, which this loop must not go on with.
  }
  EXPECT_EQ(count, 10);
}

TEST_P(Place, AnEmptyEpochHasNoNextBatch) {
  Loader loader = make_loader({{tokens({3})}, {.batch_size = 2, .drop_last = true}});
  EXPECT_TRUE(refuses([&] { loader.next(); }, {"no batch"}));
}

TEST_P(Place, SameEveryEpochKeepsBatchesAndMasksWhoeverSetsTheEpoch) {
  Recipe recipe = ten_batches();
  recipe.collate.objective = MaskedLM{.mask_id = 0, .vocab_size = 40'000};
  const std::vector<HostBatch> first = cpu_batches(recipe);
  EXPECT_FALSE(same(cpu_batches(recipe, 1), first));
  recipe.plan.same_every_epoch = true;
  Loader loader = make_loader(recipe);
  EXPECT_TRUE(same(one_pass(loader), first));
  EXPECT_TRUE(same(one_pass(loader), first));
  loader.set_epoch(9);
  take(loader, 2);
  EXPECT_TRUE(same(one_pass(loader), first));
  EXPECT_EQ(loader.epoch(), 10);
}

}  // namespace
}  // namespace snugbatch::test

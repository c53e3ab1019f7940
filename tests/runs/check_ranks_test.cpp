#include "runs/jobs.hpp"

namespace snugbatch::test {
namespace {

SNUG_BACKEND_SUITE(CheckRanks);

/// As each of the loaders' processes would call it.
void check_all(const std::vector<Loader>& loaders) {
  std::vector<std::string> sent;
  for (const Loader& loader : loaders) {
    try {
      check_ranks(loader, [&](const std::string& own) { return std::vector{sent.emplace_back(own)}; });
    } catch (const std::invalid_argument&) {  // NOLINT(bugprone-empty-catch): this round only collects.
    }
  }
  check_ranks(loaders.back(), [&](const std::string& /*own*/) { return sent; });
}

TEST_P(CheckRanks, NamesWhatDiffersOnOneRank) {
  const auto with_last = [](const std::function<void(Recipe&)>& change, Int steps = 0) {
    std::vector<Loader> loaders;
    for (Int rank = 0; rank < 3; ++rank) {
      Recipe recipe = {{tokens(skewed_lengths(40, 9))}, on_rank({.batch_size = 2}, rank, 3)};
      if (rank == 2) change(recipe);
      // The device does not count.
      loaders.emplace_back(rank == 0 ? make_corpus(recipe.table) : upload(recipe.table), recipe.plan,
                           recipe.collate);
    }
    for (Int i = 0; i < steps; ++i) loaders.back().next();
    check_all(loaders);
  };
  const auto names = [&](const std::function<void(Recipe&)>& change, const std::string& words,
                         Int steps = 0) { return refuses([&] { with_last(change, steps); }, {words}); };
  const auto nothing = [](Recipe& /*recipe*/) {};
  EXPECT_NO_THROW(with_last(nothing));
  EXPECT_TRUE(names([](Recipe& r) { r.plan.seed = 2; }, "seed is 0 on process 0 but 2 on process 2"));
  EXPECT_TRUE(names([](Recipe& r) { ++r.table.front().data.values.back(); }, "column input_ids"));
  EXPECT_TRUE(names([](Recipe& r) { r.plan.accumulation = 2; }, "accumulation"));
  EXPECT_TRUE(names([](Recipe& r) { r.plan.world_size = 4; }, "world_size"));
  EXPECT_TRUE(names([](Recipe& r) { r.collate.objective = CausalLM{}; }, "count of labels"));
  EXPECT_TRUE(names([](Recipe& r) { r.plan.rank = 1; }, "2 of the 3 processes have rank 1"));
  EXPECT_TRUE(names(nothing, "counts) is 0 on process 0 but 1", 1));
  EXPECT_TRUE(names(nothing, "epoch is 0", 7));
}

TEST_P(CheckRanks, TellsALookFromAStepAndOneProbabilityFromAnother) {
  const auto two = [](double probability) {
    std::vector<Loader> loaders;
    for (Int rank = 0; rank < 2; ++rank) {
      const MaskedLM masked{
          .mask_id = 0, .vocab_size = 40'000, .probability = rank == 0 ? 0.15 : probability};
      loaders.push_back(
          make_loader({{tokens(Ints(8, 5))}, on_rank({.batch_size = 1}, rank, 2), {.objective = masked}}));
    }
    return loaders;
  };
  EXPECT_TRUE(refuses([&] { check_all(two(0.3)); }, {"count of labels"}));
  std::vector<Loader> loaders = two(0.15);
  take(loaders[0], 1);
  loaders[1].next();
  EXPECT_TRUE(refuses([&] { check_all(loaders); }, {"a new loop starts is 0 on process 0 but 1"}));
}

TEST_P(CheckRanks, ProcessesMayShareARankIfEveryRankHasAsMany) {
  const auto of_ranks = [](const Ints& ranks) {
    std::vector<Loader> loaders;
    for (const Int rank : ranks)
      loaders.push_back(make_loader({{tokens({3, 4})}, on_rank({.batch_size = 1}, rank, 2)}));
    check_all(loaders);
  };
  EXPECT_NO_THROW(of_ranks({0, 0, 1, 1}));
  EXPECT_TRUE(refuses([&] { of_ranks({0, 0, 1}); }, {"rank 0"}));
  EXPECT_TRUE(refuses([&] { of_ranks({0}); }, {"world_size is 2"}));
}

}  // namespace
}  // namespace snugbatch::test

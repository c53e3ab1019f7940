// Giving and changing a mix's weights, and the state that holds them.
#include <limits>

#include "runs/mix_sources.hpp"

namespace snugbatch::test {
namespace {

SNUG_BACKEND_SUITE(MixWeights);

TEST_P(MixWeights, SetWeightsAppliesFromTheNextEpochThatHasNotBegun) {
  const Sources sources({100, 100});
  const PlanOptions plan{.weights = {{"0", 1}, {"1", 0}}, .batch_size = 8};
  Loader loader(sources.corpus.to(device()), plan);
  loader.set_weights({{"0", 0}, {"1", 1}});
  const Int size = loader.size();
  EXPECT_GE(to_host(loader.next()).example_ids.front(), 100);
  loader.set_weights({{"0", 1}, {"1", 0}});
  EXPECT_EQ(loader.size(), size);
  while (loader.epoch() == 0) EXPECT_GE(to_host(loader.next()).example_ids.front(), 100);
  const Epoch second = read_epoch(loader);
  EXPECT_LT(largest(examples_in(second.batches)), 100);

  loader.set_epoch(0);
  EXPECT_EQ(loader.report().sources.at("0").tokens, 0);
  loader.set_epoch(1);
  EXPECT_TRUE(same(read_epoch(loader), second));
}

TEST(MixWeight, LoadingAStateDoesNotUndoWeightsThatWereNeverUsed) {
  const Sources sources({100, 100});
  const PlanOptions plan{.weights = {{"0", 1}, {"1", 0}}, .epoch_size = 200, .batch_size = 8};
  Loader loader(sources.corpus, plan);
  loader.next();
  const LoaderState without = loader.state_dict();
  loader.set_weights({{"0", 0}, {"1", 1}}, 2);

  Loader resumed(sources.corpus, plan);
  resumed.set_weights({{"0", 0}, {"1", 5}}, 2);
  EXPECT_TRUE(refuses([&] { resumed.load_state_dict(without); }, {"epoch 2", "after loading"}));
  resumed.load_state_dict(loader.state_dict());
  EXPECT_EQ(resumed.state_dict(), loader.state_dict());
  loader.load_state_dict(without);
  EXPECT_EQ(loader.state_dict(), without);
}

TEST(MixWeight, WeightsCanBeSetAheadAndAgainAfterAResume) {
  const Sources sources({100, 100});
  const PlanOptions plan{.weights = {{"0", 1}, {"1", 0}}, .epoch_size = 200, .batch_size = 8};
  const auto schedule = [](Loader& loader) {
    loader.set_weights({{"0", 0}, {"1", 1}}, 1);
    loader.set_weights({{"0", 1}, {"1", 0}}, 3);
  };
  Loader loader(sources.corpus, plan);
  schedule(loader);
  for (const Int source : {0, 1, 1, 0, 0}) {
    Loader resumed(sources.corpus, plan);
    resumed.load_state_dict(loader.state_dict());
    schedule(resumed);
    const Epoch epoch = read_epoch(loader);
    EXPECT_EQ(epoch.report.sources.at(std::to_string(source)).tokens, epoch.report.tokens);
    EXPECT_TRUE(same(read_epoch(resumed), epoch));
  }
  EXPECT_TRUE(refuses([&] { loader.set_weights({{"0", 1}, {"1", 1}}, 4); }, {"epoch 4", "5"}));
}

TEST(MixWeight, ALoaderLoadsItsOwnStateAfterItsWeightsWereReplaced) {
  const Sources sources({30, 30});
  Loader first(sources.corpus, {.weights = {{"0", 1}, {"1", 1}}, .batch_size = 4});
  first.set_weights({{"0", 1}, {"1", 2}}, 1);
  Loader second(sources.corpus, {.weights = {{"0", 1}, {"1", 2}}, .batch_size = 4});
  second.load_state_dict(first.state_dict());
  second.set_weights({{"0", 1}, {"1", 3}}, 1);
  EXPECT_NO_THROW(second.load_state_dict(second.state_dict()));
}

TEST_P(MixWeights, SetEpochArrivesWhereStepsDo) {
  const Sources sources({150, 40});
  for (const Int batch_size : {1, 8}) {
    const PlanOptions plan{.weights = {{"0", 1}, {"1", 1}}, .epoch_size = 500, .batch_size = batch_size};
    Loader stepped(sources.corpus, plan);
    while (stepped.epoch() < 5) stepped.next();
    Loader jumped(sources.corpus.to(device()), plan);
    jumped.set_epoch(5);
    EXPECT_TRUE(same(read_epoch(jumped), read_epoch(stepped)));
    EXPECT_TRUE(refuses([&] { jumped.set_epoch(1'000'000); }, {"1000000", "load a saved state"}));
  }
}

TEST(MixWeight, NamesWhatIsWrongWithItsWeights) {
  const Corpus web = make_corpus({tokens({3, 4})});
  const Corpus corpus =
      concat({{"web", web}, {"none", make_corpus({tokens({})})}, {"blank", make_corpus({tokens({0})})}});
  EXPECT_EQ(corpus.select({"input_ids"}).sources(),
            (std::vector<std::pair<std::string, Int>>{{"web", 2}, {"none", 0}, {"blank", 1}}));
  Loader loader(corpus, {.weights = {{"web", 1}, {"none", 0}, {"blank", 0}}, .batch_size = 2});
  const auto refused = [&](const Weights& weights, const std::vector<std::string>& words) {
    EXPECT_TRUE(refuses([&] { Loader(corpus, {.weights = weights, .batch_size = 2}); }, words));
    EXPECT_TRUE(refuses([&] { loader.set_weights(weights); }, words));
  };
  refused({{"wev", 1}, {"none", 0}, {"blank", 0}}, {"'wev'", "web, none, blank"});
  refused({{"web", 1}, {"none", 0}}, {"lacks", "'blank'"});
  refused({{"web", -1}, {"none", 0}, {"blank", 0}}, {"'web'", "-1"});
  refused({{"web", std::numeric_limits<double>::quiet_NaN()}, {"none", 0}, {"blank", 0}}, {"'web'", "nan"});
  refused({{"web", 1}, {"none", 1}, {"blank", 0}}, {"'none'", "no tokens"});
  refused({{"web", 1}, {"none", 0}, {"blank", 1}}, {"'blank'", "no tokens"});
  refused({{"web", 0}, {"none", 0}, {"blank", 0}}, {"every source"});
  EXPECT_EQ(loader.state_dict().weights.size(), 1U);

  EXPECT_TRUE(
      refuses([&] { Loader(web, {.weights = {{"web", 1}}, .batch_size = 2}); }, {"no named sources"}));
  EXPECT_TRUE(
      refuses([&] { Loader(corpus, {.batch_size = 2}).set_weights({{"web", 1}}); }, {"made with weights"}));
  EXPECT_TRUE(refuses([&] { Loader(web, {.weigh_by = WeighBy::examples, .batch_size = 2}); }, {"weigh_by"}));
  EXPECT_TRUE(refuses([&] { Loader(web, {.weigh_by = WeighBy::labels, .epoch_size = 2, .batch_size = 2}); },
                      {"no token has a label"}));
  EXPECT_TRUE(refuses([&] { Loader(web, {.epoch_size = 0, .batch_size = 2}); }, {"epoch_size is 0"}));
  EXPECT_TRUE(
      refuses([&] { Loader(web, {.epoch_size = Int{1} << 40, .batch_size = 2}); }, {"lower epoch_size"}));
  EXPECT_TRUE(refuses([&] { std::ignore = concat({{"web", web}, {"web", web}}); }, {"two sources", "'web'"}));
}

TEST(MixWeight, RefusesAStateOfOtherWeightsOrADamagedOne) {
  const Sources sources({30, 30});
  PlanOptions plan{.weights = {{"0", 1}, {"1", 3}}, .batch_size = 4};
  Loader loader(sources.corpus, plan);
  const LoaderState state = loader.state_dict();
  const auto refused = [&](const std::function<void(LoaderState&)>& damage, const std::string& word) {
    LoaderState damaged = state;
    damage(damaged);
    EXPECT_TRUE(refuses([&] { loader.load_state_dict(damaged); }, {word}));
  };
  refused([](LoaderState& each) { each.walk.pop_back(); }, "walk");
  refused([](LoaderState& each) { each.walk[1] = -1; }, "walk");
  refused([](LoaderState& each) { each.walk[2] = 1; }, "walk");
  refused([](LoaderState& each) { each.weights.clear(); }, "weights");
  refused([](LoaderState& each) { each.weights[0].weights.push_back(1); }, "weights");
  refused([](LoaderState& each) { each.weights[0].weights = {3, 1}; }, "set_weights");
  plan.weights = {{"0", 0.25}, {"1", 0.75}};
  Loader(sources.corpus, plan).load_state_dict(state);
}

TEST(MixWeight, RefusesAStateThatStandsWithinTheRepeatedEndsOfAnExample) {
  Loader loader(make_corpus({tokens({45})}), {.epoch_size = 10,
                                              .batch_size = 2,
                                              .max_length = 10,
                                              .overlong = Overlong::split,
                                              .split_prefix = 3,
                                              .split_suffix = 2});
  LoaderState state = loader.state_dict();
  for (const Int drawn_tokens : {3, 43}) {
    state.walk[2] = drawn_tokens;
    EXPECT_TRUE(refuses([&] { loader.load_state_dict(state); }, {"walk is damaged"}));
  }
  state.walk[2] = 42;
  loader.load_state_dict(state);
  EXPECT_EQ(largest(to_ints(loader.next().starts())), 39);
}

TEST(MixWeight, RanksWithOtherWeightsAreFoundOut) {
  const Sources sources({30, 30});
  const PlanOptions plan{.weights = {{"0", 1}, {"1", 3}}, .batch_size = 4};
  const Loader first(sources.corpus, on_rank(plan, 0, 2));
  Loader second(sources.corpus, on_rank(plan, 1, 2));
  second.set_weights({{"0", 1}, {"1", 1}});
  const auto gather = [&](const std::string& own) {
    std::vector<std::string> all = {own};
    EXPECT_ANY_THROW(
        check_ranks(second, [&](const std::string& other) { return std::vector{all.emplace_back(other)}; }));
    return all;
  };
  EXPECT_TRUE(refuses([&] { check_ranks(first, gather); }, {"the weights"}));
}

}  // namespace
}  // namespace snugbatch::test

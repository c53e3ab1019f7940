// What docs/mixing.md promises, on corpora large enough for statistics. training_test.cpp has the random
// recipes.
#include <algorithm>
#include <cmath>
#include <limits>
#include <set>

#include "runs/jobs.hpp"

namespace snugbatch::test {
namespace {

SNUG_BACKEND_SUITE(Mixes);

/// Sources with the same kind of lengths.
struct Sources {
  explicit Sources(const Ints& sizes, Int longest = 60)
      : lengths(skewed_lengths(sum(sizes), longest)), corpus(in_sources({tokens(lengths)}, sizes)) {
    for (Int source = 0; source < std::ssize(sizes); ++source) {
      const Int first = std::ssize(source_of);
      source_of.insert(source_of.end(), sizes[source], source);
      totals.push_back(sum(Ints(lengths.begin() + first, lengths.begin() + first + sizes[source])));
    }
  }

  [[nodiscard]] Ints tokens_in(const HostBatch& batch) const {
    Ints counts(totals.size());
    for (Int i = 0; i < batch.num_examples; ++i)
      counts[source_of[batch.example_ids[i]]] += batch.lengths.at("input_ids")[i];
    return counts;
  }

  Ints lengths;
  Corpus corpus;
  Ints source_of;
  Ints totals;
};

std::vector<PlanOptions> every_layout(const Weights& weights, std::optional<Int> epoch_size) {
  std::vector<PlanOptions> plans = {{.batch_size = 16},
                                    {.max_tokens = 512, .num_buckets = 3},
                                    {.max_tokens = 512, .layout = Layout::flat},
                                    {.batch_size = 4, .max_length = 128, .layout = Layout::packed},
                                    {.batch_size = 4, .max_length = 128, .layout = Layout::concatenated}};
  for (PlanOptions& plan : plans) {
    plan.weights = weights;
    plan.epoch_size = epoch_size;
  }
  return plans;
}

TEST_P(Mixes, EachShareIsWithinOneExampleAfterAnyNumberOfEpochs) {
  const Sources sources({900, 70, 300});
  const Weights weights = {{"0", 5}, {"1", 3}, {"2", 2}};
  for (const PlanOptions& plan : every_layout(weights, 5000)) {
    Loader loader(sources.corpus.to(device()), plan);
    const Int size = loader.size();
    Ints given(3);
    for (Int epoch = 1; epoch <= (on_gpu() ? 3 : 30); ++epoch) {
      const Epoch read = read_epoch(loader);
      EXPECT_EQ(std::ssize(read.batches), size);
      for (const auto& [name, weight] : weights) {
        Int own = 0;
        for (const HostBatch& batch : read.batches) own += sources.tokens_in(batch)[std::stoi(name)];
        EXPECT_EQ(read.report.sources.at(name).tokens, own);
        const Int slack = plan.layout == Layout::concatenated ? 0 : largest(sources.lengths);
        EXPECT_LE(std::abs((given[std::stoi(name)] += own) - (epoch * 500 * static_cast<Int>(weight))),
                  slack);
      }
    }
  }
}

TEST_P(Mixes, WeightsCanCountLabelsOrExamples) {
  const Ints lengths = skewed_lengths(400, 40);
  Ints prompts = lengths;
  for (Int i = 0; i < 400; ++i) prompts[i] = i < 200 ? lengths[i] * 3 / 4 : 1;
  const Corpus corpus =
      in_sources({tokens(lengths), per_example("prompt", prompts)}, {200, 200}).to(device());
  for (const WeighBy unit : {WeighBy::labels, WeighBy::examples}) {
    Loader loader(corpus,
                  {.weights = {{"0", 3}, {"1", 1}}, .weigh_by = unit, .epoch_size = 1000, .batch_size = 1000},
                  {.objective = CausalLM{.prompt_length = "prompt"}});
    const Epoch epoch = read_epoch(loader);
    Ints labels(2);
    Ints examples(2);
    for (const Int example : examples_in(epoch.batches)) {
      labels[example / 200] += lengths[example] - std::max<Int>(prompts[example], 1);
      ++examples[example / 200];
    }
    EXPECT_EQ(epoch.report.sources.at("0").labels, labels[0]);
    EXPECT_EQ(epoch.report.sources.at("1").examples, examples[1]);
    EXPECT_DOUBLE_EQ(epoch.report.sources.at("1").passes, ratio(examples[1], 200));
    if (unit == WeighBy::examples) {
      EXPECT_EQ(examples, (Ints{750, 250}));
    } else {
      EXPECT_LE(std::abs(labels[0] - 750), 40);
      EXPECT_LE(std::abs(labels[1] - 250), 40);
    }
  }
}

TEST(Mix, ASourceThatIsDrawnThreeTimesRarelyMeetsItself) {
  const Sources sources({1000, 6000});
  const Weights weights = {{"0", 3.0 * static_cast<double>(sources.totals[0])},
                           {"1", static_cast<double>(sources.totals[1])}};
  for (const PlanOptions& plan : every_layout(weights, (3 * sources.totals[0]) + sources.totals[1] + 777)) {
    Loader loader(sources.corpus, plan);
    Int batches = 0;
    Int with_duplicate = 0;
    for (; loader.epoch() < 3; ++batches) {
      const Batch batch = loader.next();
      const Ints examples = to_ints(batch.example_ids());
      const Ints starts =
          plan.layout == Layout::concatenated ? to_ints(batch.starts()) : Ints(examples.size());
      std::set<std::pair<Int, Int>> seen;
      for (std::size_t i = 0; i < examples.size(); ++i) seen.emplace(examples[i], starts[i]);
      with_duplicate += seen.size() < examples.size() ? 1 : 0;
    }
    EXPECT_NEAR(loader.report().sources.at("0").passes, 3, 0.1);
    record_figure("batches_with_a_duplicate", ratio(with_duplicate, batches));
    EXPECT_LE(ratio(with_duplicate, batches), 0.02);
  }
}

/// The standard deviation of source 0's share of a batch.
double lumpiness(const Sources& sources, const PlanOptions& plan) {
  Loader loader(sources.corpus, plan);
  double total = 0;
  double squares = 0;
  double count = 0;
  while (loader.epoch() < 4) {
    const Ints tokens = sources.tokens_in(to_host(loader.next()));
    if (sum(tokens) < 900) continue;  // The last batch, or half of one.
    const double share = ratio(tokens[0], sum(tokens));
    total += share;
    squares += share * share;
    ++count;
  }
  return std::sqrt((squares / count) - (total * total / count / count));
}

TEST(Mix, AStepsSharesVaryNoMoreThanInAPlainShuffle) {
  const Sources sources({1700, 12'000});
  const double share = 0.3;
  // The plain shuffle has the same shares, from repeated indices.
  Ints indices = counting(12'000, 1700);
  for (Int i = 0, tokens = 0; ratio(tokens, tokens + sources.totals[1]) < share; ++i) {
    indices.push_back(i % 1700);
    tokens += sources.lengths[i % 1700];
  }
  for (PlanOptions plan : {PlanOptions{.max_tokens = 1024, .layout = Layout::flat},
                           PlanOptions{.batch_size = 8, .max_length = 128, .layout = Layout::concatenated}}) {
    plan.indices = indices;
    const double plain = lumpiness(sources, plan);
    plan.indices.reset();
    plan.weights = {{"0", share}, {"1", 1 - share}};
    const double mixed = lumpiness(sources, plan);
    record_figure("over_a_plain_shuffle", mixed / plain);
    EXPECT_LE(mixed, 1.2 * plain);
  }
}

TEST(Mix, GroupsAndPacksAboutAsWellAsAPlainEpoch) {
  const Sources sources(Ints(40, 1000));
  Weights weights;
  for (Int i = 0; i < 40; ++i) weights[std::to_string(i)] = static_cast<double>(10 + i);
  for (PlanOptions plan : every_layout(weights, {})) {
    Loader mixed(sources.corpus, plan);
    mixed.set_epoch(2);
    plan.weights = {};
    Loader plain(sources.corpus, plan);
    EXPECT_GT(mixed.report().efficiency, plain.report().efficiency - 0.06);
    // Each of the 40 or so laps ends a batch in each bucket.
    EXPECT_LT(ratio(mixed.size(), plain.size()), plan.num_buckets ? 1.15 : 1.08);
  }
}

TEST(Mix, GroupsAShortTranscriptAsWellAsAPlainEpoch) {
  const Ints words = skewed_lengths(8000, 30);
  Ints samples = skewed_lengths(8000, 200);
  for (Int i = 0; i < 8000; ++i) samples[i] += 40 * words[(i * 7) % 8000];
  const Corpus corpus = in_sources({frames(samples, {1}), tokens(words, "labels")}, {4000, 4000});
  const auto efficiency = [&](const Weights& weights) {
    Loader loader(corpus, {.weights = weights, .batch_size = 16}, {.objective = Seq2Seq{}});
    return loader.report().sequences.at("labels").efficiency;
  };
  EXPECT_GT(efficiency({{"0", 1}, {"1", 1}}), efficiency({}) - 0.06);
}

TEST(Mix, EachPassOverASourceHasAnOrderOfItsOwn) {
  Loader loader(make_corpus({tokens(Ints(100, 4))}), {.epoch_size = 200, .batch_size = 50});
  std::set<std::set<Int>> halves;
  while (loader.epoch() < 6) {
    const Ints examples = to_ints(loader.next().example_ids());
    halves.emplace(examples.begin(), examples.end());
  }
  EXPECT_EQ(halves.size(), 6U);
}

TEST(Mix, AnExampleWhoseOverlappingPartsOutgrowAnEpochIsRefusedAndNotCutShort) {
  const auto train = [](Int epoch_size) {
    Loader loader(make_corpus({tokens({45})}), {.epoch_size = epoch_size,
                                                .batch_size = 2,
                                                .max_length = 10,
                                                .overlong = Overlong::split,
                                                .split_overlap = 2});
    std::set<Int> starts;
    while (loader.epoch() < 20) {
      for (const Int start : to_ints(loader.next().starts())) starts.insert(start);
    }
    EXPECT_EQ(starts, (std::set<Int>{0, 8, 16, 24, 32, 40}));
  };
  EXPECT_TRUE(refuses([&] { train(10); }, {"make 3 batches", "raise epoch_size"}));
  train(180);
}

TEST(Mix, TheRareEpochThatEndsEarlyIsMadeUpFor) {
  const Sources sources({500, 500});
  Loader loader(sources.corpus,
                {.weights = {{"0", 1}, {"1", 1}}, .epoch_size = 1000, .max_tokens = 512, .num_buckets = 3});
  Int drawn = 0;
  for (Int epoch = 0; epoch < 100; ++epoch) {
    loader.set_epoch(epoch);
    drawn += loader.report().tokens;
  }
  EXPECT_LE(std::abs(drawn - 100'000), largest(sources.lengths));
}

TEST_P(Mixes, OfLongStreamsAreExactToTheTokenWithNoPadding) {
  const Corpus corpus = in_sources({tokens({9000, 700})}, {1, 1}).to(device());
  Loader loader(corpus, {.weights = {{"0", 3}, {"1", 1}},
                         .epoch_size = 4096,
                         .batch_size = 8,
                         .max_length = 16,
                         .layout = Layout::concatenated});
  for (Int epoch = 0; epoch < 4; ++epoch) {
    const Report report = read_epoch(loader).report;
    EXPECT_EQ(report.cells, 4096);
    EXPECT_EQ(report.batches, 32);
    EXPECT_EQ(report.sources.at("1").tokens, 1024);
    EXPECT_NEAR(report.sources.at("0").total_passes, ratio(3072 * (epoch + 1), 9000), 1e-9);
  }
}

TEST(Mix, OneStreamGetsFreshCutsInEachPass) {
  Loader loader(make_corpus({tokens({4096})}),
                {.epoch_size = 4096, .batch_size = 64, .max_length = 64, .layout = Layout::concatenated});
  std::set<Int> phases;
  for (Int epoch = 0; epoch < 8; ++epoch) phases.insert(largest(to_ints(loader.next().starts())) % 64);
  EXPECT_GE(phases.size(), 5U);
}

TEST_P(Mixes, BatchesOfOneRowNeedNoFiller) {
  const Sources sources({200, 100});
  for (const Layout layout : {Layout::padded, Layout::packed}) {
    Loader loader(sources.corpus.to(device()), {.weights = {{"0", 1}, {"1", 1}},
                                                .epoch_size = 900,
                                                .batch_size = 1,
                                                .max_length = 64,
                                                .layout = layout});
    while (loader.epoch() < 5) ASSERT_GT(loader.next().num_examples(), 0);
  }
}

TEST_P(Mixes, SetWeightsAppliesFromTheNextEpochThatHasNotBegun) {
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

TEST(Mix, LoadingAStateDoesNotUndoWeightsThatWereNeverUsed) {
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

TEST(Mix, WeightsCanBeSetAheadAndAgainAfterAResume) {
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

TEST(Mix, ALoaderLoadsItsOwnStateAfterItsWeightsWereReplaced) {
  const Sources sources({30, 30});
  Loader first(sources.corpus, {.weights = {{"0", 1}, {"1", 1}}, .batch_size = 4});
  first.set_weights({{"0", 1}, {"1", 2}}, 1);
  Loader second(sources.corpus, {.weights = {{"0", 1}, {"1", 2}}, .batch_size = 4});
  second.load_state_dict(first.state_dict());
  second.set_weights({{"0", 1}, {"1", 3}}, 1);
  EXPECT_NO_THROW(second.load_state_dict(second.state_dict()));
}

TEST(Mix, ByLabelsGoesOnWithinALongExampleAndKeepsItsObjective) {
  const Corpus corpus = in_sources({tokens({60'000, 900}), per_example("prompt", {0, 0})}, {1, 1});
  const PlanOptions plan{.weights = {{"0", 3}, {"1", 1}},
                         .weigh_by = WeighBy::labels,
                         .epoch_size = 4000,
                         .batch_size = 4,
                         .max_length = 64,
                         .layout = Layout::concatenated};
  Loader loader(corpus, plan, {.objective = CausalLM{}});
  for (Int epoch = 0; epoch < 20; ++epoch) {
    const Report report = read_epoch(loader).report;
    EXPECT_LE(std::abs(report.sources.at("0").labels - 3000), 2);
    EXPECT_EQ(report.batches, 16);
  }
  Loader other(corpus, plan, {.objective = CausalLM{.prompt_length = "prompt"}});
  EXPECT_TRUE(refuses([&] { other.load_state_dict(loader.state_dict()); }, {"labels to weigh"}));
}

TEST_P(Mixes, SetEpochArrivesWhereStepsDo) {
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

TEST_P(Mixes, CanBeTheSameEveryEpoch) {
  Loader loader(
      Sources({50, 50}).corpus.to(device()),
      {.weights = {{"0", 1}, {"1", 2}}, .epoch_size = 300, .batch_size = 4, .same_every_epoch = true});
  const Epoch first = read_epoch(loader);
  EXPECT_TRUE(same(read_epoch(loader).batches, first.batches));
}

TEST_P(Mixes, FillTheBuffersOfFixedShapes) {
  const Sources sources({300, 40});
  const PlanOptions plan{
      .weights = {{"0", 1}, {"1", 1}}, .max_tokens = 256, .num_buckets = 3, .fixed_shapes = true};
  Loader loader(sources.corpus.to(device()), plan);
  Loader reference(sources.corpus, plan);
  std::vector<Batch> buffers = loader.make_buffers();
  while (const auto bucket = loader.next_into(buffers))
    ASSERT_TRUE(same(to_host(buffers[*bucket]), to_host(reference.next())));
  EXPECT_EQ(reference.epoch(), 1);
}

TEST(Mix, NamesWhatIsWrongWithItsWeights) {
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

TEST(Mix, RefusesAStateOfOtherWeightsOrADamagedOne) {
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

TEST(Mix, RanksWithOtherWeightsAreFoundOut) {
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

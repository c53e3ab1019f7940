// What docs/mixing.md promises, on corpora large enough for statistics. training_test.cpp has the random
// recipes.
#include <algorithm>
#include <cmath>
#include <set>

#include "runs/mix_sources.hpp"

namespace snugbatch::test {
namespace {

SNUG_BACKEND_SUITE(Mixes);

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

TEST_P(Mixes, OverlappingPartsAreTheSameHoweverManyEpochsDrawThem) {
  const Corpus corpus = make_corpus({tokens({45, 7, 1000})}).to(device());
  PlanOptions plan{.batch_size = 2,
                   .max_length = 10,
                   .overlong = Overlong::split,
                   .split_overlap = 2,
                   .split_prefix = 3,
                   .split_suffix = 1};
  const auto parts_in = [](Loader& loader, std::size_t count) {
    std::multiset<Ints> parts;
    while (parts.size() < count) {
      const HostBatch batch = to_host(loader.next());
      for (Int i = 0; i < batch.num_examples; ++i)
        parts.insert(joined({{batch.example_ids[i], batch.starts[i]}, batch["input_ids"].rows()[i]}));
    }
    return parts;
  };
  plan.buckets = {10};
  plan.pad_to_bucket = true;
  Loader plain(corpus, plan);
  const std::multiset<Ints> expected = parts_in(plain, 10 + 1 + 249);
  ASSERT_EQ(plain.epoch(), 1);
  for (const Int epoch_size : {5, 30, 400}) {
    plan.epoch_size = epoch_size;
    Loader mixed(corpus, plan);
    // A little more than a pass, since a batch may hold the start of the next.
    const std::multiset<Ints> parts = parts_in(mixed, expected.size() + 1);
    EXPECT_EQ(std::set(parts.begin(), parts.end()), std::set(expected.begin(), expected.end())) << epoch_size;
    EXPECT_LE(mixed.size(), (epoch_size / 8) + 3);
  }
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

}  // namespace
}  // namespace snugbatch::test

// How much of a batch is real, against what other samplers reach.
#include <algorithm>
#include <array>
#include <functional>
#include <map>

#include "support/backend.hpp"
#include "support/files.hpp"

namespace snugbatch::test {
namespace {

constexpr Int kBatch = 32;

/// In percent, for consecutive batches of this order. Each row of `sequences` holds one sequence's lengths.
double efficiency_of(const Rows& sequences, const Ints& order) {
  Int real = 0;
  Int cells = 0;
  for (const Ints& lengths : sequences) {
    for (Int first = 0; first < std::ssize(order); first += kBatch) {
      const Int end = std::min(first + kBatch, std::ssize(order));
      Int longest = 0;
      for (Int i = first; i < end; ++i) longest = std::max(longest, lengths[order[i]]);
      cells += (end - first) * longest;
    }
    real += sum(lengths);
  }
  return ratio(100 * real, cells);
}

/// In percent, over a few epochs.
double mean_efficiency(const Corpus& corpus, const PlanOptions& plan, const CollateOptions& collate = {}) {
  constexpr Int kEpochs = 4;
  Loader loader(corpus, plan, collate);
  double total = 0;
  for (Int epoch = 0; epoch < kEpochs; ++epoch) {
    loader.set_epoch(epoch);
    total += loader.report().efficiency;
  }
  return 100 * total / kEpochs;
}

Ints sorted_by(Int count, const std::function<double(Int)>& key, Int window) {
  std::vector<std::pair<double, Int>> keyed;
  for (const Int example : Random(3).permutation(count)) keyed.emplace_back(key(example), example);
  for (Int first = 0; first < count; first += window) {
    std::sort(keyed.begin() + first, keyed.begin() + std::min(first + window, count));
  }
  Ints order;
  for (const auto& [value, example] : keyed) order.push_back(example);
  return order;
}

TEST(Efficiency, MatchesANaiveNoisySortAndBeatsSortedWindows) {
  constexpr Int kCount = 20'000;
  const Ints lengths = skewed_lengths(kCount, 120);
  const Corpus corpus = make_corpus({tokens(lengths)});
  Random random(9);
  const auto length = [&](Int example) { return ratio(lengths[example], 1); };
  const auto noisy = [&](Int example) { return length(example) * (0.9 + (0.2 * random.unit())); };
  EXPECT_NEAR(mean_efficiency(corpus, {.batch_size = kBatch, .noise = 0.1}),
              efficiency_of({lengths}, sorted_by(kCount, noisy, kCount)), 0.3);
  EXPECT_GT(mean_efficiency(corpus, {.batch_size = kBatch}),
            efficiency_of({lengths}, sorted_by(kCount, length, 50 * kBatch)));
}

/// The efficiency of sorting pairs by their longer side alone.
double by_longest_alone(const Ints& source, const Ints& target) {
  const auto longest = [&](Int example) { return ratio(std::max(source[example], target[example]), 1); };
  Random random(4);
  const auto key = [&](Int example) { return longest(example) + (random.unit() / 2); };
  return efficiency_of({source, target}, sorted_by(std::ssize(source), key, std::ssize(source)));
}

TEST(Efficiency, EverySequenceCountsInGrouping) {
  const Ints source = skewed_lengths(30'000, 30, 1);
  const Ints target = skewed_lengths(30'000, 30, 2);
  const Corpus corpus = make_corpus({tokens(source), tokens(target, "labels")});
  const double ours = mean_efficiency(corpus, {.batch_size = kBatch}, {.objective = Seq2Seq{}});
  record_figure("independent_pairs", ours);
  EXPECT_GT(ours, by_longest_alone(source, target) + 15);
}

struct Baseline {
  const char* folder;
  const char* column;
  double noisy_sort;      // Efficiency at a noise of 0.1.
  double length_grouped;  // Of transformers' LengthGroupedSampler.
  Int rows_of_512;        // By best-fit decreasing.
  Int rows_of_2048;

  [[nodiscard]] Corpus corpus() const {
    return load(test_data() / "data" / folder).select({column}).rename({{column, "input_ids"}});
  }
};

constexpr std::array<Baseline, 6> kBaselines = {{
    {"sst2_train", "input_ids", 92.9, 95.4, 1754, 439},
    {"multi30k_train", "labels", 91.5, 97.1, 1600, 399},
    {"wnut17_train", "input_ids", 90.9, 94.9, 208, 52},
    {"agnews_test", "input_ids", 90.7, 94.4, 791, 197},
    {"gsm8k_train", "input_ids", 90.7, 97.5, 2272, 560},
    {"wikitext2", "input_ids", 90.4, 92.6, 1063, 266},
}};

TEST(RealCorpora, NoisySortingMatchesItsBaselineAndTheDefaultBeatsLengthGrouping) {
  SNUG_NEEDS_TEST_DATA();
  for (const Baseline& baseline : kBaselines) {
    const double noisy = mean_efficiency(baseline.corpus(), {.batch_size = kBatch, .noise = 0.1});
    const double by_default = mean_efficiency(baseline.corpus(), {.batch_size = kBatch});
    record_figure(std::string(baseline.folder) + "_noise_0.1", noisy);
    record_figure(std::string(baseline.folder) + "_default", by_default);
    EXPECT_NEAR(noisy, baseline.noisy_sort, 0.5) << baseline.folder;
    EXPECT_GT(by_default, baseline.length_grouped) << baseline.folder;
  }
}

TEST(RealCorpora, EightBucketsReachTheOptimum) {
  SNUG_NEEDS_TEST_DATA();
  for (const auto& [folder, optimum] : {std::pair{"sst2_train", 86.1}, {"agnews_test", 91.0}}) {
    const double ours = mean_efficiency(load(test_data() / "data" / folder),
                                        {.batch_size = kBatch, .num_buckets = 8, .pad_to_bucket = true});
    record_figure(std::string(folder) + "_8_buckets", ours);
    EXPECT_NEAR(ours, optimum, 0.05) << folder;
  }
}

TEST(RealCorpora, PackingNeedsNoMoreRowsThanBestFitDecreasing) {
  SNUG_NEEDS_TEST_DATA();
  for (const Baseline& baseline : kBaselines) {
    for (const auto& [capacity, most] :
         {std::pair{512, baseline.rows_of_512}, {2048, baseline.rows_of_2048}}) {
      Loader loader(baseline.corpus(), {.batch_size = 8,
                                        .max_length = capacity,
                                        .overlong = Overlong::truncate,
                                        .layout = Layout::packed});
      const Int rows = loader.report().cells / capacity;
      record_figure(std::string(baseline.folder) + "_rows_of_" + std::to_string(capacity), ratio(rows, 1));
      EXPECT_LE(rows, most) << baseline.folder;
    }
  }
}

TEST(RealCorpora, TranslationPairsAreGroupedOnBothSides) {
  SNUG_NEEDS_TEST_DATA();
  const Corpus corpus = load(test_data() / "data/multi30k_train");
  const Ints source = to_ints(corpus.lengths());
  const Ints target = to_ints(corpus.lengths("labels"));
  const auto both = [&](Int example) { return ratio((source[example] * 1000) + target[example], 1); };
  const double exact = efficiency_of({source, target}, sorted_by(corpus.size(), both, corpus.size()));
  const double ours = mean_efficiency(corpus, {.batch_size = kBatch}, {.objective = Seq2Seq{}});
  record_figure("multi30k_pairs_default", ours);
  record_figure("multi30k_pairs_by_longest_alone", by_longest_alone(source, target));
  record_figure("multi30k_pairs_exact_sort_on_both", exact);
  EXPECT_GT(ours, by_longest_alone(source, target) + 3);
  EXPECT_GT(ours, exact - 5);
}

TEST(RealCorpora, ShortTranscriptsAreGroupedAsWellAsTheirLongAudio) {
  SNUG_NEEDS_TEST_DATA();
  const Corpus text = load(test_data() / "data/multi30k_train");
  Ints lengths = to_ints(text.lengths());
  for (Int& length : lengths) length *= 8;
  const Corpus corpus =
      make_corpus({frames(lengths, {1}), tokens(to_ints(text.lengths("labels")), "labels")});
  const std::map<std::string, PlanOptions> plans = {
      {"32_rows", {.batch_size = kBatch}},
      {"a_mix", {.weigh_by = WeighBy::examples, .epoch_size = text.size(), .batch_size = kBatch}},
      {"two_budgets", {.max_tokens_by_sequence = {{"input_features", 4096}, {"labels", 1024}}}}};
  for (const auto& [name, plan] : plans) {
    const Report report = Loader(corpus, plan, {.objective = Seq2Seq{}}).report();
    for (const char* sequence : {"input_features", "labels"}) {
      const double real = 100 * report.sequences.at(sequence).efficiency;
      record_figure("multi30k_speech_" + name + "_" + sequence, real);
      EXPECT_GE(real, 90) << sequence << " with " << name;
    }
  }
}

SNUG_BACKEND_SUITE(RealBatches);

TEST_P(RealBatches, RunFromClsToSep) {
  SNUG_NEEDS_TEST_DATA();
  const Corpus corpus = load(test_data() / "data/sst2_dev");
  Loader loader(corpus.to(device()), {.batch_size = 872, .group_by_length = false, .shuffle = false});
  const HostBatch batch = read_epoch(loader).batches.at(0);
  EXPECT_EQ(batch.num_tokens, 21'943);
  const Rows rows = batch["input_ids"].rows();
  for (std::size_t i = 0; i < rows.size(); ++i) {
    EXPECT_EQ((Ints{rows[i][0], rows[i][batch.lengths.at("input_ids")[i] - 1]}), (Ints{101, 102}));
  }
}

}  // namespace
}  // namespace snugbatch::test

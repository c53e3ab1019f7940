// Crop starts, masked words and spans come as often as the docs say. The seeds are fixed, so nothing is
// flaky.
#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "support/backend.hpp"

namespace snugbatch::test {
namespace {

SNUG_BACKEND_SUITE(Draws);

/// Whether all the outcomes came, and equally often: a chi-squared test that a fair draw fails once in
/// 30,000.
template <class Outcome>
testing::AssertionResult is_uniform(const std::vector<Outcome>& draws, Int outcomes) {
  std::map<Outcome, Int> counts;
  for (const Outcome& draw : draws) ++counts[draw];
  if (std::ssize(counts) != outcomes)
    return testing::AssertionFailure() << counts.size() << " outcomes came, not " << outcomes;
  const double mean = ratio(std::ssize(draws), outcomes);
  double sum = 0;
  for (const auto& [outcome, count] : counts) sum += std::pow(static_cast<double>(count) - mean, 2) / mean;
  // By Wilson and Hilferty, the cube root of chi-squared over its degrees of freedom is close to normal.
  const double variance = ratio(2, 9 * (outcomes - 1));
  const double z = (std::cbrt(sum / ratio(outcomes - 1, 1)) - 1 + variance) / std::sqrt(variance);
  if (z < 4) return testing::AssertionSuccess();
  return testing::AssertionFailure() << "chi-squared is " << sum << " for " << outcomes << " outcomes";
}

/// Each example's outcome in one epoch, beside its outcome in another. Fresh draws make all pairs uniform.
template <class Outcome>
std::vector<std::pair<Outcome, Outcome>> paired(const std::vector<Outcome>& one,
                                                const std::vector<Outcome>& other) {
  std::vector<std::pair<Outcome, Outcome>> pairs;
  pairs.reserve(one.size());
  for (std::size_t i = 0; i < one.size(); ++i) pairs.emplace_back(one[i], other.at(i));
  return pairs;
}

constexpr Int kExamples = 6000;

/// One batch in input order, so that row i is example i.
PlanOptions all_at_once(PlanOptions plan = {}) {
  plan.batch_size = kExamples;
  plan.group_by_length = false;
  plan.shuffle = false;
  return plan;
}

TableColumn copies(const std::string& name, const Ints& row, Int count = kExamples) {
  return ragged(name, Rows(count, row));
}

TEST_P(Draws, CropStartsAreUniformAndFreshForEachEpochExampleAndSeed) {
  for (const Int keep : {0, 2}) {
    Recipe recipe = {{copies("input_ids", counting(15))},
                     all_at_once({.max_length = 6,
                                  .overlong = Overlong::truncate,
                                  .truncation_side = Side::random,
                                  .truncation_keep = keep})};
    Loader loader = make_loader(recipe);
    const Ints starts = to_ints(loader.next().starts());
    EXPECT_TRUE(is_uniform(starts, 10));
    EXPECT_EQ(largest(starts), 9);
    EXPECT_TRUE(is_uniform(paired(starts, to_ints(loader.next().starts())), 100));
    EXPECT_TRUE(is_uniform(paired(Ints(starts.begin() + 1, starts.end()), starts), 100));
    recipe.plan.seed = 1;
    EXPECT_TRUE(is_uniform(paired(starts, to_ints(make_loader(recipe).next().starts())), 100));
  }
}

/// The choice depends only on the seed, the epoch and the example.
TEST_P(Draws, DoNotDependOnTheBatchOrTheRank) {
  const Ints lengths = skewed_lengths(60, 40);
  const Table words = {tokens(lengths), frames(lengths, {}, at::kBool, "word_starts")};
  const PlanOptions crops = {
      .max_length = 12, .overlong = Overlong::truncate, .truncation_side = Side::random};
  const auto rows_by_example = [](Recipe recipe, Int ranks, Int rows) {
    std::map<Int, Ints> all;
    recipe.plan.world_size = ranks;
    recipe.plan.batch_size = rows;
    for (recipe.plan.rank = 0; recipe.plan.rank < ranks; ++recipe.plan.rank) {
      for (const HostBatch& batch : first_epoch(recipe).batches) {
        for (Int row = 0; row < batch.num_examples; ++row) {
          Ints& ids = all[batch.example_ids[row]] = batch["input_ids"].rows()[row];
          ids.resize(batch.lengths.at("input_ids")[row]);
        }
      }
    }
    return all;
  };
  for (const Recipe& recipe :
       {Recipe{words,
               crops,
               {.objective = MaskedLM{.mask_id = 3, .vocab_size = 40'000, .word_starts = "word_starts"}}},
        Recipe{{words[0]},
               crops,
               {.objective = SpanCorruption{.first_sentinel_id = 40'000, .eos_id = 1, .density = 0.5}}}}) {
    EXPECT_EQ(rows_by_example(recipe, 3, 7), rows_by_example(recipe, 1, 60));
  }
}

TEST_P(Draws, CropsStayTheSameInAMixAndAfterAResize) {
  const Corpus corpus = upload({tokens(Ints(50, 40))});
  PlanOptions plan = {
      .batch_size = 7, .max_length = 9, .overlong = Overlong::truncate, .truncation_side = Side::random};
  const auto crops = [](Loader& loader) {
    std::set<std::pair<Int, Int>> all;
    for (const HostBatch& batch : to_host(hold_epoch(loader))) {
      for (const auto& crop : paired(batch.example_ids, batch.starts)) all.insert(crop);
    }
    return all;
  };
  Loader loader(corpus, plan);
  loader.set_epoch(3);
  const auto whole = crops(loader);
  loader.set_epoch(3);
  loader.next();

  plan.batch_size = 4;
  Loader resized(corpus, plan);
  resized.load_state_dict(loader.state_dict(), {.resize = true});
  const auto rest = crops(resized);
  EXPECT_LT(rest.size(), whole.size());
  EXPECT_TRUE(!rest.empty() && std::ranges::includes(whole, rest));

  plan.epoch_size = 50 * 9;
  Loader mix(corpus, plan);
  mix.set_epoch(3);
  EXPECT_EQ(crops(mix), whole);
}

constexpr Int kMask = 3;

/// Five words of 1, 3, 2, 1 and 4 tokens between two special ids, of which two words are chosen.
struct Sentences {
  Ints ids = {1, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 2};
  Rows words = {{1}, {2, 3, 4}, {5, 6}, {7}, {8, 9, 10, 11}};

  [[nodiscard]] Recipe recipe() const {
    return {{copies("input_ids", ids), copies("word_starts", {1, 1, 1, 0, 0, 1, 0, 1, 1, 0, 0, 0, 1})},
            all_at_once(),
            {.objective = MaskedLM{.mask_id = kMask,
                                   .vocab_size = 200,
                                   .special_ids = {1, 2},
                                   .probability = 0.4,
                                   .word_starts = "word_starts",
                                   .random_ids = std::pair{100, 105}}}};
  }

  /// For each row, the cells that have a label.
  [[nodiscard]] static Rows chosen(const Batch& batch) {
    Rows chosen;
    for (const Ints& labels : to_array(batch["labels"]).rows()) {
      chosen.emplace_back();
      for (Int cell = 0; cell < std::ssize(labels); ++cell) {
        if (labels[cell] != kIgnore) chosen.back().push_back(cell);
      }
    }
    return chosen;
  }
};

TEST_P(Draws, WordsAreChosenWholeUniformlyAndAfresh) {
  const Sentences text;
  Loader loader = make_loader(text.recipe());
  const Batch batch = loader.next();
  const Rows chosen = Sentences::chosen(batch);
  Rows pairs;
  for (std::size_t second = 0; second < text.words.size(); ++second) {
    for (std::size_t first = 0; first < second; ++first)
      pairs.push_back(joined({text.words[first], text.words[second]}));
  }
  for (const Ints& cells : chosen)
    ASSERT_EQ(std::ranges::count(pairs, cells), 1) << testing::PrintToString(cells);
  EXPECT_EQ(batch.num_labels(), std::ssize(joined(chosen)));
  EXPECT_TRUE(is_uniform(chosen, 10));
  EXPECT_TRUE(is_uniform(paired(chosen, Sentences::chosen(loader.next())), 100));
}

TEST_P(Draws, OfChosenWordsEightInTenAreMaskedOneIsRandomAndOneStays) {
  const Sentences text;
  const HostBatch batch = first_epoch(text.recipe()).batches.at(0);
  const Rows ids = batch["input_ids"].rows();
  const Rows labels = batch["labels"].rows();
  for (const Ints& word : text.words) {
    Int chosen = 0;
    Int masked = 0;
    Int kept = 0;
    Rows random;  // The ids of up to two tokens.
    for (Int row = 0; row < kExamples; ++row) {
      if (labels[row][word[0]] == kIgnore) continue;
      ++chosen;
      if (std::ranges::all_of(word, [&](Int cell) { return ids[row][cell] == kMask; })) {
        ++masked;
      } else if (std::ranges::all_of(word, [&](Int cell) { return ids[row][cell] == text.ids[cell]; })) {
        ++kept;
      } else {
        ASSERT_TRUE(std::ranges::all_of(word, [&](Int cell) { return ids[row][cell] / 5 == 20; }))
            << "row " << row;
        random.push_back({ids[row][word.front()], ids[row][word.back()]});
      }
    }
    EXPECT_NEAR(ratio(masked, chosen), 0.8, 0.033);  // Four standard deviations.
    EXPECT_NEAR(ratio(kept, chosen), 0.1, 0.025);
    EXPECT_NEAR(ratio(std::ssize(random), chosen), 0.1, 0.025);
    EXPECT_TRUE(is_uniform(random, word.size() > 1 ? 25 : 5));
  }
}

TEST_P(Draws, RandomIdsOfSingleTokensAreUniformInTheirRange) {
  const MaskedLM masked = {
      .mask_id = kMask, .vocab_size = 200, .probability = 1, .random_ids = std::pair{100, 120}};
  Ints ids =
      one_batch({copies("input_ids", Ints(10, 7))}, all_at_once(), {.objective = masked})["input_ids"].values;
  std::erase_if(ids, [](Int id) { return id == kMask || id == 7; });
  EXPECT_TRUE(is_uniform(ids, 20));
  EXPECT_EQ((Ints{std::ranges::min(ids), largest(ids)}), (Ints{100, 119}));
}

Recipe corrupted(Int tokens, double density, double mean_span, Int examples = kExamples) {
  return {{copies("input_ids", counting(tokens, 2), examples)},
          all_at_once(),
          {.objective = SpanCorruption{.first_sentinel_id = 9999,
                                       .eos_id = 1,
                                       .density = density,
                                       .mean_span = mean_span,
                                       .num_sentinels = 1000}}};
}

TEST_P(Draws, EveryPlacementOfSpansIsEquallyLikelyAndFresh) {
  // 5 tokens of noise and 7 others, each cut into 3 runs: 6 ways times 15.
  EXPECT_TRUE(
      is_uniform(to_array(make_loader(corrupted(12, 5.0 / 12, 5.0 / 3)).next()["labels"]).rows(), 90));

  Loader loader = make_loader(corrupted(8, 0.5, 2));  // 3 ways times 3.
  const Rows first = to_array(loader.next()["labels"]).rows();
  EXPECT_TRUE(is_uniform(paired(first, to_array(loader.next()["labels"]).rows()), 81));
}

TEST_P(Draws, PartsOfOneExampleDrawTheirOwnSpans) {
  Recipe recipe = corrupted(8, 0.5, 2);
  recipe.table = {ragged("input_ids", {joined(Rows(kExamples, counting(8, 2)))})};
  recipe.plan.max_length = 8;
  recipe.plan.overlong = Overlong::split;
  EXPECT_TRUE(is_uniform(to_array(make_loader(recipe).next()["labels"]).rows(), 9));
}

TEST_P(Draws, ARowOfSeveralBlocksHasItsNoiseEverywhere) {
  constexpr Int kTokens = 6000;
  const Recipe recipe = corrupted(kTokens, 0.15, 3, on_gpu() ? 3 : 20);  // 300 spans.
  EXPECT_TRUE(works(recipe, 1));
  Ints tenths = first_epoch(recipe).batches.at(0)["labels"].values;
  std::erase_if(tenths, [](Int id) { return id == 1 || id > 9000; });
  for (Int& id : tenths) id = (id - 2) * 10 / kTokens;
  for (Int tenth = 0; tenth < 10; ++tenth)
    EXPECT_NEAR(ratio(std::ranges::count(tenths, tenth), std::ssize(tenths)), 0.1, on_gpu() ? 0.04 : 0.015)
        << tenth;
}

TEST_P(Draws, SpansHaveTheLengthsOfT5) {
  const HostBatch batch = one_batch({tokens({568, 0, 1, 2, 10, 30})}, {},
                                    {.objective = SpanCorruption{.first_sentinel_id = 32'099, .eos_id = 1}});
  // 10 and 30 tokens have 1.5 and 4.5 of noise, which round to 2 and 4.
  EXPECT_EQ(batch.lengths.at("input_ids"), (Ints{512, 1, 2, 3, 10, 28}));
  EXPECT_EQ(batch.lengths.at("labels"), (Ints{114, 1, 1, 3, 4, 6}));
  EXPECT_EQ(batch.num_labels, 129);
}

}  // namespace
}  // namespace snugbatch::test

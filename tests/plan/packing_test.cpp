// Packing loses neither tokens nor space.
#include <algorithm>
#include <map>

#include "support/backend.hpp"
#include "support/files.hpp"
#include "support/oracle.hpp"

namespace snugbatch::test {
namespace {

SNUG_BACKEND_SUITE(Packing);

PlanOptions packed(Int capacity, Overlong overlong = Overlong::error) {
  return {.batch_size = 64, .max_length = capacity, .overlong = overlong, .layout = Layout::packed};
}

Int rows_of(const Corpus& corpus, const PlanOptions& options) {
  return Loader(corpus, options).report().cells / options.max_length.all.value_or(1);
}

Int best_fit_decreasing(const Ints& lengths, Int capacity, Int most_examples) {
  const Ints ascending = sorted(lengths);
  Ints room;
  Ints examples;
  for (Int i = std::ssize(ascending) - 1; i >= 0; --i) {
    std::size_t best = room.size();
    for (std::size_t row = 0; row < room.size(); ++row) {
      if (room[row] < ascending[i] || examples[row] == most_examples) continue;
      if (best == room.size() || room[row] < room[best]) best = row;
    }
    if (best == room.size()) {
      room.push_back(capacity);
      examples.push_back(0);
    }
    room[best] -= ascending[i];
    ++examples[best];
  }
  return std::ssize(room);
}

TEST_P(Packing, AnOverlongExampleIsTruncatedSplitDroppedOrNamed) {
  const Table table = {tokens({7, 3, 2})};
  const Report truncated = first_epoch({table, packed(5, Overlong::truncate)}).report;
  EXPECT_EQ((Ints{truncated.cells, truncated.tokens, truncated.truncated_tokens}), (Ints{10, 10, 2}));
  const Report split = first_epoch({table, packed(5, Overlong::split)}).report;
  EXPECT_EQ((Ints{split.cells, split.tokens, split.examples}), (Ints{15, 12, 3}));
  const Report dropped = first_epoch({table, packed(5, Overlong::drop)}).report;
  EXPECT_EQ((Ints{dropped.cells, dropped.dropped_examples, dropped.dropped_tokens}), (Ints{5, 1, 7}));
  EXPECT_TRUE(refuses([&] { make_loader({table, packed(5)}).set_epoch(0); }, {"example 0", "7", "5"}));
}

TEST_P(Packing, NeedsNoMoreRowsThanBestFitDecreasing) {
  Random random(11);
  for (int round = 0; round < (on_gpu() ? 8 : 400); ++round) {
    const Int capacity = random.pick<Int>({1, 10, 64, 101, 1000});
    const Int shortest = random.pick<Int>({0, 1, capacity / 4});
    const Int longest = random.between(shortest, capacity);
    Ints lengths(random.between(1, 300));
    for (Int& length : lengths) length = random.between(shortest, longest);
    ASSERT_LE(rows_of(upload({tokens(lengths)}), packed(capacity)),
              best_fit_decreasing(lengths, capacity, -1))
        << "capacity " << capacity << ", lengths " << testing::PrintToString(lengths);
  }
}

TEST_P(Packing, ALimitOnExamplesInARowCostsNoMoreThanItMust) {
  const Ints lengths = skewed_lengths(500, 64);
  const Corpus corpus = upload({tokens(lengths)});
  for (const Int most : {1, 2, 3, 6}) {
    PlanOptions options = packed(64);
    options.max_examples_per_row = most;
    // Rows with equal room may hold unequal numbers, and either is a best fit.
    EXPECT_NEAR(ratio(rows_of(corpus, options), best_fit_decreasing(lengths, 64, most)), 1, 0.02) << most;
  }
}

TEST_P(Packing, WithoutShufflingRowsComeLongestFirst) {
  const HostBatch batch = one_batch({tokens({2, 6, 3, 5, 4})}, packed(8));
  EXPECT_EQ(batch.example_ids, (Ints{1, 0, 3, 2, 4}));
  EXPECT_EQ(batch["cu_seq_lens_q"].values, (Ints{0, 6, 8, 13, 16, 20, 24}));
}

TEST_P(Packing, RowsAreDealtAnewAndShuffledEachEpoch) {
  const Recipe recipe = with_token_numbers({{tokens(skewed_lengths(3000, 30))}, packed(32)});
  Loader loader = make_loader(recipe);
  std::map<std::vector<Piece>, Int> times_seen;
  Rows leading_lengths(2);
  for (Ints& leading : leading_lengths) {
    for (const HostBatch& batch : read_epoch(loader).batches) {
      for (std::vector<Piece> row : placement_of(recipe, batch)) {
        leading.push_back(recipe.table[0].length(row.front().example));
        std::ranges::sort(row);
        if (row.size() > 1) ++times_seen[row];
      }
    }
  }
  const Int repeats = std::ranges::count_if(times_seen, [](const auto& row) { return row.second > 1; });
  EXPECT_LT(repeats, std::ssize(times_seen) / 50);
  EXPECT_NE(leading_lengths[0], leading_lengths[1]);
  EXPECT_EQ(sorted(leading_lengths[0]), sorted(leading_lengths[1]));
}

TEST(PackingAtScale, LargeWikipediaHistogram) {
  SNUG_NEEDS_TEST_DATA();
  const Ints histogram = parse_numbers(read_json(test_data() / "data/wikipedia_512.json").at("histogram"));
  Ints offsets = {0};
  for (std::size_t i = 0; i < histogram.size(); i += 2) {
    for (Int copy = 0; copy < histogram[i + 1]; ++copy) offsets.push_back(offsets.back() + histogram[i]);
  }
  ASSERT_EQ(offsets.back(), 4'164'796'173);
  const TemporaryFolder folder;
  folder.write("input_ids.offsets.npy", npy(offsets));
  folder.write_sparse("input_ids.npy", npy_header("|u1", {offsets.back()}), offsets.back());

  const Report report = Loader(load(folder.path()), packed(512)).report();
  record_figure("wikipedia_rows", ratio(report.cells, 512));
  EXPECT_EQ(report.examples, 16'279'552);
  EXPECT_EQ(report.tokens, offsets.back());
  EXPECT_LE(report.cells / 512, 8'138'483);
}

}  // namespace
}  // namespace snugbatch::test

// Buckets, and the fixed shapes that they allow.
#include <algorithm>
#include <bit>
#include <limits>
#include <set>

#include "support/backend.hpp"

namespace snugbatch::test {
namespace {

SNUG_BACKEND_SUITE(Buckets);

TEST_P(Buckets, BoundsAreInclusiveAndNoBatchSpansTwo) {
  const Table table = {tokens({5, 4, 7, 1, 3, 6})};
  PlanOptions options = {.batch_size = 8, .group_by_length = false, .shuffle = false, .buckets = {4, 9, 20}};
  EXPECT_EQ(first_epoch({table, options}).examples(), (Rows{{1, 3, 4}, {0, 2, 5}}));
  EXPECT_EQ(first_epoch({table, options}).shapes(), (Rows{{3, 4}, {3, 7}}));
  options.pad_to_bucket = true;
  EXPECT_EQ(first_epoch({table, options}).shapes(), (Rows{{3, 4}, {3, 9}}));
}

TEST_P(Buckets, EachHasItsOwnBatchSize) {
  const Table table = {tokens({2, 2, 2, 2, 2, 2, 9, 9, 9, 9})};
  const Rows shapes = {{3, 2}, {3, 2}, {2, 9}, {2, 9}};
  EXPECT_EQ(
      first_epoch({table, {.shuffle = false, .buckets = {4, 9}, .bucket_batch_sizes = {3, 2}}}).shapes(),
      shapes);
  // There are only two lengths, so the last two sizes apply.
  EXPECT_EQ(
      first_epoch({table, {.shuffle = false, .num_buckets = 3, .bucket_batch_sizes = {6, 3, 2}}}).shapes(),
      shapes);
}

TEST_P(Buckets, OneBucketPadsEverythingToTheLongest) {
  const Epoch epoch =
      first_epoch({{tokens({1, 2, 11, 3, 4, 5})},
                   {.batch_size = 2, .group_by_length = false, .num_buckets = 1, .pad_to_bucket = true}});
  EXPECT_EQ(epoch.shapes(), Rows(3, {2, 11}));
}

TEST_P(Buckets, FixedShapesHoldInLastBatchesToo) {
  const Recipe recipe = {{tokens(counting(250, 1))},
                         {.max_tokens = 1024, .buckets = {64, 128, 256}, .fixed_shapes = true}};
  const Epoch epoch = first_epoch(recipe);
  const Rows shapes = epoch.shapes();
  EXPECT_EQ(std::set(shapes.begin(), shapes.end()), (std::set<Ints>{{16, 64}, {8, 128}, {4, 256}}));
  EXPECT_EQ(epoch.report.shapes, 3);
  EXPECT_TRUE(works(recipe));
}

/// The fewest cells over every choice of at most `buckets` widths among the rounded lengths.
Int fewest_cells(const Ints& lengths, Int buckets, Int multiple) {
  std::set<Int> distinct;
  for (const Int length : lengths) distinct.insert(round_up(std::max<Int>(length, 1), multiple));
  const Ints widths(distinct.begin(), distinct.end());
  Int fewest = std::numeric_limits<Int>::max();
  // The highest bit is always set, since the widest has to be chosen.
  for (unsigned choice = 1U << (widths.size() - 1); choice < 1U << widths.size(); ++choice) {
    if (std::popcount(choice) > buckets) continue;
    Int cells = 0;
    for (const Int length : lengths) {
      unsigned i = 0;
      while (widths[i] < length || ((choice >> i) & 1U) == 0) ++i;
      cells += widths[i];
    }
    fewest = std::min(fewest, cells);
  }
  return fewest;
}

TEST_P(Buckets, ChosenWidthsMatchBruteForce) {
  Random random(5);
  for (int round = 0; round < (on_gpu() ? 10 : 500); ++round) {
    Ints lengths;
    for (Int distinct = random.between(1, 11); distinct > 0; --distinct) {
      const Int copies = random.between(1, 9);
      lengths.insert(lengths.end(), copies, random.between(0, 90));
    }
    const Int buckets = random.between(1, 6);
    const Int multiple = random.pick<Int>({1, 1, 3, 8});
    const PlanOptions options = {
        .batch_size = 4, .num_buckets = buckets, .pad_to_bucket = true, .pad_to_multiple_of = multiple};
    ASSERT_EQ(plan(lengths, options).report.cells, fewest_cells(lengths, buckets, multiple))
        << buckets << " buckets, multiple " << multiple << ", lengths " << testing::PrintToString(lengths);
  }
}

/// The widths of the cheapest buckets for sorted lengths, by trying every start of every bucket. Ties go to
/// the earliest start.
Ints plain_widths(const Ints& lengths, Int buckets) {
  const Int count = std::ssize(lengths);
  constexpr Int kNever = std::numeric_limits<Int>::max() / 2;
  Rows cells(buckets + 1, Ints(count + 1, kNever));
  Rows starts(buckets + 1, Ints(count + 1));
  cells[0][0] = 0;
  for (Int bucket = 1; bucket <= buckets; ++bucket) {
    for (Int end = 1; end <= count; ++end) {
      if (end < count && lengths[end] == lengths[end - 1]) continue;
      for (Int start = 0; start < end; ++start) {
        const Int total = cells[bucket - 1][start] + ((end - start) * lengths[end - 1]);
        if (total >= cells[bucket][end]) continue;
        cells[bucket][end] = total;
        starts[bucket][end] = start;
      }
    }
  }
  Ints widths;
  for (Int bucket = buckets, end = count; bucket > 0; end = starts[bucket--][end])
    widths.insert(widths.begin(), lengths[end - 1]);
  return widths;
}

// A saved state resumes on the same plan only if ties always go the same way.
TEST_P(Buckets, TiesAmongChosenWidthsGoToTheNarrower) {
  Random random(6);
  for (int round = 0; round < (on_gpu() ? 10 : 300); ++round) {
    const Int distinct = random.between(1, 40);
    const Int most_gap = random.pick<Int>({1, 1, 2, 50});  // Even gaps and counts give many ties.
    const Int most_copies = random.pick<Int>({1, 1, 2, 5});
    Ints lengths;
    for (Int i = 0, length = 0; i < distinct; ++i) {
      length += random.between(1, most_gap);
      lengths.insert(lengths.end(), random.between(1, most_copies), length);
    }
    const Int buckets = random.between(1, distinct);
    const PlanOptions options = {.batch_size = 1000, .shuffle = false, .num_buckets = buckets};
    Ints widths;
    for (const Ints& shape : first_epoch({{tokens(lengths)}, options}).shapes()) widths.push_back(shape[1]);
    ASSERT_EQ(widths, plain_widths(lengths, buckets)) << testing::PrintToString(lengths);
  }
}

TEST_P(Buckets, ChosenWidthsDivideManyEvenLengthsEvenly) {
  const Int each = on_gpu() ? 4 : 4096;
  constexpr Int kBuckets = 256;
  const PlanOptions options = {.batch_size = 512, .num_buckets = kBuckets, .pad_to_bucket = true};
  EXPECT_EQ(plan(counting(each * kBuckets, 1), options).report.cells,
            each * each * kBuckets * (kBuckets + 1) / 2);
}

TEST_P(Buckets, ChosenWidthsFitWhatIsLeftAfterIndicesAndTruncation) {
  const Epoch epoch = first_epoch({{tokens({3, 50, 7, 3, 90, 2})},
                                   {.indices = Ints{0, 1, 3, 4},
                                    .batch_size = 8,
                                    .shuffle = false,
                                    .max_length = 20,
                                    .overlong = Overlong::truncate,
                                    .num_buckets = 2,
                                    .pad_to_bucket = true}});
  EXPECT_EQ(epoch.shapes(), (Rows{{2, 3}, {2, 20}}));
}

}  // namespace
}  // namespace snugbatch::test

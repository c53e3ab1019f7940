// A state must not resume under options that give other batches.
#include <gtest/gtest.h>

#include "host_runtime.hpp"
#include "snugbatch/detail/batcher.hpp"

namespace snugbatch::detail {
namespace {

std::map<std::string, std::string> fingerprint_of(const PlanOptions& options) {
  HostRuntime runtime(1);
  const CorpusData corpus = with_sources(corpus_of(40, 100, runtime), {{"a", 10}, {"b", 30}});
  return Batcher(corpus, options, {}, {}, {}, host_runtimes()).state().fingerprint;
}

TEST(Fingerprint, HasEveryOptionThatShapesThePlan) {
  PlanOptions options;
  // A new field stops this from compiling. Name it here, count it, and give it a line below.
  auto& [indices, weights, weigh_by, epoch_size, batch_size, max_tokens, max_tokens_by_sequence,
         quadratic_length, batch_size_multiple_of, group_by_length, noise, sort_window, shuffle, seed,
         largest_first, drop_last, max_length, overlong, truncation_side, truncation_keep, split_overlap,
         split_prefix, split_suffix, buckets, num_buckets, bucket_batch_sizes, pad_to_bucket, fixed_shapes,
         short_segments, pad_to_multiple_of, pad_to_multiple_of_by_sequence, layout, max_examples_per_row,
         rank, world_size, accumulation, attention_break_even, context_rank, context_size, same_every_epoch] =
      options;
  constexpr int kFields = 40;

  int fields = 0;
  // Whether setting one field of `base` changes the fingerprint.
  const auto changes = [&](const PlanOptions& base, auto& field, const auto& value) {
    ++fields;
    options = base;
    field = value;
    return fingerprint_of(options) != fingerprint_of(base);
  };
  const PlanOptions usual{.batch_size = 4, .max_tokens = 1000};
  const PlanOptions cut{.batch_size = 4, .max_length = 5, .overlong = Overlong::truncate};
  const PlanOptions bucketed{.batch_size = 4, .buckets = {5, 9}};
  const PlanOptions packed{.batch_size = 4, .max_length = 16, .layout = Layout::packed};

  EXPECT_TRUE(changes(usual, indices, Ints{1, 2}));
  EXPECT_TRUE(changes(usual, weights, Weights{{"a", 1}, {"b", 2}}));  // The state has their values.
  EXPECT_TRUE(changes({.epoch_size = 20, .batch_size = 4}, weigh_by, WeighBy::examples));
  EXPECT_TRUE(changes({.epoch_size = 20, .batch_size = 4}, epoch_size, 21));
  EXPECT_TRUE(changes(usual, batch_size, 5));
  EXPECT_TRUE(changes(usual, max_tokens, 999));
  EXPECT_TRUE(changes(usual, quadratic_length, 64));
  EXPECT_TRUE(changes(usual, batch_size_multiple_of, 2));
  EXPECT_TRUE(changes(usual, group_by_length, false));
  EXPECT_TRUE(changes(usual, noise, 0.5));
  EXPECT_TRUE(changes(usual, sort_window, 8));
  EXPECT_TRUE(changes(usual, shuffle, false));
  EXPECT_TRUE(changes(usual, seed, 1U));
  EXPECT_TRUE(changes(usual, largest_first, true));
  EXPECT_TRUE(changes(usual, drop_last, true));
  EXPECT_TRUE(changes(cut, max_length, 6));
  EXPECT_TRUE(changes(cut, overlong, Overlong::split));
  EXPECT_TRUE(changes(cut, truncation_side, Side::left));
  EXPECT_TRUE(changes(cut, truncation_keep, 1));
  const PlanOptions split{.batch_size = 4, .max_length = 5, .overlong = Overlong::split};
  EXPECT_TRUE(changes(split, split_overlap, 1));
  EXPECT_TRUE(changes(split, split_prefix, 1));
  EXPECT_TRUE(changes(split, split_suffix, 1));
  using BySequence = std::map<std::string, Int>;
  EXPECT_TRUE(changes(usual, max_tokens_by_sequence, BySequence{{"input_ids", 1000}}));
  EXPECT_TRUE(changes(usual, pad_to_multiple_of_by_sequence, BySequence{{"input_ids", 2}}));
  EXPECT_TRUE(changes(bucketed, buckets, Ints{4, 9}));
  EXPECT_TRUE(changes(usual, num_buckets, 2));
  EXPECT_TRUE(changes(bucketed, bucket_batch_sizes, Ints{3, 2}));
  EXPECT_TRUE(changes(bucketed, pad_to_bucket, true));
  EXPECT_TRUE(changes(packed, fixed_shapes, true));
  EXPECT_TRUE(changes(usual, pad_to_multiple_of, 2));
  EXPECT_TRUE(changes({.batch_size = 4, .group_by_length = true}, layout, Layout::flat));
  EXPECT_TRUE(changes(packed, max_examples_per_row, 2));
  EXPECT_TRUE(
      changes({.max_tokens = 99, .fixed_shapes = true, .layout = Layout::flat}, short_segments, true));
  EXPECT_TRUE(changes(usual, attention_break_even, 99));
  EXPECT_TRUE(changes({.batch_size = 4, .pad_to_multiple_of = 4}, context_size, 2));
  EXPECT_TRUE(changes(usual, same_every_epoch, true));

  // A resumed job may change these.
  EXPECT_FALSE(changes({.batch_size = 4, .world_size = 2}, rank, 1));
  EXPECT_FALSE(changes(usual, world_size, 2));
  EXPECT_FALSE(changes(usual, accumulation, 2));
  EXPECT_FALSE(changes({.batch_size = 4, .context_size = 2}, context_rank, 1));
  EXPECT_EQ(fields, kFields);
}

}  // namespace
}  // namespace snugbatch::detail

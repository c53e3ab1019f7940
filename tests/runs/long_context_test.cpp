// Balance by attention, context ranks and short segments. training_test.cpp has their random recipes.
#include <algorithm>
#include <cmath>
#include <numbers>

#include "runs/jobs.hpp"

namespace snugbatch::test {
namespace {

SNUG_BACKEND_SUITE(LongContext);

/// With a median of `median`, and a sigma of 1.5.
Ints log_normal_lengths(Int count, double median, Int longest) {
  Random random(1);
  Ints lengths;
  for (Int i = 0; i < count; ++i) {
    const double radius = std::sqrt(-2 * std::log(1 - random.unit()));
    const double normal = radius * std::cos(2 * std::numbers::pi * random.unit());
    lengths.push_back(std::clamp<Int>(std::llround(median * std::exp(1.5 * normal)), 1, longest));
  }
  return lengths;
}

/// The slowest rank's cost over the mean, summed over the steps.
double imbalance(const Corpus& corpus, const PlanOptions& plan, Int break_even) {
  Ints slowest;
  Int total = 0;
  for (Int rank = 0; rank < plan.world_size; ++rank) {
    Loader loader(corpus, on_rank(plan, rank, plan.world_size));
    slowest.resize(loader.size());
    for (Int& most : slowest) {
      Int cost = 0;
      for (const Int length : to_ints(loader.next()["cu_seq_lens_q"].diff()))
        cost += length * (break_even + length);
      most = std::max(most, cost);
      total += cost;
    }
  }
  return ratio(sum(slowest) * plan.world_size, total);
}

// Rows of 32,768 with q = 24,576, made 32 times smaller.
TEST(Balance, RanksCostTheSameWithAttention) {
  constexpr Int kWidth = 1024;
  constexpr Int kBreakEven = 768;
  const Corpus corpus = in_sources({tokens(log_normal_lengths(20'000, 31, kWidth))}, {15'000, 5000});
  for (PlanOptions plan :
       {PlanOptions{.max_tokens = kWidth, .max_length = kWidth, .layout = Layout::packed},
        PlanOptions{.max_tokens = kWidth, .layout = Layout::flat},
        PlanOptions{.max_tokens = kWidth, .fixed_shapes = true, .layout = Layout::flat},
        PlanOptions{
            .max_tokens = kWidth, .max_length = kWidth, .fixed_shapes = true, .layout = Layout::concatenated},
        PlanOptions{.weights = {{"0", 1}, {"1", 1}},
                    .max_tokens = kWidth,
                    .max_length = kWidth,
                    .layout = Layout::concatenated}}) {
    plan.world_size = 8;
    const double before = imbalance(corpus, plan, kBreakEven);
    plan.attention_break_even = kBreakEven;
    const double after = imbalance(corpus, plan, kBreakEven);
    record_figure("slowest_over_mean_before", before);
    record_figure("slowest_over_mean", after);
    EXPECT_GT(before, 1.15);
    EXPECT_LE(after, 1.02);
  }
}

TEST_P(LongContext, RanksGetTheCpusBalancedBatches) {
  const Corpus corpus = make_corpus({tokens(log_normal_lengths(300, 9, 64))});
  for (const Layout layout : {Layout::flat, Layout::packed, Layout::concatenated}) {
    const PlanOptions plan{
        .max_tokens = 64, .max_length = 64, .layout = layout, .world_size = 4, .attention_break_even = 48};
    Loader resident(corpus.to(device()), plan);
    Loader streamed(corpus, plan, {}, {.device = at::kCPU, .stream_bytes = 8000});
    EXPECT_TRUE(same(read_epoch(resident), read_epoch(streamed)));
  }
}

TEST_P(LongContext, RanksGetTheZigzagOfEachExample) {
  const Corpus corpus = upload({ragged("input_ids", {{1, 2, 3, 4, 5}, {6, 7, 8}})});
  const Rows ids = {{1, 2, 0, 0, 6, 0}, {3, 4, 5, 0, 7, 8}};
  const Rows labels = {{2, 3, kIgnore, kIgnore, 7, kIgnore}, {4, 5, kIgnore, kIgnore, 8, kIgnore}};
  const Rows positions = {{0, 1, 4, 4, 0, 3}, {2, 3, 4, 4, 1, 2}};
  for (const Int rank : {0, 1}) {
    Loader loader(
        corpus,
        {.batch_size = 2, .shuffle = false, .layout = Layout::flat, .context_rank = rank, .context_size = 2},
        {.objective = CausalLM{}});
    const HostBatch batch = to_host(loader.next());
    EXPECT_EQ(batch["input_ids"].values, ids[rank]);
    EXPECT_EQ(batch["shift_labels"].values, labels[rank]);
    EXPECT_EQ(batch["position_ids"].values, positions[rank]);
    EXPECT_EQ(batch["cu_seq_lens_k"].values, (Ints{0, 5, 8}));
    EXPECT_EQ(batch["cu_seq_lens_k_padded"].values, (Ints{0, 8, 12}));
    EXPECT_EQ(batch.labels_in_step, 6);
    EXPECT_EQ(loader.report().tokens, 8);
    EXPECT_EQ(loader.report().cells, 12);
  }
}

TEST_P(LongContext, ARankAllocatesOnlyItsShare) {
  const Corpus corpus = upload({tokens({400'000})});
  const Batch batch = Loader(corpus, {.batch_size = 1, .layout = Layout::flat, .context_size = 2}).next();
  EXPECT_EQ(batch["input_ids"].storage().nbytes(), 200'000 * sizeof(Int));
}

TEST(Context, RefusesWhatItCannotDo) {
  const Corpus corpus = make_corpus({tokens({3, 4})});
  const auto refused = [&](const PlanOptions& plan, const std::vector<std::string>& words) {
    EXPECT_TRUE(refuses([&] { Loader(corpus, plan); }, words));
  };
  refused({.batch_size = 1, .context_size = 0}, {"context_size is 0"});
  refused({.batch_size = 1, .context_rank = 2, .context_size = 2}, {"context_rank is 2"});
  refused({.batch_size = 1, .max_length = 16, .layout = Layout::packed, .context_size = 3},
          {"6 equal chunks", "max_length is 16"});
  refused({.batch_size = 1, .shuffle = false, .attention_break_even = 8},
          {"attention_break_even", "shuffle"});
  refused({.batch_size = 1, .attention_break_even = 0}, {"attention_break_even is 0"});
  refused({.max_tokens = 8, .short_segments = true, .layout = Layout::flat},
          {"short_segments", "fixed_shapes"});

  refused({.max_tokens = 4, .layout = Layout::flat, .context_size = 3}, {"max_tokens is 4"});
  const Corpus pairs = make_corpus({tokens({3}), ragged("labels", {{1, 2}})});
  EXPECT_TRUE(refuses([&] { Loader(pairs, {.batch_size = 1, .context_size = 2}, {.objective = Seq2Seq{}}); },
                      {"decoder_start_id"}));

  const Batch batch = Loader(corpus, {.batch_size = 2, .layout = Layout::flat, .context_size = 2}).next();
  EXPECT_TRUE(
      refuses([&] { std::ignore = batch.unpad(batch["input_ids"]); }, {"unpad needs whole examples"}));
  EXPECT_TRUE(
      refuses([&] { std::ignore = segment_mask(batch, true); }, {"segment_mask needs whole examples"}));
  EXPECT_TRUE(refuses([&] { std::ignore = block_mask(batch, {}); }, {"block_mask needs whole examples"}));
}

TEST(Context, CheckRanksWantsEveryShare) {
  const Corpus corpus = make_corpus({tokens({3, 4})});
  const auto check = [&](const Ints& context_ranks) {
    std::vector<std::string> all;
    for (const Int rank : context_ranks) {
      const Loader loader(corpus, {.batch_size = 1, .context_rank = rank, .context_size = 2});
      EXPECT_ANY_THROW(
          check_ranks(loader, [&](const std::string& own) { return std::vector{all.emplace_back(own)}; }));
    }
    check_ranks(Loader(corpus, {.batch_size = 1}), [&](const std::string& /*own*/) { return all; });
  };
  EXPECT_NO_THROW(check({1, 0}));
  EXPECT_TRUE(refuses([&] { check({0, 0}); }, {"context_rank 0", "missed"}));
}

/// The thread blocks that FlashAttention 2 launches for each head, over an epoch.
Int flash_blocks(Loader loader) {
  Int blocks = 0;
  for (const Batch& batch : loader)
    blocks += round_up(batch.max_length_q(), 128) / 128 * (batch["cu_seq_lens_q"].numel() - 1);
  return blocks;
}

TEST(ShortSegments, KeepFlashAttentionsBlocksNearThoseOfFreeShapes) {
  const Corpus corpus = in_sources({tokens(skewed_lengths(20'000, 560))}, {10'000, 10'000});
  for (const Weights& weights : {Weights{}, Weights{{"0", 1}, {"1", 3}}}) {
    PlanOptions plan{.weights = weights, .max_tokens = 16'384, .layout = Layout::flat};
    const Int free = flash_blocks({corpus, plan});
    const Int batches = Loader(corpus, plan).size();
    plan.fixed_shapes = true;
    EXPECT_GT(flash_blocks({corpus, plan}), 100 * free);
    plan.short_segments = true;
    EXPECT_LT(flash_blocks({corpus, plan}), 4 * free);
    EXPECT_EQ(Loader(corpus, plan).size(), batches);
  }
}

}  // namespace
}  // namespace snugbatch::test

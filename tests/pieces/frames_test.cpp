// The ways in which frames reach a corpus, and sizes that the random recipes lack.
#include <ATen/Parallel.h>
#include <ATen/ops/ones.h>

#include "runs/jobs.hpp"

namespace snugbatch::test {
namespace {

SNUG_BACKEND_SUITE(Frames);

// Odd sizes leave every source and destination at another alignment, and a batch takes several blocks.
TEST_P(Frames, OfEveryDtypeAndAlignmentFollowTheDocs) {
  for (const at::ScalarType dtype : {at::kBool, at::kByte, at::kChar, at::kShort, at::kInt, at::kLong,
                                     at::kHalf, at::kBFloat16, at::kFloat, at::kDouble}) {
    const Table table = {frames({0, 431, 1, 77, 300, 2, 0, 19}, {13}, dtype)};
    EXPECT_TRUE(works({table, {.batch_size = 5}, {.pad_id = 7}}, 1));
    EXPECT_TRUE(works({table,
                       {.batch_size = 5,
                        .max_length = 100,
                        .overlong = Overlong::split,
                        .split_overlap = 9,
                        .split_prefix = 3,
                        .split_suffix = 2,
                        .layout = Layout::flat}},
                      1));
  }
}

TEST_P(Frames, OfManyShortExamplesOrFewLargeOnesFollowTheDocs) {
  for (const Layout layout : {Layout::padded, Layout::flat}) {
    const CollateOptions left = {.padding_side = Side::left};
    EXPECT_TRUE(works({{frames(skewed_lengths(3000, 4), {}, at::kHalf, "input_values")},
                       {.batch_size = 2000, .layout = layout},
                       left},
                      1));
    EXPECT_TRUE(works({{frames({3, 1, 2}, {101, 199})}, {.batch_size = 2, .layout = layout}, left}, 1));
  }
}

// A thread's share of a batch begins and ends within rows.
TEST(Threads, ShareFramesWordsAndSpansWithoutChangingThem) {
  const Ints lengths = skewed_lengths(900, 700);
  const PlanOptions whole = {.batch_size = 900};
  const MaskedLM words = {.mask_id = 3, .vocab_size = 40'000, .word_starts = "word_starts"};
  const int usual = at::get_num_threads();
  for (const Recipe& recipe :
       {Recipe{{frames(lengths, {8})}, {.batch_size = 900, .layout = Layout::flat}},
        Recipe{{tokens(lengths), frames(lengths, {}, at::kBool, "word_starts")}, whole, {.objective = words}},
        Recipe{{tokens(lengths)},
               whole,
               {.objective = SpanCorruption{.first_sentinel_id = 40'000, .eos_id = 1}}}}) {
    at::set_num_threads(1);
    const std::vector<HostBatch> alone = cpu_batches(recipe);
    at::set_num_threads(3);
    EXPECT_TRUE(same(cpu_batches(recipe), alone));
  }
  at::set_num_threads(usual);
}

TEST_P(Frames, ComeAsTensorsForEachExampleWhateverTheirStrides) {
  const TableColumn column = frames({3, 0, 5, 1}, {2, 4});
  const at::Tensor values = to_tensor(column.data);
  std::vector<at::Tensor> rows = values.split_with_sizes(column.lengths());
  rows[2] = rows[2].transpose(0, 2).contiguous().transpose(0, 2);
  Loader loader(Corpus({{"input_features", rows}}).to(device()), {.batch_size = 3});
  EXPECT_TRUE(same(read_epoch(loader).batches, cpu_batches({{column}, {.batch_size = 3}})));
}

TEST_P(Frames, ComeAsPaddedArraysWithAMask) {
  for (const Ints& shape : {Ints{}, Ints{4}}) {
    const Table table = {frames({3, 5, 1}, shape), frames({3, 5, 1}, {2}, at::kHalf, "logits")};
    const HostBatch left =
        one_batch(table, {}, {.pad_values = {{"input_features", 9}}, .padding_side = Side::left});
    std::vector<Column> columns;
    for (const char* name : {"input_features", "logits", "attention_mask"})
      columns.emplace_back(name, to_tensor(left[name], device()));
    Loader loader(Corpus(columns, {{"logits", Role::per_token}}), {.batch_size = 2});
    EXPECT_TRUE(same(read_epoch(loader).batches, cpu_batches({table, {.batch_size = 2}})));
    EXPECT_EQ(loader.report().removed_padding, 6);
  }
}

TEST_P(Frames, OfOneShapeAndWithoutAMaskArePerExample) {
  const Corpus corpus(
      {{"input_features", at::ones({2, 8, 30})}, {"input_ids", std::vector<Ints>{{1, 2}, {3}}}});
  EXPECT_EQ(corpus.roles().at("input_features"), Role::per_example);
  EXPECT_EQ(Loader(corpus.to(device()), {.batch_size = 2}).next()["input_features"].sizes(),
            (Ints{2, 8, 30}));
}

TEST_P(Frames, HaveTheirLengthsOnTheHostOnRequest) {
  const Recipe recipe = {{frames({3, 5, 1}, {2}), tokens({2, 0, 4}, "labels")},
                         {.batch_size = 4, .group_by_length = false, .shuffle = false, .fixed_shapes = true},
                         {.objective = Seq2Seq{}, .host_lengths = true}};
  Loader loader = make_loader(recipe);
  std::vector<Batch> buffers = loader.make_buffers();
  EXPECT_EQ(to_ints(buffers.at(0).lengths()), Ints(4, 0));
  ASSERT_TRUE(loader.next_into(buffers));
  for (const Batch& batch : {buffers[0], make_loader(recipe).next()}) {
    EXPECT_TRUE(batch.lengths().is_cpu() && batch.lengths("labels").is_cpu());
    EXPECT_EQ(to_ints(batch.lengths()), (Ints{3, 5, 1, 0}));
    EXPECT_EQ(to_ints(batch.lengths("labels")), (Ints{2, 0, 4, 0}));
    EXPECT_EQ(to_array(batch.unpad(batch["input_features"], "input_features").values), recipe.table[0].data);
  }
}

TEST_P(Frames, FillEachSequencesBudgetExactly) {
  for (const Layout layout : {Layout::padded, Layout::flat}) {
    const auto rows = [&](Int audio, Int text) {
      return first_epoch({{frames(Ints(12, 40), {2}), tokens(Ints(12, 5), "text_input_ids")},
                          {.max_tokens_by_sequence = {{"input_features", audio}, {"text_input_ids", text}},
                           .layout = layout}})
          .batches.at(0)
          .num_examples;
    };
    EXPECT_EQ((Ints{rows(160, 99), rows(159, 99), rows(999, 20), rows(999, 19), rows(40, 5)}),
              (Ints{4, 3, 4, 3, 1}));
  }
}

}  // namespace
}  // namespace snugbatch::test

// Labels and their counts, where other collators go wrong without an error.
#include "support/backend.hpp"

namespace snugbatch::test {
namespace {

SNUG_BACKEND_SUITE(Labels);

TEST_P(Labels, FollowLengthsWhenPadEqualsEos) {
  const HostBatch batch =
      one_batch({ragged("input_ids", {{5, 6, 2}, {7, 2}})}, {}, {.pad_id = 2, .objective = CausalLM{}});
  EXPECT_EQ(batch["labels"].rows(), (Rows{{5, 6, 2}, {7, 2, kIgnore}}));
  EXPECT_EQ(batch["attention_mask"].rows(), (Rows{{1, 1, 1}, {1, 1, 0}}));
  EXPECT_EQ(batch.num_labels, 3);
}

TEST_P(Labels, NeverCrossFromOneExampleToTheNext) {
  const Rows rows = {{1, 2, 3}, {4, 5}};
  const Table bare = {ragged("input_ids", rows)};
  const Table labelled = {ragged("input_ids", rows), ragged("labels", rows)};
  for (const Table& table : {bare, labelled}) {
    for (const Layout layout : {Layout::flat, Layout::packed}) {
      const HostBatch batch =
          one_batch(table, {.max_length = 5, .layout = layout}, {.objective = CausalLM{.shift = true}});
      EXPECT_EQ(batch["labels"].values, (Ints{kIgnore, 2, 3, kIgnore, 5}));
      EXPECT_EQ(batch["shift_labels"].values, (Ints{2, 3, kIgnore, 5, kIgnore}));
      EXPECT_EQ(batch["position_ids"].values, (Ints{0, 1, 2, 0, 1}));
      EXPECT_EQ(batch["cu_seq_lens_q"].values, (Ints{0, 3, 5}));
    }
  }
}

TEST_P(Labels, AreNeverPredictedFromLeftPadding) {
  const HostBatch batch = one_batch({ragged("input_ids", {{5, 6, 7}, {8, 9}})}, {},
                                    {.padding_side = Side::left, .objective = CausalLM{}});
  EXPECT_EQ(batch["shift_labels"].rows(), (Rows{{6, 7, kIgnore}, {kIgnore, 9, kIgnore}}));
  EXPECT_EQ(batch.num_labels, 3);
}

TEST_P(Labels, ThreeWaysToLimitTheLossAgree) {
  const TableColumn ids = ragged("input_ids", {{1, 2, 3, 4}, {5, 6}});
  const Rows labels = {{kIgnore, kIgnore, 3, 4}, {kIgnore, 6}};
  const HostBatch given = one_batch({ids, ragged("labels", labels)}, {}, {.objective = CausalLM{}});
  EXPECT_EQ(given["labels"].rows(), (Rows{labels[0], {kIgnore, 6, kIgnore, kIgnore}}));
  EXPECT_TRUE(same(one_batch({ids, ragged("answer", {{0, 0, 1, 1}, {0, 1}})}, {},
                             {.objective = CausalLM{.loss_mask = "answer"}}),
                   given));
  EXPECT_TRUE(same(
      one_batch({ids, per_example("prompt", {2, 1})}, {}, {.objective = CausalLM{.prompt_length = "prompt"}}),
      given));
}

TEST_P(Labels, APromptWhoseAnswerIsCutOffIsReported) {
  const Epoch epoch = first_epoch({{tokens({8, 8}), per_example("prompt", {6, 3})},
                                   {.batch_size = 2, .max_length = 4, .overlong = Overlong::truncate},
                                   {.objective = CausalLM{.prompt_length = "prompt"}}});
  EXPECT_EQ(epoch.report.unlabelled_examples, 1);
  EXPECT_EQ(epoch.batches.at(0).num_labels, 1);
}

TEST_P(Labels, EveryBatchOfAStepIsToldTheStepsTotal) {
  const Epoch epoch = first_epoch({{tokens({3, 9, 12})},
                                   {.batch_size = 1, .shuffle = false, .accumulation = 2},
                                   {.objective = CausalLM{}}});
  Rows counts;
  for (const HostBatch& batch : epoch.batches) {
    counts.push_back({batch.num_labels, batch.labels_in_step, batch.ends_step ? 1 : 0});
  }
  // With token losses of 1 and 2, the first step's loss is (2 + 16) / 10, not (1 + 2) / 2.
  EXPECT_EQ(counts, (Rows{{2, 10, 0}, {8, 10, 1}, {11, 11, 1}}));
}

TEST_P(Labels, Seq2SeqSidesHaveTheirOwnWidthsAndLimits) {
  const Table table = {ragged("input_ids", {{1, 2, 3, 4, 5}, {6}}),
                       ragged("labels", {{7}, {8, kIgnore, 10, 11}})};
  const HostBatch batch =
      one_batch(table, {.max_length = {{"input_ids", 4}, {"labels", 3}}, .overlong = Overlong::truncate},
                {.pad_id = 99, .objective = Seq2Seq{.decoder_start_id = 50}});
  EXPECT_EQ(batch["input_ids"].rows(), (Rows{{1, 2, 3, 4}, {6, 99, 99, 99}}));
  EXPECT_EQ(batch["labels"].rows(), (Rows{{7, kIgnore, kIgnore}, {8, kIgnore, 10}}));
  EXPECT_EQ(batch["decoder_input_ids"].rows(), (Rows{{50, 7, 99}, {50, 8, 99}}));
  EXPECT_EQ(batch.num_labels, 3);
}

TEST_P(Labels, PreferencePairsShareAPrompt) {
  const Table table = {ragged("chosen_input_ids", {{1, 2, 3}}), ragged("rejected_input_ids", {{1, 2, 4, 5}}),
                       per_example("prompt", {2})};
  const HostBatch batch = one_batch(table, {}, {.objective = CausalLM{.prompt_length = "prompt"}});
  EXPECT_EQ(batch["chosen_labels"].values, (Ints{kIgnore, kIgnore, 3}));
  EXPECT_EQ(batch["rejected_labels"].values, (Ints{kIgnore, kIgnore, 4, 5}));
  EXPECT_EQ(batch["rejected_attention_mask"].values, Ints(4, 1));
  EXPECT_EQ((Ints{batch.num_tokens, batch.num_labels}), (Ints{7, 3}));
}

}  // namespace
}  // namespace snugbatch::test

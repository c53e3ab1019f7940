// Data that was stored with padding. The random recipes cover it against the oracle too.
#include "support/backend.hpp"
#include "support/files.hpp"

namespace snugbatch::test {
namespace {

SNUG_BACKEND_SUITE(Padded);

TableColumn matrix(const std::string& name, const Rows& rows) {
  return {name, {.shape = {std::ssize(rows), std::ssize(rows.front())}, .values = joined(rows)}};
}

Table padded_inputs() {
  return {matrix("input_ids", {{0, 0, 0, 5, 6}, {7, 8, 9, 0, 0}}),
          matrix("attention_mask", {{0, 0, 0, 1, 1}, {1, 1, 1, 0, 0}})};
}

Table beside_inputs(const Table& more) {
  Table table = padded_inputs();
  table.insert(table.end(), more.begin(), more.end());
  return table;
}

TEST_P(Padded, MatricesLoseTheirPaddingOnEitherSide) {
  const Table table =
      beside_inputs({matrix("types", {{9, 9, 9, 1, 2}, {3, 4, 5, 9, 9}}),
                     per_example("start_positions", {4, 1}), matrix("features", {{1, 2}, {3, 4}})});
  const HostBatch batch = one_batch(table);
  EXPECT_EQ(batch["input_ids"].rows(), (Rows{{5, 6, 0}, {7, 8, 9}}));
  EXPECT_EQ(batch["types"].rows(), (Rows{{1, 2, 0}, {3, 4, 5}}));
  EXPECT_EQ(batch["start_positions"].values, (Ints{1, 1}));
  EXPECT_EQ(batch["features"].rows(), (Rows{{1, 2}, {3, 4}}));
  EXPECT_EQ(first_epoch({table, {.batch_size = 2}}).report.removed_padding, 5);
  EXPECT_EQ(to_ints(upload(table).lengths()), (Ints{2, 3}));
  EXPECT_EQ(to_array(pad_examples(upload(table), to_tensor(Ints{0}, device()))["input_ids"]).rows(),
            (Rows{{5, 6}}));
}

TEST_P(Padded, AMatrixWithoutItsMaskIsRefused) {
  EXPECT_TRUE(
      refuses([] { std::ignore = upload({padded_inputs().front()}); }, {"input_ids", "attention_mask"}));
}

TEST_P(Padded, SelectKeepsTheMask) {
  const Corpus selected = upload(beside_inputs({per_example("idx", {0, 1})})).select({"input_ids"});
  EXPECT_EQ(selected.columns(), (std::vector<std::string>{"input_ids", "attention_mask"}));
  const Corpus unpadded = upload({ragged("input_ids", {{5}}), ragged("attention_mask", {{1}})});
  EXPECT_EQ(unpadded.select({"input_ids"}).columns().size(), 1U);
}

TEST_P(Padded, AMaskStaysItsColumnsThroughEveryChangeOfTheCorpus) {
  const auto tokens_of = [](const Corpus& corpus, const Objective& objective = {}) {
    return Loader(corpus, {.batch_size = 2}, {.objective = objective}).next().num_tokens();
  };
  const Corpus inputs = upload(padded_inputs());
  const Corpus chosen = inputs.rename({{"input_ids", "chosen_input_ids"}});
  EXPECT_EQ(tokens_of(chosen), 5);
  EXPECT_EQ(tokens_of(chosen.rename({{"chosen_input_ids", "input_ids"}})), 5);
  EXPECT_EQ(tokens_of(upload({ragged("input_ids", padded_inputs()[0].data.rows()), padded_inputs()[1]})), 5);

  const Rows targets = {{1, 2, 0}, {3, 0, 0}};
  const Rows mask = {{1, 1, 0}, {1, 0, 0}};
  const Corpus with_ids =
      upload(beside_inputs({ragged("labels", targets), ragged("decoder_input_ids", targets),
                            ragged("decoder_attention_mask", mask)}));
  EXPECT_EQ(tokens_of(with_ids.select({"input_ids", "labels"}), Seq2Seq{}), 5 + 3);
  const Corpus own =
      upload(beside_inputs({matrix("labels", targets), matrix("labels_attention_mask", mask)}));
  EXPECT_EQ(tokens_of(own, Seq2Seq{}), 5 + 3);
  EXPECT_EQ(
      tokens_of(
          own.with_roles({{"labels", Role::labels}}).rename({{"labels", "y"}}).select({"input_ids", "y"}),
          Seq2Seq{}),
      5 + 3);
}

TEST_P(Padded, AMaskWithAHoleIsRefusedByItsRow) {
  for (const Ints& row : Rows{{1, 0, 1, 0, 0}, {1, 1, 2, 2, 0}, {0, 1, -1, 1, 0}}) {
    const Table table = {padded_inputs().front(), matrix("attention_mask", {{1, 1, 1, 1, 0}, row})};
    EXPECT_TRUE(refuses([&] { std::ignore = one_batch(table); }, {"attention_mask", "example 1"}));
    EXPECT_EQ(
        Loader(upload(table).rename({{"attention_mask", "mine"}}), {.batch_size = 2}).next().num_tokens(),
        10);
  }
}

TEST_P(Padded, AMaskOfZerosAloneIsRefused) {
  const Table table = {padded_inputs().front(), matrix("attention_mask", Rows(2, Ints(5, 0)))};
  EXPECT_TRUE(refuses([&] { std::ignore = one_batch(table); }, {"attention_mask", "0 throughout"}));
}

TEST_P(Padded, TargetsAsWideAsTheirInputsKeepTheirOwnLengths) {
  const Rows expected = {{1, 2, 3, 4}, {5, kIgnore, kIgnore, kIgnore}};
  const TableColumn ignored =
      matrix("labels", {{1, 2, 3, 4, kIgnore}, {kIgnore, kIgnore, kIgnore, kIgnore, 5}});
  const Table masked = {matrix("labels", {{1, 2, 3, 4, 0}, {5, 0, 0, 0, 0}}),
                        matrix("decoder_attention_mask", {{1, 1, 1, 1, 0}, {1, 0, 0, 0, 0}})};
  for (const Table& targets : {Table{ignored}, masked}) {
    EXPECT_EQ(one_batch(beside_inputs(targets), {}, {.objective = Seq2Seq{}})["labels"].rows(), expected);
  }
  EXPECT_TRUE(refuses([&] { std::ignore = one_batch(beside_inputs({ignored})); },
                      {"labels", "example 0", "Seq2Seq"}));
}

TEST_P(Padded, LabelsThatCopyThePaddedIdsLoseTheirPadding) {
  const TableColumn labels = matrix("labels", padded_inputs().front().data.rows());
  const HostBatch batch = one_batch(beside_inputs({labels}), {}, {.objective = CausalLM{}});
  EXPECT_EQ(batch["labels"].rows(), (Rows{{5, 6, kIgnore}, {7, 8, 9}}));
}

TEST_P(Padded, Sst2AtWidth128GivesTheBatchesOfSst2) {
  SNUG_NEEDS_TEST_DATA();
  constexpr Int kWidth = 128;
  const Corpus corpus =
      load(test_data() / "data" / (on_gpu() ? "sst2_dev" : "sst2_train")).select({"input_ids", "label"});
  Loader in_order(corpus, {.batch_size = corpus.size(),
                           .group_by_length = false,
                           .shuffle = false,
                           .pad_to_multiple_of = kWidth});
  const Batch all = in_order.next();
  ASSERT_EQ(all["input_ids"].size(1), kWidth);
  const Corpus padded(
      {{"input_ids", all["input_ids"]}, {"attention_mask", all["attention_mask"]}, {"label", all["labels"]}});

  Loader expected(corpus, {.batch_size = 32});
  Loader actual(padded.to(device()), {.batch_size = 32});
  EXPECT_TRUE(same(read_epoch(actual).batches, read_epoch(expected).batches));
  EXPECT_EQ(actual.report().removed_padding, (corpus.size() * kWidth) - all.num_tokens());
}

}  // namespace
}  // namespace snugbatch::test

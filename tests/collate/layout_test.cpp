// The layouts, first as literals from the docs and then against the oracle at awkward shapes.
#include <set>

#include "support/backend.hpp"

namespace snugbatch::test {
namespace {

SNUG_BACKEND_SUITE(Layouts);

Table two_examples() { return {ragged("input_ids", {{1, 2, 3}, {4, 5}})}; }

TEST_P(Layouts, Padded) {
  const HostBatch batch = one_batch(two_examples());
  EXPECT_EQ(batch.tensors.size(), 2U);
  EXPECT_EQ(batch["input_ids"].rows(), (Rows{{1, 2, 3}, {4, 5, 0}}));
  EXPECT_EQ(batch["attention_mask"].rows(), (Rows{{1, 1, 1}, {1, 1, 0}}));
  EXPECT_EQ(batch["attention_mask"].dtype, at::kBool);
  EXPECT_EQ(batch.max_length.at("input_ids"), 3);
}

TEST_P(Layouts, PaddedOnTheLeft) {
  const HostBatch batch =
      one_batch({ragged("input_ids", {{5, 6, 7}, {8}})}, {}, {.padding_side = Side::left});
  EXPECT_EQ(batch["input_ids"].rows(), (Rows{{5, 6, 7}, {0, 0, 8}}));
  EXPECT_EQ(batch["position_ids"].rows(), (Rows{{0, 1, 2}, {0, 0, 0}}));
}

TEST_P(Layouts, Flat) {
  const HostBatch batch = one_batch(two_examples(), {.layout = Layout::flat}, {.seq_idx = true});
  EXPECT_FALSE(batch.tensors.contains("attention_mask"));
  EXPECT_EQ(batch["input_ids"].rows(), (Rows{{1, 2, 3, 4, 5}}));
  EXPECT_EQ(batch["position_ids"].rows(), (Rows{{0, 1, 2, 0, 1}}));
  EXPECT_EQ(batch["cu_seq_lens_q"].values, (Ints{0, 3, 5}));
  EXPECT_EQ(batch["seq_idx"].rows(), (Rows{{0, 0, 0, 1, 1}}));
  EXPECT_EQ(batch.max_length.at("input_ids"), 3);
}

TEST_P(Layouts, Packed) {
  const HostBatch batch =
      one_batch(two_examples(), {.max_length = 7, .layout = Layout::packed}, {.seq_idx = true});
  EXPECT_FALSE(batch.tensors.contains("attention_mask"));
  EXPECT_EQ(batch["input_ids"].rows(), (Rows{{1, 2, 3, 4, 5, 0, 0}}));
  EXPECT_EQ(batch["position_ids"].rows(), (Rows{{0, 1, 2, 0, 1, 0, 1}}));
  EXPECT_EQ(batch["cu_seq_lens_k"].values, (Ints{0, 3, 5, 7}));
  EXPECT_EQ(batch["seq_idx"].rows(), (Rows{{0, 0, 0, 1, 1, 2, 2}}));
  EXPECT_EQ(batch.max_length.at("input_ids"), 3);
}

TEST_P(Layouts, PositionsInATailNeverOverrunTheTable) {
  const HostBatch batch = one_batch(two_examples(), {.pad_to_multiple_of = 10, .layout = Layout::flat});
  EXPECT_EQ(batch["position_ids"].values, (Ints{0, 1, 2, 0, 1, 0, 1, 2, 2, 2}));
  EXPECT_EQ(batch.max_length.at("input_ids"), 5);
}

TEST_P(Layouts, FillersComeLast) {
  const HostBatch batch = one_batch({two_examples()[0], per_example("label", {1, 0})},
                                    {.batch_size = 3, .fixed_shapes = true}, {.pad_id = 9});
  EXPECT_EQ(batch["input_ids"].rows(), (Rows{{1, 2, 3}, {4, 5, 9}, {9, 9, 9}}));
  EXPECT_EQ(batch["labels"].values, (Ints{1, 0, kIgnore}));
  EXPECT_EQ(batch.example_ids, (Ints{0, 1, -1}));
  EXPECT_EQ(batch.lengths.at("input_ids"), (Ints{3, 2, 0}));
  EXPECT_EQ((Ints{batch.num_examples, batch.num_labels}), (Ints{2, 2}));
}

TEST_P(Layouts, FixedShapesHoldSegmentCountsAndMaximumLengthsConstant) {
  const Table table = {tokens(skewed_lengths(300, 40)), per_example("score", counting(300))};
  for (const Layout layout : {Layout::flat, Layout::packed}) {
    Loader loader =
        make_loader({table, {.max_tokens = 192, .max_length = 64, .fixed_shapes = true, .layout = layout}});
    std::set<Rows> shapes;
    for (int epoch = 0; epoch < 3; ++epoch) {
      for (const HostBatch& batch : read_epoch(loader).batches) {
        shapes.insert({batch["input_ids"].shape, batch["cu_seq_lens_q"].shape, batch["score"].shape,
                       Ints{batch.max_length.at("input_ids")}});
      }
    }
    EXPECT_EQ(shapes.size(), 1U);
  }
}

TEST_P(Layouts, TruncationKeepsTheEndAskedFor) {
  const auto cut = [](Side side, Int keep) {
    const PlanOptions plan = {
        .max_length = 4, .overlong = Overlong::truncate, .truncation_side = side, .truncation_keep = keep};
    return one_batch({ragged("input_ids", {{1, 2, 3, 4, 5, 6, 7}})}, plan)["input_ids"].values;
  };
  EXPECT_EQ(cut(Side::right, 0), (Ints{1, 2, 3, 4}));
  EXPECT_EQ(cut(Side::right, 1), (Ints{1, 2, 3, 7}));
  EXPECT_EQ(cut(Side::left, 0), (Ints{4, 5, 6, 7}));
  EXPECT_EQ(cut(Side::left, 1), (Ints{1, 5, 6, 7}));
}

TEST_P(Layouts, SplittingLosesNoToken) {
  const HostBatch batch = one_batch({ragged("input_ids", {{1, 2, 3, 4, 5, 6, 7}, {}, {8, 9, 10}})},
                                    {.max_length = 3, .overlong = Overlong::split});
  EXPECT_EQ(batch["input_ids"].rows(), (Rows{{1, 2, 3}, {4, 5, 6}, {7, 0, 0}, {0, 0, 0}, {8, 9, 10}}));
  EXPECT_EQ(batch.example_ids, (Ints{0, 0, 0, 1, 2}));
}

TEST_P(Layouts, AStoredMaskOfOnesGivesWayAndOtherClashesAreRefused) {
  const TableColumn ids = two_examples()[0];
  const HostBatch batch = one_batch({ids, ragged("attention_mask", {{1, 1, 1}, {1, 1}})});
  EXPECT_EQ(batch["attention_mask"].dtype, at::kBool);
  const auto clashes = [&](const Table& table, const CollateOptions& collate, const char* name) {
    return refuses([&] { make_loader({table, {.batch_size = 2}, collate}).set_epoch(0); }, {name});
  };
  EXPECT_TRUE(clashes({ids, ragged("attention_mask", {{1, 0, 1}, {1, 1}})}, {}, "attention_mask"));
  EXPECT_TRUE(clashes({ids, tokens({3, 2}, "position_ids")}, {.position_ids = true}, "position_ids"));
  EXPECT_TRUE(clashes({ids, per_example("label", {0, 1}), tokens({3, 2}, "labels")}, {}, "label"));
  EXPECT_TRUE(clashes({ids, per_example("label", {0, 1})}, {.objective = CausalLM{}}, "label"));
}

/// Outputs of 1, 2, 4 and 8 bytes a cell, since each meets a wide store's boundaries differently.
Table every_cell_size(const Ints& lengths) {
  Table table = {tokens(lengths)};
  for (const at::ScalarType dtype : {at::kBool, at::kHalf, at::kFloat, at::kDouble}) {
    TableColumn& column = table.emplace_back(tokens(lengths, c10::toString(dtype)));
    column.data.dtype = dtype;
    for (Int& value : column.data.values)
      value = encode(dtype, ratio(value % (dtype == at::kBool ? 2 : 997), 1));
  }
  return table;
}

TEST_P(Layouts, EveryWidthAroundTheWidestStore) {
  Rows lengths;
  for (const Int width : joined({counting(35, 1), {63, 64, 65, 127, 129, 257}})) {
    lengths.push_back({width, width / 2, 0, width - 1, 1});
  }
  const Table table = every_cell_size(joined(lengths));
  const PlanOptions padded = {.batch_size = 5, .group_by_length = false, .shuffle = false};
  const CausalLM causal = {.shift = true};
  EXPECT_TRUE(works({table, padded, {.position_ids = true, .objective = causal}}, 1));
  EXPECT_TRUE(works({table, padded, {.padding_side = Side::left, .objective = causal}}, 1));
  EXPECT_TRUE(
      works({table, {.batch_size = 5, .layout = Layout::flat}, {.seq_idx = true, .objective = causal}}, 1));
}

TEST_P(Layouts, ThousandsOfRowsOfWidthOne) {
  const Table table = every_cell_size(joined({Ints(2500, 1), Ints(501, 0)}));
  EXPECT_TRUE(works({table, {.batch_size = 3001}}, 1));
  EXPECT_TRUE(works({table, {.batch_size = 3001, .max_length = 1, .layout = Layout::packed}}, 1));
}

TEST_P(Layouts, LongRunsOfEmptyExamples) {
  const Table table = {tokens(joined({Ints(3000, 0), {5}, Ints(5000, 0), {1, 700}, Ints(2000, 0)}))};
  const CollateOptions collate = {.seq_idx = true, .objective = CausalLM{.shift = true}};
  EXPECT_TRUE(works({table, {.max_tokens = 20'000, .shuffle = false, .layout = Layout::flat}, collate}, 1));
  EXPECT_TRUE(works({table, {.batch_size = 2500, .shuffle = false, .layout = Layout::flat}, collate}, 1));
  EXPECT_TRUE(works({table, {.batch_size = 4, .max_length = 703, .layout = Layout::packed}, collate}, 1));
}

TEST_P(Layouts, OneLongRowAmongShortOnes) {
  Ints lengths = skewed_lengths(40, 6);
  lengths[23] = 5003;
  const Table table = {tokens(lengths)};
  EXPECT_TRUE(works({table, {.batch_size = 40}, {.padding_side = Side::left}}, 1));
  EXPECT_TRUE(works({table, {.batch_size = 40, .layout = Layout::flat}}, 1));
}

// A GPU loads aligned vectors, and the last one of a column must not reach past its end.
TEST_P(Layouts, ColumnsOfEverySizeAroundTheWidestLoad) {
  for (const Int last : counting(17)) {
    const Table table = every_cell_size({21, last});
    EXPECT_TRUE(works({table, {.indices = Ints{1, 0, 1}, .batch_size = 3, .layout = Layout::flat}}, 1));
  }
}

TEST_P(Layouts, GapsOfEverySizeAroundTheWidestLoad) {
  const Table table = every_cell_size(counting(40, 290));
  for (const Side side : {Side::left, Side::right}) {
    const PlanOptions plan = {.batch_size = 20,
                              .max_length = 293,
                              .overlong = Overlong::truncate,
                              .truncation_side = side,
                              .truncation_keep = 3};
    EXPECT_TRUE(works({table, plan, {.padding_side = side, .objective = CausalLM{.shift = true}}}, 1));
  }
}

SNUG_CUDA_SUITE(LongStretches);

// Only millions of cells, with no column wider than 16 bits, fill the tables that a warp keeps.
TEST_P(LongStretches, MatchTheCpu) {
  const auto matches = [](const Recipe& recipe) {
    return same(first_epoch(recipe).batches, cpu_batches(recipe));
  };
  const Ints lengths = joined({Ints(1400, 3001), skewed_lengths(3000, 40)});
  EXPECT_TRUE(matches({{tokens(lengths)},
                       {.batch_size = std::ssize(lengths), .layout = Layout::flat},
                       {.objective = CausalLM{.shift = true}}}));
  const TableColumn target = tokens(joined({{2111}, skewed_lengths(999, 2111)}), "labels");
  EXPECT_TRUE(matches({{tokens(Ints(1000, 2)), target},
                       {.batch_size = 1000},
                       {.padding_side = Side::left, .objective = Seq2Seq{.decoder_start_id = 5}}}));
  EXPECT_TRUE(matches({{tokens(skewed_lengths(1100, 1001))},
                       {.batch_size = 1100, .buckets = {1001}, .pad_to_bucket = true},
                       {.objective = MaskedLM{.mask_id = 0, .vocab_size = 30'012, .special_ids = {7}}}}));
}

// From a million cells on, a warp has more of them than it can stage of a 64-bit column.
TEST_P(LongStretches, AreCutToFitTheWidestColumn) {
  const Ints lengths(350, 3001);
  TableColumn wide = tokens(lengths, "wide");
  for (Int& value : wide.data.values) value <<= 40;
  const Recipe recipe = {{tokens(lengths), wide}, {.batch_size = 350}};
  EXPECT_TRUE(same(first_epoch(recipe).batches, cpu_batches(recipe)));
}

// A GPU's threads loop over a column beyond 131,072 values.
TEST_P(Layouts, AnExampleColumnOfManyValues) {
  constexpr Int kValues = 70'000;
  TableColumn features = per_example("features", counting(2 * kValues));
  features.data.shape = {2, kValues};
  const HostBatch batch = one_batch({two_examples()[0], features, per_example("label", {1, 0})});
  EXPECT_TRUE(same(batch["features"], features.data));
}

TEST_P(Layouts, DozensOfColumns) {
  const Ints lengths = skewed_lengths(20, 9);
  Table table = {tokens(lengths)};
  for (Int i = 0; i < 12; ++i) {
    table.push_back(tokens(lengths, "ragged_" + std::to_string(i)));
    for (Int& value : table.back().data.values) value += i;
    table.push_back(per_example("scalar_" + std::to_string(i), counting(20, i)));
  }
  EXPECT_TRUE(works({table, {.batch_size = 7}}));
}

}  // namespace
}  // namespace snugbatch::test

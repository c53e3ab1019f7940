// Every way into a corpus, and what it stores.
#include <limits>

#include "support/backend.hpp"

namespace snugbatch::test {
namespace {

SNUG_BACKEND_SUITE(Corpora);

using Names = std::vector<std::string>;

HostBatch whole(const Corpus& corpus) {
  Loader loader(corpus, {.batch_size = corpus.size(), .group_by_length = false, .shuffle = false});
  return read_epoch(loader).batches.at(0);
}

TEST_P(Corpora, EveryWayInGivesTheSameExamples) {
  const std::vector<std::vector<int>> nested = {{101, 7, 102}, {}, {101, 102}};
  const std::vector<std::vector<long long>> nested_wide = {{101, 7, 102}, {}, {101, 102}};
  const Ints flat = {101, 7, 102, 101, 102};
  const at::Tensor values = to_tensor(flat, device(), at::kShort);
  const std::vector<at::Tensor> list = {values.slice(0, 0, 3), values.slice(0, 3, 3), values.slice(0, 3, 5)};
  const std::vector<Column> ways = {
      {"input_ids", nested},
      {"input_ids", nested_wide},
      {"input_ids", list},
      Column::from_offsets("input_ids", values, to_tensor({0, 3, 3, 5}, device())),
      Column::from_offsets("input_ids", values, to_tensor({0, 3, 3, 5}, at::kCPU, at::kInt)),
      Column::from_lengths("input_ids", values, to_tensor({3, 0, 2}, device(), at::kByte)),
      Column::from_lengths("input_ids", to_tensor(flat), to_tensor({3, 0, 2}, device())),
  };
  for (const Column& column : ways) {
    const Corpus corpus = Corpus({column, {"label", std::vector{1, 0, 1}}}).to(device());
    EXPECT_EQ(corpus.size(), 3);
    EXPECT_EQ(corpus.columns(), (Names{"input_ids", "label"}));
    EXPECT_EQ(corpus.lengths().device(), device());
    EXPECT_TRUE(same(to_array(corpus.lengths()), {at::kLong, {3}, {3, 0, 2}}));
    const HostBatch batch = whole(corpus);
    EXPECT_EQ(batch["input_ids"].rows(), (Rows{{101, 7, 102}, {0, 0, 0}, {101, 102, 0}}));
    EXPECT_EQ(batch["labels"].values, (Ints{1, 0, 1}));
  }
}

TEST_P(Corpora, LivesWhereItsValuesDoAndMovesBack) {
  const Corpus corpus({Column::from_lengths("input_ids", to_tensor({4, 5, 6}), to_tensor({2, 1})),
                       {"label", to_tensor({1, 0}, device())}});
  EXPECT_EQ(corpus.device(), device());
  EXPECT_EQ(corpus.to(at::kCPU).device(), at::Device(at::kCPU));
  EXPECT_TRUE(same(whole(corpus.to(at::kCPU)), whole(corpus)));
}

TEST_P(Corpora, CopiesWhatItIsGiven) {
  const at::Tensor values = to_tensor({4, 5, 6}, device(), at::kByte);
  const at::Tensor offsets = to_tensor({0, 2, 3}, device());
  const Corpus corpus({Column::from_offsets("input_ids", values, offsets)});
  values.copy_(to_tensor({9, 9, 9}, at::kCPU, at::kByte));
  offsets.copy_(to_tensor({0, 1, 3}));
  EXPECT_EQ(whole(corpus)["input_ids"].rows(), (Rows{{4, 5}, {6, 0}}));
}

TEST(Corpus, TakesStridedTensors) {
  const at::Tensor numbers = to_tensor(counting(6));
  const Corpus corpus({Column::from_offsets("input_ids", numbers.slice(0, 1, 6, 2),
                                            to_tensor({0, 9, 1, 9, 3}).slice(0, 0, 5, 2)),
                       {"features", numbers.view({3, 2}).t()}});
  const HostBatch batch = whole(corpus);
  EXPECT_EQ(batch["input_ids"].rows(), (Rows{{1, 0}, {3, 5}}));
  EXPECT_EQ(batch["features"].rows(), (Rows{{0, 2, 4}, {1, 3, 5}}));
}

TEST_P(Corpora, IntegersTakeTheNarrowestTypeAndComeBackWhole) {
  using Limits = std::numeric_limits<Int>;
  constexpr Int kCount = 20'000;
  const Rows ranges = {{0, 255, 1},           {-128, 127, 1},       {0, 256, 2},
                       {-100, 128, 2},        {0, 65'535, 2},       {-32'768, 32'767, 2},
                       {0, 65'536, 4},        {-100, 32'768, 4},    {-(Int{1} << 31), (Int{1} << 31) - 1, 4},
                       {-1, Int{1} << 31, 8}, {0, Int{1} << 40, 8}, {Limits::min(), Limits::max(), 8}};
  for (const Ints& range : ranges) {
    SCOPED_TRACE(testing::PrintToString(range));
    Ints values(kCount, 1);
    values[kCount / 3] = range[0];
    values.back() = range[1];
    const Corpus corpus = make_corpus({tokens({kCount}), ragged("values", {values})}, device());
    EXPECT_EQ(corpus.select({"values"}).nbytes() / kCount, range[2]);
    EXPECT_EQ(corpus.value_range("values"), std::pair(range[0], range[1]));
    EXPECT_TRUE(same(whole(corpus)["values"], {at::kLong, {1, kCount}, values}));
  }
}

TEST_P(Corpora, UnsignedIdsAreNotSignExtended) {
  for (const auto& [dtype, id] : {std::pair<at::ScalarType, Int>{at::kByte, 255},
                                  {at::kUInt16, 65'535},
                                  {at::kUInt32, 4'294'967'295},
                                  {at::kUInt64, Int{1} << 62}}) {
    EXPECT_EQ(whole(make_corpus({ragged("input_ids", {{id, 1}}, dtype)}, device()))["input_ids"].values,
              (Ints{id, 1}));
  }
}

TEST_P(Corpora, FloatsKeepEveryBit) {
  for (const at::ScalarType dtype : {at::kHalf, at::kBFloat16, at::kFloat, at::kDouble}) {
    const Ints exact = {encode(dtype, -0.0), encode(dtype, 1.0 / 3),
                        encode(dtype, std::numeric_limits<double>::infinity())};
    const Ints rounded = to_array(to_tensor(Array{dtype, {3}, exact})).values;
    const HostBatch batch = whole(upload({tokens({3}), ragged("weights", {rounded}, dtype)}));
    EXPECT_TRUE(same(batch["weights"], {dtype, {1, 3}, rounded}));
  }
}

TEST_P(Corpora, SelectAndRenameLeaveTheOriginalAlone) {
  const Corpus corpus = upload(
      {ragged("source", {{1, 2}, {3}}), ragged("target", {{4}, {5, 6, 7}}), per_example("score", {8, 9})});
  const Corpus targets = corpus.select({"score", "target"}).rename({{"target", "input_ids"}});
  EXPECT_EQ(targets.columns(), (Names{"score", "input_ids"}));
  EXPECT_EQ(whole(targets)["input_ids"].rows(), (Rows{{4, 0, 0}, {5, 6, 7}}));
  EXPECT_EQ(corpus.columns(), (Names{"source", "target", "score"}));
  EXPECT_EQ(to_ints(corpus.rename({{"source", "target"}, {"target", "source"}}).lengths("source")),
            (Ints{1, 3}));
}

TEST_P(Corpora, MayHoldNothing) {
  const Corpus corpus = Corpus({{"input_ids", std::vector<std::vector<int>>{}}}).to(device());
  EXPECT_EQ(corpus.size(), 0);
  EXPECT_EQ(corpus.lengths().numel(), 0);
  EXPECT_EQ(corpus.value_range("input_ids"), (std::pair<Int, Int>{0, 0}));
}

}  // namespace
}  // namespace snugbatch::test

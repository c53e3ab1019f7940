// Malformed columns are refused on the way in, with the column and the value.
#include <tuple>

#include "support/backend.hpp"

namespace snugbatch::test {
namespace {

SNUG_BACKEND_SUITE(BadColumns);

using Words = std::vector<std::string>;

/// Some faults show only once a loader says which columns are sequences.
testing::AssertionResult refused(const std::function<std::vector<Column>()>& columns, const Words& words) {
  return refuses([&] { Loader(Corpus(columns()), {.batch_size = 2}).set_epoch(0); }, words);
}

testing::AssertionResult refused(const Table& table, at::Device device, const Words& words) {
  return refuses([&] { Loader(make_corpus(table, device), {.batch_size = 2}).set_epoch(0); }, words);
}

TEST_P(BadColumns, Offsets) {
  const auto with = [](const Ints& offsets, const Words& words) {
    const at::Tensor values = to_tensor(counting(40), device());
    return refused(
        [&] { return std::vector{Column::from_offsets("input_ids", values, to_tensor(offsets, device()))}; },
        words);
  };
  EXPECT_TRUE(with({0, 31, 17, 40}, {"input_ids", "31", "17"}));
  EXPECT_TRUE(with({0, 17, 43}, {"input_ids", "43", "40"}));
  EXPECT_TRUE(with({0, 17, 38}, {"input_ids", "38", "40"}));
  EXPECT_TRUE(with({5, 17, 40}, {"input_ids", "5"}));
  EXPECT_TRUE(with({0, -7, 40}, {"input_ids", "-7"}));
  EXPECT_TRUE(with({0, Int{1} << 50, 40}, {"input_ids", "1125899906842624"}));
  EXPECT_TRUE(with({}, {"input_ids", "offsets"}));
}

TEST_P(BadColumns, Lengths) {
  const auto with = [](const Ints& lengths, const Words& words) {
    const at::Tensor values = to_tensor(counting(40), device());
    return refused(
        [&] { return std::vector{Column::from_lengths("input_ids", values, to_tensor(lengths, device()))}; },
        words);
  };
  EXPECT_TRUE(with({47, -7}, {"input_ids", "-7"}));
  EXPECT_TRUE(with({20, 23}, {"input_ids", "43", "40"}));
  const Int quarter = Int{1} << 62;  // Four of them wrap around to nothing.
  EXPECT_TRUE(with({quarter, quarter, quarter, quarter, 40}, {"input_ids"}));
}

TEST_P(BadColumns, CountsThatDiffer) {
  EXPECT_TRUE(
      refused({tokens(Ints(12, 1)), per_example("label", counting(11))}, device(), {"label", "11", "12"}));
  EXPECT_TRUE(refused({tokens(Ints(12, 1)), tokens(Ints(13, 1), "tags")}, device(), {"tags", "13", "12"}));
}

TEST_P(BadColumns, TheFirstExampleWhoseLengthsDifferIsNamed) {
  Ints lengths(3000, 14);
  lengths[1742] = 13;
  lengths[2900] = 15;
  EXPECT_TRUE(
      refused({tokens(Ints(3000, 14)), tokens(lengths, "tags")}, device(), {"tags", "1742", "13", "14"}));
}

TEST_P(BadColumns, TokenIdsThatAreNotIntegers) {
  EXPECT_TRUE(refused({ragged("input_ids", {{encode(at::kFloat, 1)}}, at::kFloat)}, device(),
                      {"input_ids", "float"}));
  EXPECT_TRUE(refused({per_example("input_ids", {1, 2})}, device(), {"input_ids"}));
}

TEST(BadColumn, ShapesAndTypes) {
  const at::Tensor values = to_tensor(counting(6));
  const auto one = [](const std::function<Column()>& column, const Words& words) {
    return refused([&] { return std::vector{column()}; }, words);
  };
  const auto offsets = [&](const at::Tensor& data, const at::Tensor& bounds) {
    return one([&] { return Column::from_offsets("input_ids", data, bounds); }, {"input_ids"});
  };
  EXPECT_TRUE(offsets(values.view({2, 3}), to_tensor({0, 6})));
  EXPECT_TRUE(offsets(values, to_tensor({0, 6}).to(at::kFloat)));
  EXPECT_TRUE(offsets(values, to_tensor({0, 6}).view({1, 2})));
  EXPECT_TRUE(offsets(at::Tensor(), to_tensor({0})));
  EXPECT_TRUE(offsets(values.to(at::kComplexFloat), to_tensor({0, 6})));
  EXPECT_TRUE(
      one([&] { return Column("input_ids", std::vector{values, values.view({2, 3})}); }, {"input_ids", "1"}));
  EXPECT_TRUE(one([&] { return Column("input_ids", std::vector{values, values.to(at::kFloat)}); },
                  {"input_ids", "1"}));
  EXPECT_TRUE(one([&] { return Column("score", values[0]); }, {"score"}));
  EXPECT_TRUE(
      one([] { return Column("input_ids", std::vector<std::vector<std::uint64_t>>{{~std::uint64_t{0}}}); },
          {"input_ids"}));
}

TEST(BadColumn, Names) {
  const Corpus corpus = make_corpus({tokens({2}), per_example("score", {0}, at::kFloat)});
  EXPECT_TRUE(refused({tokens({2}), tokens({2})}, at::kCPU, {"input_ids"}));
  EXPECT_TRUE(refused(Table{}, at::kCPU, {"column"}));
  EXPECT_TRUE(refuses([&] { std::ignore = corpus.select({"tags"}); }, {"tags"}));
  EXPECT_TRUE(refuses([&] { std::ignore = corpus.rename({{"tags", "labels"}}); }, {"tags"}));
  EXPECT_TRUE(refuses([&] { std::ignore = corpus.rename({{"score", "input_ids"}}); }, {"input_ids"}));
  EXPECT_TRUE(refuses([&] { std::ignore = corpus.lengths("score"); }, {"score"}));
  EXPECT_TRUE(refuses([&] { std::ignore = corpus.value_range("score"); }, {"score"}));
}

}  // namespace
}  // namespace snugbatch::test

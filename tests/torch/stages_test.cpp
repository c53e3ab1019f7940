// plan_epoch and pad_examples, for programs that keep their own loop.
#include <tuple>

#include "support/backend.hpp"

namespace snugbatch::test {
namespace {

SNUG_BACKEND_SUITE(Stages);

TEST_P(Stages, APlanListsExamplesOffsetsAndWidths) {
  for (const at::ScalarType dtype : {at::kByte, at::kShort, at::kInt, at::kLong}) {
    const Plan actual =
        plan_epoch(to_tensor({5, 2, 6, 3}, device(), dtype), {.max_tokens = 12, .shuffle = false});
    EXPECT_EQ(actual.order.device(), device());
    EXPECT_TRUE(same(to_array(actual.order), {at::kLong, {4}, {1, 3, 0, 2}}));
    EXPECT_EQ(actual.offsets, (Ints{0, 2, 4}));
    EXPECT_EQ(actual.widths, (Ints{3, 6}));
    EXPECT_EQ(to_ints(actual.example_ids(1)), (Ints{0, 2}));
    EXPECT_THROW(std::ignore = actual.example_ids(2), std::logic_error);
  }
  EXPECT_EQ(plan({}, {.batch_size = 4}).offsets, Ints{0});
}

TEST_P(Stages, TogetherTheyMakeALoadersBatches) {
  const Ints lengths = skewed_lengths(90, 30);
  const Table table = {tokens(lengths), tokens(lengths, "labels"), per_example("score", counting(90))};
  const Corpus corpus = upload(table);
  const CollateOptions collate = {.pad_id = 7, .padding_side = Side::left};
  for (const PlanOptions& options :
       {PlanOptions{.batch_size = 8, .seed = 5, .drop_last = true},
        PlanOptions{.indices = Ints{4, 80, 4, 17, 9}, .batch_size = 2, .pad_to_multiple_of = 8},
        PlanOptions{.max_tokens = 120, .largest_first = true, .num_buckets = 3, .pad_to_bucket = true}}) {
    const std::vector<HostBatch> expected = cpu_batches({table, options, collate}, 2);
    const Plan actual = plan_epoch(corpus.lengths(), options, 2);
    std::vector<Batch> batches;
    batches.reserve(actual.size());
    for (Int i = 0; i < actual.size(); ++i)
      batches.push_back(pad_examples(corpus, actual.example_ids(i), collate, actual.widths[i]));
    EXPECT_TRUE(same(to_host(batches), expected));
  }
}

TEST_P(Stages, RowsMayRepeatAndComeFromAnyDevice) {
  const Corpus corpus = upload({ragged("input_ids", {{1, 2, 3}, {4}, {}, {5, 6}})});
  for (const at::Tensor& rows : {to_tensor({3, 1, 3, 2}), to_tensor({3, 1, 3, 2}, device(), at::kInt)}) {
    const Batch batch = pad_examples(corpus, rows);
    EXPECT_EQ(batch["input_ids"].device(), device());
    EXPECT_EQ(to_array(batch["input_ids"]).rows(), (Rows{{5, 6}, {4, 0}, {5, 6}, {0, 0}}));
  }
  EXPECT_EQ(to_host(pad_examples(corpus.to(at::kCPU), to_tensor({1}, device()))).example_ids, Ints{1});
}

TEST_P(Stages, BadLengthsAreRefused) {
  const auto refused = [](const at::Tensor& lengths, const PlanOptions& options,
                          const std::vector<std::string>& words) {
    return refuses([&] { std::ignore = plan_epoch(lengths, options); }, words);
  };
  const at::Tensor lengths = to_tensor({5, 2, 6, 3}, device());
  EXPECT_TRUE(refused(to_tensor({5, -2}, device()), {.batch_size = 2}, {"-2"}));
  EXPECT_TRUE(refused(to_tensor({5, 2}, device(), at::kFloat), {.batch_size = 2}, {"lengths"}));
  EXPECT_TRUE(refused(lengths.view({2, 2}), {.batch_size = 2}, {"lengths"}));
  EXPECT_TRUE(refused(lengths, {.max_tokens = 5}, {"max_tokens", "6", "5"}));
  EXPECT_TRUE(refused(lengths, {.batch_size = 2, .max_length = 8, .layout = Layout::packed}, {"pack"}));
  EXPECT_TRUE(refused(lengths, {.batch_size = 2, .max_length = 4, .overlong = Overlong::split}, {"split"}));
}

TEST_P(Stages, BadRowsAreRefused) {
  const Corpus corpus = upload({tokens({13, 2})});
  const auto refused = [&](const Ints& rows, const CollateOptions& options, std::optional<Int> width,
                           const std::vector<std::string>& words) {
    return refuses([&] { std::ignore = pad_examples(corpus, to_tensor(rows, device()), options, width); },
                   words);
  };
  EXPECT_TRUE(refused({0, 27}, {}, {}, {"27"}));
  EXPECT_TRUE(refused({-4}, {}, {}, {"-4"}));
  EXPECT_TRUE(refused({1, 0}, {}, 12, {"13", "12"}));
  EXPECT_TRUE(refused({1}, {}, -5, {"width", "-5"}));
  EXPECT_TRUE(refused({0}, {.objective = CausalLM{}}, {}, {"objective"}));
  EXPECT_TRUE(refused({0}, {.host_lengths = true}, {}, {"host_lengths"}));
}

}  // namespace
}  // namespace snugbatch::test

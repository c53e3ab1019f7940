// Overlapping parts, as worked examples. The random recipes have the rest.
#include "runs/jobs.hpp"

namespace snugbatch::test {
namespace {

SNUG_BACKEND_SUITE(Parts);

constexpr Int kNo = kIgnore;

TableColumn question_and_context() { return ragged("input_ids", {{1, 2, 10, 11, 12, 13, 14, 15, 9}}); }

PlanOptions windows() {
  return {
      .max_length = 6, .overlong = Overlong::split, .split_overlap = 1, .split_prefix = 2, .split_suffix = 1};
}

TEST_P(Parts, RepeatTheirEndsAndHaveEachLabelOnce) {
  const HostBatch batch = one_batch({question_and_context()}, windows(), {.objective = CausalLM{}});
  EXPECT_EQ(batch.starts, (Ints{0, 2, 4}));
  EXPECT_EQ(batch["input_ids"].rows(),
            (Rows{{1, 2, 10, 11, 12, 9}, {1, 2, 12, 13, 14, 9}, {1, 2, 14, 15, 9, 0}}));
  EXPECT_EQ(batch["labels"].rows(),
            (Rows{{1, 2, 10, 11, 12, kNo}, {kNo, kNo, kNo, 13, 14, kNo}, {kNo, kNo, kNo, 15, 9, kNo}}));
  EXPECT_EQ(batch.num_labels, 8);
}

TEST_P(Parts, GiveARepeatedTokenNoLabelThoughThePaddingIsAClass) {
  const HostBatch batch = one_batch({question_and_context(), ragged("labels", {counting(9, 1)})}, windows(),
                                    {.pad_values = {{"labels", 0}}});
  EXPECT_EQ(batch["labels"].rows(),
            (Rows{{1, 2, 3, 4, 5, kNo}, {kNo, kNo, kNo, 6, 7, kNo}, {kNo, kNo, kNo, 8, 9, 0}}));
}

TEST_P(Parts, HaveAnAnswerOnlyIfTheyHaveBothItsEnds) {
  const auto answers = [](Int start, Int end) {
    const HostBatch batch = one_batch({question_and_context(), per_example("start_positions", {start}),
                                       per_example("end_positions", {end})},
                                      windows());
    return Rows{batch["start_positions"].values, batch["end_positions"].values};
  };
  EXPECT_EQ(answers(4, 4), (Rows{{4, 2, 0}, {4, 2, 0}}));
  EXPECT_EQ(answers(4, 5), (Rows{{0, 2, 0}, {0, 3, 0}}));
  EXPECT_EQ(answers(3, 7), (Rows{{0, 0, 0}, {0, 0, 0}}));
  EXPECT_EQ(answers(3, -1), (Rows{{3, 0, 0}, {-1, -1, -1}}));
}

TEST_P(Parts, AreWeighedByLabelsWithoutTheirRepeats) {
  PlanOptions plan = windows();
  plan.batch_size = 4;
  plan.weights = {{"0", 1}, {"1", 1}};
  plan.weigh_by = WeighBy::labels;
  plan.epoch_size = 400;
  // Examples of 20 labels in 9 parts, and of 4 labels in one.
  Loader loader(in_sources({tokens({21, 21, 5, 5, 5})}, {2, 3}).to(device()), plan,
                {.objective = CausalLM{}});
  const Epoch epoch = read_epoch(loader);
  EXPECT_EQ(epoch.report.sources.at("0").labels, 200);
  EXPECT_EQ(epoch.report.sources.at("1").labels, 200);
  EXPECT_EQ(epoch.report.examples, 10 + 50);
  EXPECT_EQ(epoch.report.repeated_tokens, 10 * 8 * 4);
}

}  // namespace
}  // namespace snugbatch::test

// What a declared role changes. The random recipes cover roles against the oracle too.
#include <ATen/ops/tensor.h>
#include <c10/util/Exception.h>

#include "support/backend.hpp"
#include "support/files.hpp"

namespace snugbatch::test {
namespace {

SNUG_BACKEND_SUITE(Declared);

TableColumn as(Role role, TableColumn column) {
  column.role = role;
  return column;
}

TableColumn two_rows(const std::string& name = "input_ids") { return ragged(name, {{5, 6, 7, 8}, {9, 10}}); }

/// Collects Torch's warnings while it lives.
class Warnings : public c10::WarningHandler {
 public:
  void process(const c10::Warning& warning) override { said.push_back(warning.msg()); }

  std::vector<std::string> said;

 private:
  c10::WarningUtils::WarningHandlerGuard guard_{this};
};

TEST_P(Declared, LabelsUnderAnyNameArePaddedAndCounted) {
  const TableColumn tags = ragged("ner_tags", {{1, kIgnore, kIgnore, 2}, {0, kIgnore}});
  EXPECT_EQ(one_batch({two_rows(), tags}).num_labels, 2) << "undeclared, each example counts";
  const HostBatch batch = one_batch({two_rows(), as(Role::labels, tags)});
  EXPECT_EQ(batch["ner_tags"].rows(), (Rows{{1, kIgnore, kIgnore, 2}, {0, kIgnore, kIgnore, kIgnore}}));
  EXPECT_EQ(batch.labels_in_step, 3);
}

TEST_P(Declared, AnExampleWhoseOneLabelIsIgnoredIsNoTerm) {
  const Epoch epoch = first_epoch({{two_rows(), per_example("label", {kIgnore, 1})}, {.batch_size = 2}});
  EXPECT_EQ(epoch.batches.front().num_labels, 1);
  EXPECT_EQ(epoch.report.unlabelled_examples, 1);
}

TEST_P(Declared, CausalLmAppliesMasksAndPromptsUnasked) {
  const Table table = {two_rows(), as(Role::loss_mask, ragged("a", {{1, 1, 0, 1}, {1, 1}})),
                       as(Role::loss_mask, ragged("b", {{1, 1, 1, 1}, {1, 0}})),
                       as(Role::prompt_length, per_example("n", {2, 0}))};
  const Warnings warnings;
  const HostBatch batch = one_batch(table, {}, {.objective = CausalLM{}});
  EXPECT_EQ(batch["labels"].rows(), (Rows{{kIgnore, kIgnore, kIgnore, 8}, {9, kIgnore, kIgnore, kIgnore}}));
  EXPECT_EQ(batch.num_labels, 1);
  EXPECT_EQ(batch.tensors.size(), 3U);
  EXPECT_TRUE(warnings.said.empty());
}

TEST_P(Declared, APromptServesEverySequenceEvenBesideOneNamedPrompt) {
  const Table table = {ragged("prompt_input_ids", {{5, 6}, {9}}), two_rows("chosen_input_ids"),
                       as(Role::prompt_length, per_example("prompt_length", {3, 1}))};
  EXPECT_EQ(one_batch(table, {}, {.objective = CausalLM{}})["chosen_labels"].rows(),
            (Rows{{kIgnore, kIgnore, kIgnore, 8}, {kIgnore, 10, kIgnore, kIgnore}}));
}

TEST_P(Declared, LabelsKeepTheirRoleWhenTheirSequenceIsLeftAlone) {
  const Corpus both = upload({as(Role::sequence, two_rows("chosen")), two_rows("chosen_labels"),
                              as(Role::sequence, two_rows("rejected"))});
  EXPECT_EQ(both.select({"chosen", "chosen_labels"}).roles().at("chosen_labels"), Role::labels);
}

TEST_P(Declared, SelectWarnsOfAMaskWithZerosThatDoesNotLineUp) {
  const auto warnings_of = [](const Ints& mask, const std::string& name) {
    const Corpus corpus({Column::from_lengths("input_ids", at::tensor(Ints{5, 6, 0}), at::tensor(Ints{3})),
                         Column::from_lengths("attention_mask", at::tensor(mask), at::tensor(Ints{4})),
                         Column("label", at::tensor(Ints{1}))});
    const Warnings warnings;
    EXPECT_EQ(corpus.to(device()).select({name}).columns(), std::vector{name});
    return warnings.said;
  };
  const std::vector<std::string> said = warnings_of({1, 1, 0, 0}, "input_ids");
  ASSERT_EQ(said.size(), 1U);
  EXPECT_NE(said.front().find("'attention_mask' has zeros"), std::string::npos);
  EXPECT_TRUE(warnings_of({1, 1, 1, 1}, "input_ids").empty());
  EXPECT_TRUE(warnings_of({1, 1, 0, 0}, "label").empty());
}

TEST_P(Declared, AColumnThatIsNotAppliedIsWarnedOf) {
  const auto warnings_of = [](const Table& table, const Objective& objective) {
    const Warnings warnings;
    EXPECT_TRUE(one_batch(table, {}, {.objective = objective}).tensors.contains(table.back().name));
    return warnings.said;
  };
  const TableColumn prompts = per_example("prompt_length", {2, 1});
  const std::vector<std::string> said = warnings_of({two_rows(), prompts}, CausalLM{});
  ASSERT_EQ(said.size(), 1U);
  EXPECT_NE(said.front().find("with_roles"), std::string::npos);
  EXPECT_EQ(warnings_of({two_rows(), two_rows("assistant_masks")}, CausalLM{}).size(), 1U);
  EXPECT_EQ(warnings_of({two_rows(), two_rows("labels"), as(Role::prompt_length, prompts)}, {}).size(), 1U);
  EXPECT_TRUE(warnings_of({two_rows(), as(Role::per_example, prompts)}, CausalLM{}).empty());
  EXPECT_TRUE(warnings_of({two_rows(), prompts}, {}).empty());
}

TEST_P(Declared, PositionsFollowTheirTokens) {
  const Table table = {ragged("input_ids", {{1, 10, 11, 12, 13, 40, 41, 2}, {1, 14, 42, 2}}),
                       per_example("start_positions", {5, 2})};
  const auto starts = [&](const PlanOptions& plan, const CollateOptions& collate = {}) {
    return one_batch(table, plan, collate)["start_positions"].values;
  };
  EXPECT_EQ(starts({}), (Ints{5, 2}));
  EXPECT_EQ(one_batch({table[0], per_example("end_positions", {512, -1})})["end_positions"].values,
            (Ints{512, -1}));
  EXPECT_EQ(starts({}, {.padding_side = Side::left}), (Ints{5, 6}));
  EXPECT_EQ(starts({.layout = Layout::flat}), (Ints{5, 10}));
  EXPECT_EQ(starts({.max_length = 6,
                    .overlong = Overlong::truncate,
                    .truncation_side = Side::left,
                    .truncation_keep = 1}),
            (Ints{3, 2}));
  const PlanOptions split{.batch_size = 3, .max_length = 4, .overlong = Overlong::split};
  EXPECT_EQ(starts(split), (Ints{0, 1, 2}));
  EXPECT_EQ(first_epoch({table, split}).report.cut_positions, 1);
  EXPECT_EQ(one_batch({table[0], as(Role::per_example, table[1])}, split)["start_positions"].values,
            (Ints{5, 5, 2}));
}

TEST_P(Declared, TargetsHaveOneIgnoreIndexAndPadOnTheRight) {
  const HostBatch batch = one_batch({two_rows(), ragged("labels", {{3}, {4, -1, kIgnore, 5}})}, {},
                                    {.pad_values = {{"labels", -1}},
                                     .padding_side = Side::left,
                                     .objective = Seq2Seq{.decoder_start_id = 2}});
  EXPECT_EQ(batch["input_ids"].rows(), (Rows{{5, 6, 7, 8}, {0, 0, 9, 10}}));
  EXPECT_EQ(batch["labels"].rows(), (Rows{{3, -1, -1, -1}, {4, -1, -1, 5}}));
  EXPECT_EQ(batch["decoder_input_ids"].rows(), (Rows{{2, 3, 0, 0}, {2, 4, 0, 0}}));
  EXPECT_EQ(batch.num_labels, 3);
}

TEST_P(Declared, AFillThatIsAClassIsNoIgnoreIndex) {
  const HostBatch batch = one_batch({two_rows(), ragged("labels", {{0, 0, kIgnore, 1}, {0, 1}})}, {},
                                    {.pad_values = {{"labels", 0}}});
  EXPECT_EQ(batch["labels"].rows(), (Rows{{0, 0, kIgnore, 1}, {0, 1, 0, 0}}));
  EXPECT_EQ(batch.num_labels, 5);
}

TEST_P(Declared, MultiHotLabelsAreAVectorForEachExample) {
  const HostBatch batch = one_batch({two_rows(), ragged("labels", {{1, 0, 1}, {0, 0, 1}})});
  EXPECT_EQ(batch["labels"].rows(), (Rows{{1, 0, 1}, {0, 0, 1}}));
  EXPECT_EQ(batch.num_labels, 2);
  const Table as_long = {ragged("input_ids", {{5, 6}, {7, 8}}),
                         as(Role::per_example, ragged("labels", {{1, 0}, {1, 1}}))};
  EXPECT_EQ(one_batch(as_long).num_labels, 2);
}

TEST_P(Declared, SequencesAndTargetsUnderAnyName) {
  const auto names = [](const Table& table, const Objective& objective) {
    std::string all;
    for (const auto& [name, tensor] :
         make_loader({table, {.batch_size = 2}, {.objective = objective}}).next())
      all.append(name).append(" ");
    return all;
  };
  const TableColumn source = as(Role::sequence, two_rows("source"));
  const TableColumn summary = ragged("summary", {{3}, {4, 5, 6}});
  EXPECT_EQ(names({source}, MaskedLM{.mask_id = 1, .vocab_size = 20}), "source attention_mask labels ");
  EXPECT_EQ(names({source, as(Role::sequence, summary)}, {}),
            "source source_attention_mask summary summary_attention_mask ");
  EXPECT_EQ(names({source, as(Role::labels, summary)}, Seq2Seq{.decoder_start_id = 2}),
            "source attention_mask summary decoder_input_ids ");
}

TEST_P(Declared, RolesSurviveEveryWayToMakeACorpus) {
  const Corpus plain = upload({two_rows(), two_rows("tags"), per_example("label", {0, 1})});
  const Corpus corpus = plain.with_roles({{"tags", Role::labels}});
  const Roles all = {{"input_ids", Role::sequence}, {"label", Role::labels}, {"tags", Role::labels}};
  EXPECT_EQ(plain.roles().at("tags"), Role::per_token);
  const TemporaryFolder folder;
  for (int twice = 0; twice < 2; ++twice) save(corpus, folder.path() / "saved");
  for (const Corpus& each :
       {corpus, corpus.to(at::kCPU), concat({plain, corpus}), load(folder.path() / "saved")})
    EXPECT_EQ(each.roles(), all);
  EXPECT_EQ(corpus.select({"tags"}).rename({{"tags", "pos"}}).roles(), (Roles{{"pos", Role::labels}}));
  EXPECT_TRUE(refuses([&] { std::ignore = concat({corpus, plain.with_roles({{"tags", Role::loss_mask}})}); },
                      {"tags", "loss_mask", "labels"}));
}

TEST_P(Declared, ARoleThatDoesNotSuitIsRefused) {
  const Corpus corpus = upload(
      {two_rows(), ragged("tags", {{1, 2, 3, kIgnore}, {4, 5}}), per_example("score", {0, 1}, at::kFloat)});
  const auto refused = [&](const std::string& name, Role role, const std::string& word) {
    return refuses([&] { std::ignore = corpus.with_roles({{name, role}}); }, {name, word});
  };
  EXPECT_TRUE(refused("tag", Role::labels, "input_ids"));
  EXPECT_TRUE(refused("score", Role::sequence, "tokens or frames"));
  EXPECT_TRUE(refused("tags", Role::prompt_length, "one integer"));
  EXPECT_TRUE(refused("tags", Role::per_example, "example 1"));
  EXPECT_TRUE(refused("score", Role::loss_mask, "each token"));
  EXPECT_TRUE(refused("score", Role::position, "integers"));
  EXPECT_TRUE(refused("score", Role::per_token, "a list"));
}

TEST(RoleFile, IsOneWordAsPeopleSaveIt) {
  const TemporaryFolder folder;
  folder.write({two_rows(), two_rows("tags")});
  for (const char* text : {"labels", "labels\r\n", "\xEF\xBB\xBFlabels \n"}) {
    folder.write("tags.role", text);
    EXPECT_EQ(load(folder.path()).roles().at("tags"), Role::labels);
  }
  for (const std::string& text : {std::string("label"), std::string(), std::string("\xFF\xFEl\0a\0", 6)}) {
    folder.write("tags.role", text);
    EXPECT_TRUE(refuses([&] { std::ignore = load(folder.path()); }, {"tags.role", "labels"}));
  }
  std::filesystem::rename(folder.path() / "tags.role", folder.path() / "tag.role");
  EXPECT_TRUE(refuses([&] { std::ignore = load(folder.path()); }, {"tag.role", "tag.npy"}));
}

}  // namespace
}  // namespace snugbatch::test

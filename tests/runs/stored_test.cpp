// What an earlier release stored opens whole. tests/stored/README.md says how those files were made.
#include <torch/serialize/archive.h>

#include <fstream>
#include <sstream>

#include "runs/jobs.hpp"
#include "support/files.hpp"

namespace snugbatch::test {
namespace {

SNUG_BACKEND_SUITE(Stored);

std::filesystem::path version_1() { return std::filesystem::path(SNUGBATCH_STORED) / "1"; }

std::string text_in(const std::filesystem::path& file) {
  std::ostringstream text;
  EXPECT_TRUE(text << std::ifstream(file).rdbuf()) << file << " is missing or empty";
  return text.str();
}

TEST_P(Stored, ACorpusOfVersion1) {
  Rows rows;
  Ints labels;
  for (Int i = 0; i < 40; ++i) {
    rows.emplace_back(1 + (7 * i % 11), i);
    labels.push_back(i % 3);
  }
  const Recipe recipe = {{ragged("input_ids", rows), per_example("label", labels)}, {.batch_size = 7}};
  const Corpus corpus = load(version_1() / "corpus").to(device());
  Loader loader(corpus, recipe.plan);
  EXPECT_TRUE(same(read_epoch(loader).batches, cpu_batches(recipe)));

  const TemporaryFolder folder;
  save(concat({corpus, corpus}), folder.path() / "labelled");
  save(corpus.select({"input_ids"}), folder.path() / "bare");
  EXPECT_EQ(text_in(folder.path() / "labelled/label_names.json"),
            text_in(version_1() / "corpus/label_names.json"));
  EXPECT_FALSE(exists(folder.path() / "bare/label_names.json"));
}

TEST_P(Stored, ACorpusWithRoles) {
  const Corpus corpus = load(version_1() / "roles").to(device());
  EXPECT_EQ(corpus.roles(), (Roles{{"answer", Role::position},
                                   {"question", Role::prompt_length},
                                   {"tags", Role::labels},
                                   {"tokens", Role::sequence},
                                   {"topics", Role::per_example},
                                   {"turns", Role::loss_mask},
                                   {"weights", Role::per_token}}));
  Loader loader(corpus, {.batch_size = 2, .group_by_length = false, .shuffle = false},
                {.padding_side = Side::left, .objective = CausalLM{}});
  const Batch batch = loader.next();
  EXPECT_EQ(to_array(batch["tokens"]).rows(), (Rows{{5, 6, 7, 8}, {0, 0, 9, 10}}));
  EXPECT_EQ(to_array(batch["tags"]).rows(),
            (Rows{{kIgnore, kIgnore, kIgnore, 4}, {kIgnore, kIgnore, kIgnore, 6}}));
  EXPECT_EQ(to_ints(batch["answer"]), (Ints{3, 3}));
}

TEST_P(Stored, AStateOfVersion1) {
  torch::serialize::InputArchive archive;
  archive.load_from(version_1() / "loader.pt");
  LoaderState state;
  archive >> state;
  Loader loader(load(version_1() / "corpus").to(device()), {.max_tokens = 24, .seed = 7});
  loader.load_state_dict(state);
  EXPECT_EQ(examples_in(take(loader, 8)),
            (Ints{9, 31, 4, 12, 23, 20, 39, 34, 1, 13, 21, 10, 32, 18, 7, 29, 27, 16, 38, 35, 24, 2, 25}));
  EXPECT_EQ(loader.epoch(), 2);
  EXPECT_EQ(examples_in(take(loader, 2)), (Ints{4, 37, 26, 7, 29, 18}));
}

TEST_P(Stored, AStateOfVersion2) {
  const Corpus corpus = load(version_1() / "corpus").to(device());
  Loader loader(concat({{"a", corpus}, {"b", corpus}}), {.weights = {{"a", 3}, {"b", 1}},
                                                         .epoch_size = 150,
                                                         .batch_size = 2,
                                                         .seed = 7,
                                                         .max_length = 12,
                                                         .layout = Layout::concatenated});
  torch::serialize::InputArchive archive;
  archive.load_from(version_1().replace_filename("2") / "loader.pt");
  LoaderState state;
  archive >> state;
  loader.load_state_dict(state);
  EXPECT_EQ(examples_in(take(loader, 4)),
            (Ints{60, 56, 43, 25, 55, 52, 13, 17, 43, 20, 71, 66, 61, 71, 18, 69, 73, 52, 65, 60, 17, 28}));
  EXPECT_EQ(examples_in(take(loader, 1)), (Ints{7, 57, 41, 44, 64, 1}));
  loader.set_epoch(3);
  EXPECT_EQ(examples_in(take(loader, 1)), (Ints{15, 5, 33, 14, 38, 24, 15}));
}

}  // namespace
}  // namespace snugbatch::test

// A mapped corpus whose files are overwritten may give other tokens, or an error, but nothing worse.
#include <fstream>

#include "runs/jobs.hpp"
#include "support/files.hpp"

namespace snugbatch::test {
namespace {

SNUG_BACKEND_SUITE(Rewritten);

/// In place and at the same size, with any bytes.
void scramble(const std::filesystem::path& file, Random& random) {
  std::string bytes(std::filesystem::file_size(file), '\0');
  for (char& byte : bytes) byte = static_cast<char>(random.between(0, 255));
  std::fstream(file, std::ios::in | std::ios::out | std::ios::binary) << bytes;
}

TEST_P(Rewritten, AnyBytesLeaveThePlanAndTheShapesAsTheyWere) {
  for_random_jobs(on_gpu() ? 20 : 200, 1, [](const Recipe& recipe, Random& random) {
    const auto lacks_numpy_type = [](const TableColumn& column) {
      return column.data.dtype == at::kBFloat16;
    };
    if (std::ranges::any_of(recipe.table, lacks_numpy_type)) return;
    const TemporaryFolder folder;
    folder.write(recipe.table);
    const StreamOptions stream = on_gpu() || random.chance(0.5) ? streaming_to(device()) : StreamOptions{};
    Loader loader(load(folder.path()), recipe.plan, recipe.collate, stream);
    for (const auto& entry : std::filesystem::directory_iterator(folder.path()))
      scramble(entry.path(), random);

    const std::vector<HostBatch> expected = cpu_batches(recipe);
    const std::vector<HostBatch> actual = to_host(hold_epoch(loader));
    ASSERT_EQ(actual.size(), expected.size());
    for (std::size_t i = 0; i < actual.size(); ++i) {
      EXPECT_EQ(actual[i].example_ids, expected[i].example_ids);
      EXPECT_EQ(actual[i].lengths, expected[i].lengths);
    }
  });
}

TEST_P(Rewritten, EveryReadOfAFileThatShrankThrows) {
  const TemporaryFolder folder;
  TableColumn ids = tokens(Ints(100, 500));
  TableColumn mask = ragged("attention_mask", Rows(100, Ints(500, 1)));
  mask.data.values.front() = 0;
  folder.write({ids, mask});
  const Corpus corpus = load(folder.path());
  Loader resident(corpus, {.batch_size = 100});
  for (const auto& entry : std::filesystem::directory_iterator(folder.path()))
    std::filesystem::resize_file(entry.path(), 0);

  EXPECT_THROW(resident.next(), std::runtime_error);
  EXPECT_THROW(Loader(corpus, {.batch_size = 100}), std::runtime_error);
  EXPECT_THROW(std::ignore = corpus.lengths(), std::runtime_error);
  EXPECT_THROW(std::ignore = concat({corpus, corpus}).to(device()), std::runtime_error);
  EXPECT_THROW(save(corpus, folder.path() / "copy"), std::runtime_error);
}

}  // namespace
}  // namespace snugbatch::test

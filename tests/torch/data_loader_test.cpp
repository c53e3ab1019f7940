// The adapter for torch::data. Its headers compile slowly, so no other test includes them.
#include "snugbatch/data_loader.hpp"

#include <torch/data/dataloader.h>
#include <torch/serialize/archive.h>

#include <sstream>

#include "support/backend.hpp"

namespace snugbatch::test {
namespace {

SNUG_BACKEND_SUITE(TorchData);

Recipe varying_batches() { return {{tokens(skewed_lengths(100, 30))}, {.max_tokens = 100}}; }

using DataLoader = torch::data::StatefulDataLoader<Dataset>;

std::vector<HostBatch> one_pass(DataLoader& loader) {
  std::vector<Batch> batches;
  for (const Batch& batch : loader) batches.push_back(batch);
  return to_host(batches);
}

TEST_P(TorchData, YieldsTheLoadersEpochs) {
  const Dataset dataset(make_loader(varying_batches()));
  const auto loader = torch::data::make_data_loader(dataset);
  EXPECT_EQ(dataset.size(), cpu_batches(varying_batches()).size());
  EXPECT_TRUE(same(one_pass(*loader), cpu_batches(varying_batches(), 0)));
  EXPECT_TRUE(same(one_pass(*loader), cpu_batches(varying_batches(), 1)));

  EXPECT_GT(loader->begin()->num_examples(), 0);  // A pass that breaks off.
  EXPECT_TRUE(same(one_pass(*loader), cpu_batches(varying_batches(), 2)));

  dataset.loader().set_epoch(7);
  EXPECT_TRUE(same(one_pass(*loader), cpu_batches(varying_batches(), 7)));
}

TEST_P(TorchData, SavesItsEpoch) {
  const Dataset saved(make_loader(varying_batches()));
  saved.loader().set_epoch(4);
  std::stringstream bytes;
  torch::serialize::OutputArchive output;
  saved.save(output);
  output.save_to(bytes);

  Dataset loaded(make_loader(varying_batches()));
  torch::serialize::InputArchive input;
  input.load_from(bytes);
  loaded.load(input);
  EXPECT_TRUE(same(one_pass(*torch::data::make_data_loader(loaded)), cpu_batches(varying_batches(), 4)));
}

TEST_P(TorchData, RefusesWorkers) {
  const auto loader = torch::data::make_data_loader(Dataset(make_loader(varying_batches())),
                                                    torch::data::DataLoaderOptions().workers(1));
  try {
    one_pass(*loader);
    FAIL() << "nothing was thrown";
  } catch (const torch::data::WorkerException& error) {
    EXPECT_THROW(std::rethrow_exception(error.original_exception), std::logic_error);
  }
}

}  // namespace
}  // namespace snugbatch::test

// The whole job on real input: SST-2 is uploaded, the kernels plan and collate it, and a model learns.
#include <gtest/gtest.h>
#include <torch/cuda.h>

#include <cstdlib>
#include <filesystem>
#include <iostream>
#include <string>
#include <string_view>
#include <vector>

#include "common/classifier.hpp"
#include "common/corpora.hpp"
#include "support/tensors.hpp"

namespace snugbatch::test {
namespace {

class MainJob : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    if (SNUGBATCH_TEST_CUDA == 0 || !torch::cuda::is_available()) {
      const char* required = std::getenv("SNUGBATCH_REQUIRE_CUDA");
      ASSERT_FALSE(required != nullptr && std::string_view(required) == "1") << "no usable GPU";
      GTEST_SKIP() << "no usable GPU";
    }
    const char* root = std::getenv("SNUGBATCH_TEST_DATA");
    if (root == nullptr || *root == '\0') GTEST_SKIP() << "SNUGBATCH_TEST_DATA is not set";
    data_ = std::filesystem::path(root) / "data";
  }

  [[nodiscard]] std::string folder(const std::string& name) const { return data_ / name; }

 private:
  std::filesystem::path data_;
};

TEST_P(MainJob, AnEpochOfSst2EqualsTheCpusAndTrainsTheClassifier) {
  const at::Device gpu(at::Device(GetParam()).type(), 0);
  // The simulator cannot run Torch's own kernels.
  const at::Device model_device = std::getenv("CUDASIM") == nullptr ? gpu : at::Device(at::kCPU);
  const examples::Task task =
      examples::open_task({.train = folder("sst2_train"), .eval = folder("sst2_dev")}, 0, gpu, model_device);
  const PlanOptions plan{.batch_size = examples::kSmallClassifier.batch_size, .noise = 0.1, .num_buckets = 8};

  std::vector<Batch> learned;
  const examples::Outcome outcome = examples::train_classifier(
      task, examples::kSmallClassifier, plan, "SST-2", [&](const Batch& batch) { learned.push_back(batch); });

  ASSERT_FALSE(learned.empty());
  for (const Batch& batch : learned) ASSERT_EQ(batch["input_ids"].device(), gpu);
  Loader on_cpu(examples::load_classified(folder("sst2_train")), plan);
  EXPECT_TRUE(same(Epoch{.batches = to_host(learned), .report = outcome.report}, read_epoch(on_cpu)));
  EXPECT_EQ(outcome.report.examples, 67'349);
  // Guessing gets 0.51. This model gets about 0.81, with a standard error of 0.013.
  EXPECT_GT(outcome.accuracy, 0.75);

  std::cout << "Batches on " << gpu << ", model on " << model_device << ": " << outcome.report
            << "; accuracy " << outcome.accuracy << '\n';
}

INSTANTIATE_TEST_SUITE_P(, MainJob, testing::Values("cuda"),
                         [](const auto& backend) { return backend.param; });

}  // namespace
}  // namespace snugbatch::test

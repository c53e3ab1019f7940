// The parts of the example programs that their generated corpora do not reach.
#include <ATen/ops/embedding.h>
#include <ATen/ops/tensor.h>
#include <ATen/ops/zeros.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include <cstdint>
#include <filesystem>
#include <fstream>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <vector>

#include "common/classifier.hpp"
#include "common/corpora.hpp"
#include "common/optimizer.hpp"

namespace examples {
namespace {

namespace fs = std::filesystem;
using Ints = std::vector<std::int64_t>;

class ExampleFolders : public testing::Test {
 protected:
  void TearDown() override { fs::remove_all(root_); }

  std::string folder(const std::string& name) const { return root_ / name; }

  template <class T = std::int64_t>
  void save(const std::string& file, const std::vector<T>& values) const {
    const std::string header = std::string("{'descr': '<") + (std::is_integral_v<T> ? "i8" : "f8") +
                               "', 'fortran_order': False, 'shape': (" + std::to_string(values.size()) +
                               ",)}\n";
    const fs::path path = root_ / (file + ".npy");
    fs::create_directories(path.parent_path());
    std::ofstream out(path, std::ios::binary);
    out << "\x93NUMPY\x01" << '\0' << static_cast<char>(header.size()) << '\0' << header;
    out.write(reinterpret_cast<const char*>(values.data()),
              static_cast<std::streamsize>(values.size() * sizeof(T)));
  }

  void save_ragged(const std::string& file, const std::vector<Ints>& rows) const {
    Ints values;
    Ints offsets = {0};
    for (const Ints& row : rows) {
      values.insert(values.end(), row.begin(), row.end());
      offsets.push_back(std::ssize(values));
    }
    save(file, values);
    save(file + ".offsets", offsets);
  }

  /// Why the classifier refuses the folder "bad".
  std::string refusal() const {
    try {
      load_classified(folder("bad"));
    } catch (const std::invalid_argument& error) {
      return error.what();
    }
    return "accepted";
  }

 private:
  fs::path root_ = fs::path(testing::TempDir()) / ("snugbatch_examples_" + std::to_string(::getpid()));
};

TEST_F(ExampleFolders, HeldOutExamplesMayBeLongerAndHaveNewIdsAndClasses) {
  save_ragged("train/input_ids", {{1}, {2, 2}, {3, 3, 3}, {}});
  save("train/labels", {0, 1, 2, 0});
  save_ragged("eval/input_ids", {{1}, {2, 2}, {3, 3, 3}, Ints(40, 99)});
  save("eval/label", {0, 1, 2, 3});

  const Task task = open_task({.train = folder("train"), .eval = folder("eval"), .epochs = 40}, 0, at::kCPU);
  const Outcome outcome =
      train_classifier(task, {.batch_size = 4, .width = 32, .layers = 1}, {.batch_size = 4}, "test");
  EXPECT_DOUBLE_EQ(outcome.accuracy, 0.75);  // All but the class that it never saw.
  EXPECT_DOUBLE_EQ(outcome.efficiency, 0.5);
}

TEST_F(ExampleFolders, TheClassifierSaysWhyACorpusDoesNotSuitIt) {
  save_ragged("bad/input_ids", {{1}, {2, 2}});
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "needs label.npy or labels.npy", refusal());
  save<double>("bad/labels", {0.5, 1});
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "one whole number", refusal());
  save("bad/labels", {0, -1});
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "has -1 in labels", refusal());
  save_ragged("bad/labels", {{0}, {1, 1}});
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "a sequence of labels", refusal());
  save_ragged("bad/input_ids", {{1}, {2, 1'000'000'000}});
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "has 1000000000 in input_ids", refusal());
}

// The CPU trains with sparse gradients and a GPU with dense ones.
TEST(ExampleOptimizer, SparseAndDenseAgreeWhenEveryStepUsesTheSameRows) {
  const auto train = [](bool sparse) {
    at::Tensor table = at::zeros({4, 3}).requires_grad_();
    Optimizer optimizer({{.parameters = {table}, .peak_rate = 0.1}}, /*total_steps=*/100);
    for (int step = 0; step < 100; ++step) {
      const at::Tensor rows = at::embedding(table, at::tensor({2, 0, 2}, at::kLong), -1, false, sparse);
      rows.sub(1).square().sum().backward();
      optimizer.step();
    }
    return table;
  };
  const at::Tensor table = train(/*sparse=*/true);
  EXPECT_TRUE(table.allclose(train(/*sparse=*/false)));
  EXPECT_NEAR(table[2][0].item<double>(), 1, 0.05);
  EXPECT_EQ(table[1][0].item<double>(), 0);
}

}  // namespace
}  // namespace examples

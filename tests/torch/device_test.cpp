// A GPU that is not there, or is too small.
#include <stdexcept>
#include <tuple>

#include "support/backend.hpp"
#include "support/files.hpp"

namespace snugbatch::test {
namespace {

template <class Error>
std::string message_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    return error.what();
  }
  return "nothing was thrown";
}

TEST(Devices, AGpuThatIsNotThereIsAnErrorAndNeverTheCpu) {
  const Corpus corpus = make_corpus({tokens({3, 2})});
  const at::Device absent(at::kCUDA, static_cast<at::DeviceIndex>(gpu_count() == 0 ? -1 : 63));
  const std::string message = message_of<std::runtime_error>([&] { std::ignore = corpus.to(absent); });
  EXPECT_TRUE(message.find("CUDA") != std::string::npos || message.find("cuda") != std::string::npos)
      << message;
}

TEST(Devices, OtherKindsAreRefused) {
  const Corpus corpus = make_corpus({tokens({3, 2})});
  const std::string message = message_of<std::exception>([&] { std::ignore = corpus.to(at::kMeta); });
  EXPECT_NE(message.find("meta"), std::string::npos) << message;
}

SNUG_CUDA_SUITE(OutOfMemory);

// More than any card has, so that the request fails at once and takes nothing from other processes.
constexpr Int kTooMuch = Int{512} << 30;

testing::AssertionResult gives_the_size(const std::string& message) {
  // The exact count may include a few small arrays besides.
  return testing::AssertionResult(message.find("5497") != std::string::npos ||
                                  message.find("512.00 GiB") != std::string::npos)
         << message;
}

TEST_P(OutOfMemory, AnUploadSaysHowMuchItNeeded) {
  // On the host, the parts of a concatenation share their memory.
  constexpr Int kShards = 4096;
  constexpr Int kShardBytes = kTooMuch / kShards;
  const TemporaryFolder folder;
  folder.write({tokens({3, 2})});
  folder.write_sparse("features.npy", npy_header("<f8", {2, kShardBytes / 16}), kShardBytes);
  const Corpus corpus = concat(std::vector(kShards, load(folder.path())));
  EXPECT_TRUE(gives_the_size(message_of<c10::OutOfMemoryError>([&] { std::ignore = corpus.to(device()); })));
  EXPECT_TRUE(works({{tokens({3, 2})}, {.batch_size = 2}}));
}

TEST_P(OutOfMemory, AStepSaysHowMuchItNeeded) {
  constexpr Int kFeatures = Int{1} << 18;
  Table table = {tokens({1}), per_example("features", Ints(kFeatures), at::kDouble)};
  table[1].data.shape = {1, kFeatures};
  Loader loader = make_loader({table, {.batch_size = kTooMuch / (8 * kFeatures), .fixed_shapes = true}});
  EXPECT_TRUE(gives_the_size(message_of<c10::OutOfMemoryError>([&] { loader.begin(); })));
  EXPECT_EQ(loader.epoch(), 0) << "a batch that was never handed out ended the epoch";
  EXPECT_TRUE(works({table, {.batch_size = 1}}, 1));
}

}  // namespace
}  // namespace snugbatch::test

// A GPU that is not there, is too small, or is another rank's.
#include <ATen/Parallel.h>
#include <ATen/TensorOperators.h>
#include <ATen/detail/CUDAHooksInterface.h>
#include <ATen/ops/arange.h>

#include <cstdlib>
#include <stdexcept>
#include <thread>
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

// Exits with 0 if GPU 1 has a context afterwards, and GPU 0 has none.
[[noreturn]] void stream_to_the_second_gpu() {
  std::optional<Loader> loader(std::in_place, make_corpus({tokens({3, 2})}), PlanOptions{.batch_size = 1},
                               CollateOptions{}, StreamOptions{.device = at::Device(at::kCUDA, 1)});
  loader->begin();
  // As a garbage collector might. Without its cache, Torch's own cudaFree would make a context there.
  if (std::getenv("PYTORCH_NO_CUDA_MEMORY_CACHING") == nullptr) std::thread([&] { loader.reset(); }).join();
  const auto& cuda = at::detail::getCUDAHooks();
  std::_Exit(cuda.hasPrimaryContext(1) && !cuda.hasPrimaryContext(0) ? 0 : 1);
}

// Not in a backend suite, whose fixture uses GPU 0.
TEST(Devices, StreamingMakesNoContextOnAnotherGpu_cuda) {
  if (gpu_count() < 2) GTEST_SKIP() << "needs two GPUs";
  GTEST_FLAG_SET(death_test_style, "threadsafe");  // A new process, with no context yet.
  EXPECT_EXIT(stream_to_the_second_gpu(), testing::ExitedWithCode(0), "");
}

SNUG_CUDA_SUITE(Uploads);

// Each half of the pinned buffer is used several times, and the second column starts in the middle of a turn.
TEST_P(Uploads, ALargeCorpusArrivesWhole) {
  constexpr Int kValues = 9'000'001;
  const at::Tensor wide = (at::arange(2 * kValues) * 7919 % 1'000'003).view({2, kValues});
  const at::Tensor narrow = wide % 251;
  const Corpus corpus = {Column::from_lengths("input_ids", to_tensor(Ints{5, 6}), to_tensor(Ints{1, 1})),
                         {"wide", wide},
                         {"narrow", narrow}};
  const int usual_threads = at::get_num_threads();
  at::set_num_threads(3);  // They share the narrowing.
  const Corpus uploaded = corpus.to(device());
  at::set_num_threads(usual_threads);
  Loader loader(uploaded.to(at::kCPU), {.batch_size = 2, .group_by_length = false, .shuffle = false});
  const Batch batch = *loader.begin();
  EXPECT_TRUE(batch["wide"].equal(wide));
  EXPECT_TRUE(batch["narrow"].equal(narrow));
  EXPECT_EQ(to_ints(batch["input_ids"]), (Ints{5, 6}));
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

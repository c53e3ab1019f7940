// Changing stream or device between steps, and letting go of things while the GPU still uses them.
// Each test queues all its steps before it waits, since a wait after each would hide a missing dependency.
#include <c10/core/DeviceGuard.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include <array>
#include <map>
#include <optional>

#include "core/host_runtime.hpp"
#include "snugbatch/detail/batcher.hpp"
#include "support/backend.hpp"

namespace snugbatch::test {
namespace {

SNUG_CUDA_SUITE(Streams);

/// Copies each batch's tensors on the current stream, as a model would read them, and lets the batch go.
class Consumer {
 public:
  void consume(const Batch& batch) {
    auto& copies = copies_.emplace_back();
    for (const auto& [name, tensor] : batch) copies.emplace(name, tensor.clone());
    copies.emplace("example_ids", batch.example_ids().clone());
  }

  /// Every stream must have been waited for.
  [[nodiscard]] testing::AssertionResult saw(const Recipe& recipe, Int epochs) const {
    std::size_t step = 0;
    for (Int epoch = 0; epoch < epochs; ++epoch) {
      for (HostBatch& batch : cpu_batches(recipe, epoch)) {
        batch.tensors["example_ids"] = {at::kLong, {std::ssize(batch.example_ids)}, batch.example_ids};
        for (const auto& [name, array] : batch.tensors) {
          auto result = same(to_array(copies_.at(step).at(name)), array);
          if (!result) return result << " (" << name << " at step " << step << ")";
        }
        ++step;
      }
    }
    return testing::AssertionResult(step == copies_.size()) << "too many steps";
  }

 private:
  std::vector<std::map<std::string, at::Tensor>> copies_;
};

/// Dozens of batches that share runs, and a few too large to.
std::vector<Recipe> small_and_large_batches() {
  const CollateOptions masked = {.objective =
                                     MaskedLM{.mask_id = 3, .vocab_size = 40'000, .special_ids = {7}}};
  const Table table = {tokens(skewed_lengths(300, 20))};
  return {{table, {.batch_size = 4}, masked},
          {table, {.batch_size = 2, .max_length = 24, .layout = Layout::packed}, {.objective = CausalLM{}}},
          {table, {.batch_size = 100, .pad_to_multiple_of = 1200}}};
}

TEST_P(Streams, TheCallerMayChangeStreamAtAnyStep) {
  const std::array streams = {side_stream(device()), side_stream(device()),
                              c10::Stream(c10::Stream::DEFAULT, device())};
  for (const Recipe& recipe : small_and_large_batches()) {
    Loader loader = make_loader(recipe);
    Random random(2);
    Consumer consumer;
    c10::StreamGuard current(streams[0]);
    for (int epoch = 0; epoch < 2; ++epoch) {
      for (const Batch& batch : loader) {
        consumer.consume(batch);
        current.reset_stream(streams.at(random.between(0, 2)));
      }
    }
    for (const c10::Stream& stream : streams) stream.synchronize();
    EXPECT_TRUE(consumer.saw(recipe, 2));
  }
}

TEST_P(Streams, TheLoaderAndCorpusMayGoWhileStepsAreQueued) {
  for (const Recipe& recipe : small_and_large_batches()) {
    const c10::Stream other = side_stream(device());
    std::optional<Loader> loader = make_loader(recipe);
    Consumer consumer;
    {
      const c10::StreamGuard current(other);
      for (const Batch& batch : *loader) consumer.consume(batch);
    }
    loader.reset();
    // On the stream that they came from, this takes over the freed memory and overwrites it.
    std::vector<at::Tensor> litter;
    for (Int size = 16; size < 50'000; size += size / 8)
      litter.push_back(to_tensor(Ints(size, -1), device()));
    other.synchronize();
    EXPECT_TRUE(consumer.saw(recipe, 1));
  }
}

// Whether a missing `record_stream` shows in a batch depends on what the allocator happens to reuse.
TEST(Plans, AreEachSharedWithAStreamThatWasUsedBefore) {
  detail::HostRuntime home(1);
  detail::Batcher batcher(detail::corpus_of(50, 100, home), {.batch_size = 8}, {}, {}, {},
                          detail::host_runtimes());
  Ints shared;
  for (const Int epoch : {0, 1}) {
    batcher.set_epoch(epoch);
    batcher.begin_pass();
    detail::HostRuntime step(1);
    batcher.collate(step);
    shared.push_back(step.buffers_shared());
  }
  EXPECT_GT(shared[0], 0);
  EXPECT_EQ(shared[1], shared[0]);
}

TEST_P(Streams, ACorpusReadsTensorsThatAreStillBeingWritten) {
  const Recipe recipe = {{tokens(skewed_lengths(300, 20))}, {.batch_size = 64}};
  const at::Tensor values = to_tensor(recipe.table[0].data, device());
  const at::Tensor offsets = to_tensor(recipe.table[0].offsets, device());
  const Corpus corpus({Column::from_offsets("input_ids", values.clone(), offsets.clone())});
  const c10::StreamGuard current(side_stream(device()));
  Loader loader(corpus, recipe.plan);
  EXPECT_TRUE(same(read_epoch(loader).batches, cpu_batches(recipe)));
}

TEST_P(Streams, TheCallerMayChangeDeviceAtAnyStep) {
  if (gpu_count() < 2) GTEST_SKIP() << "needs two GPUs";
  const c10::impl::VirtualGuardImpl gpus(at::kCUDA);
  const std::array devices = {at::Device(at::kCUDA, 0), at::Device(at::kCUDA, 1)};
  const Recipe recipe = small_and_large_batches().front();
  for (const at::Device home : devices) {
    c10::DeviceGuard current(devices.at(1 - home.index()));
    Loader loader(make_corpus(recipe.table).to(current.current_device()).to(home), recipe.plan,
                  recipe.collate);
    std::vector<Batch> batches;
    for (const Batch& batch : loader) {
      EXPECT_EQ(gpus.getDevice(), current.current_device()) << "a step changed the current device";
      EXPECT_EQ(batch["input_ids"].device(), home);
      batches.push_back(batch);
      current.reset_device(devices.at(batches.size() % 2));
    }
    EXPECT_TRUE(same(to_host(batches), cpu_batches(recipe)));
  }
}

}  // namespace
}  // namespace snugbatch::test

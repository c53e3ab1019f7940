// make_buffers and next_into, which let a CUDA graph read each batch at one address.
#include <tuple>

#include "runs/jobs.hpp"
#include "runs/meter.hpp"
#include "support/feature_recipe.hpp"
#include "support/refusals.hpp"
#include "support/require.hpp"

#if SNUGBATCH_TEST_CUDA
#include <c10/core/impl/VirtualGuardImpl.h>
#include <cuda_runtime_api.h>
#endif

namespace snugbatch::test {
namespace {

class Buffers : public BackendTest {
 protected:
  static Loader loader_for(const Recipe& recipe, bool streamed) {
    if (!streamed) return make_loader(recipe);
    return {make_corpus(recipe.table), recipe.plan, recipe.collate, streaming_to(device())};
  }
};

SNUG_RUN_ON(Buffers, "cpu", "cuda");

/// The second bucket holds nothing.
Recipe three_shapes() {
  Ints lengths = skewed_lengths(90, 30);
  for (Int& length : lengths) length += length == 5 ? 1 : 0;
  return {{tokens(lengths)},
          {.max_tokens = 64, .buckets = {4, 5, 16, 32}, .fixed_shapes = true},
          {.objective = CausalLM{}}};
}

std::vector<const void*> addresses(const std::vector<Batch>& buffers, bool host_lengths) {
  std::vector<const void*> all;
  for (const Batch& buffer : buffers) {
    for (const auto& [name, tensor] : buffer) all.push_back(tensor.const_data_ptr());
    all.push_back(buffer.example_ids().const_data_ptr());
    if (!host_lengths) all.push_back(buffer.lengths().const_data_ptr());
  }
  return all;
}

std::vector<HostBatch> pass_into(Loader& loader, std::vector<Batch>& buffers) {
  std::vector<HostBatch> batches;
  while (const auto bucket = loader.next_into(buffers)) batches.push_back(to_host(buffers.at(*bucket)));
  return batches;
}

TEST_P(Buffers, StartAsOneFillerForEachBucketInUse) {
  Loader loader = make_loader(three_shapes());
  const Epoch buffers = {to_host(loader.make_buffers()), {}};
  EXPECT_EQ(buffers.shapes(), (Rows{{16, 4}, {4, 16}, {2, 32}}));
  for (const HostBatch& buffer : buffers.batches) {
    EXPECT_EQ(buffer.num_examples, 0);
    EXPECT_EQ(buffer.example_ids, Ints(buffer["input_ids"].shape[0], -1));
    EXPECT_EQ(buffer["attention_mask"].values, Ints(64, 0));
    EXPECT_EQ(buffer["labels"].values, Ints(64, kIgnore));
  }
  EXPECT_TRUE(same(read_epoch(loader).batches, cpu_batches(three_shapes())));
}

TEST_P(Buffers, ReceiveTheBitsOfAPassAtTheSameAddresses) {
  Int checked = 0;
  for_random_jobs(on_gpu() ? 70 : 1000, 1, [&](Recipe recipe, Random& random) {
    recipe.plan.fixed_shapes = true;
    if (random.chance(0.6)) recipe.plan = on_rank(recipe.plan, 0, 1);
    if (!reason_to_refuse(recipe).empty() || may_be_refused(recipe) || !fits(recipe)) return;
    Loader loader = loader_for(recipe, random.chance(0.4));
    std::vector<Batch> buffers = loader.make_buffers();
    const std::vector<const void*> before = addresses(buffers, recipe.collate.host_lengths);
    for (const Int epoch : {0, 1}) {
      require_success(same(pass_into(loader, buffers), cpu_batches(recipe, epoch)), "against a pass");
    }
    require(addresses(buffers, recipe.collate.host_lengths) == before, "a buffer moved");
    ++checked;
  });
  EXPECT_GT(checked, 30);
}

TEST_P(Buffers, AStepAllocatesNothing) {
  for (const bool streamed : {false, true}) {
    Loader loader = loader_for(three_shapes(), streamed);
    std::vector<Batch> buffers = loader.make_buffers();
    ASSERT_TRUE(loader.next_into(buffers));  // This one plans.
    const Meter meter(device().type());
    Int steps = 1;
    while (loader.next_into(buffers)) ++steps;
    EXPECT_EQ(steps, loader.size());
    EXPECT_EQ(meter.total(), 0);
  }
}

TEST_P(Buffers, ResumeAndMixWithOrdinaryPasses) {
  const Recipe recipe = three_shapes();
  for (const bool streamed : {false, true}) {
    Loader saved = loader_for(recipe, streamed);
    std::vector<Batch> buffers = saved.make_buffers();
    for (int step = 0; step < 3; ++step) ASSERT_TRUE(saved.next_into(buffers));
    Loader loader = loader_for(recipe, streamed);
    loader.load_state_dict(saved.state_dict());
    buffers = loader.make_buffers();
    EXPECT_TRUE(same(pass_into(loader, buffers), without_first(cpu_batches(recipe), 3)));

    ASSERT_TRUE(loader.next_into(buffers));
    EXPECT_TRUE(same(read_epoch(loader).batches, cpu_batches(recipe, 1)));

    for (Int step = 0; step < loader.size(); ++step) ASSERT_TRUE(loader.next_into(buffers));
    EXPECT_EQ(loader.epoch(), 3);
    loader.set_epoch(7);  // Before the end was told.
    EXPECT_TRUE(same(pass_into(loader, buffers), cpu_batches(recipe, 7)));
  }
}

TEST_P(Buffers, OthersAreRefusedAndCostNoBatch) {
  const Recipe recipe = three_shapes();
  Loader loader = make_loader(recipe);
  std::vector<Batch> own = loader.make_buffers();
  const std::vector<std::vector<Batch>> wrong = {{},
                                                 {own[0], own[1]},
                                                 {own[1], own[0], own[2]},
                                                 {own[0], own[1], Batch()},
                                                 {own[0], own[1], own[2], own[2]},
                                                 make_loader(recipe).make_buffers()};
  for (std::vector<Batch> buffers : wrong) {
    EXPECT_TRUE(refuses([&] { std::ignore = loader.next_into(buffers); }, {"make_buffers"}));
  }
  EXPECT_TRUE(same(pass_into(loader, own), cpu_batches(recipe)));

  Loader varying = make_loader({recipe.table, {.batch_size = 4}});
  EXPECT_TRUE(refuses([&] { std::ignore = varying.make_buffers(); }, {"fixed_shapes"}));
  EXPECT_TRUE(refuses([&] { std::ignore = varying.next_into(own); }, {"make_buffers"}));
}

#if SNUGBATCH_TEST_CUDA

using Graphs = Buffers;
SNUG_RUN_ON(Graphs, "cuda");

void check(cudaError_t status) { require(status == cudaSuccess, cudaGetErrorString(status)); }

cudaStream_t current_stream(at::Device device) {
  return static_cast<cudaStream_t>(c10::impl::VirtualGuardImpl(at::kCUDA).getStream(device).native_handle());
}

/// Stands for a training step: a graph that reads `from`.
cudaGraphExec_t capture_copy(const at::Tensor& from, const at::Tensor& to, cudaStream_t stream) {
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t runnable = nullptr;
  check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal));
  check(cudaMemcpyAsync(to.data_ptr(), from.data_ptr(), from.nbytes(), cudaMemcpyDeviceToDevice, stream));
  check(cudaStreamEndCapture(stream, &graph));
  check(cudaGraphInstantiate(&runnable, graph, 0));
  check(cudaGraphDestroy(graph));
  return runnable;
}

TEST_P(Graphs, CapturedOnceForEachBucketSeeEveryBatch) {
  cudaStream_t stream = current_stream(device());
  const Recipe recipe = three_shapes();
  for (const bool streamed : {false, true}) {
    Loader loader = loader_for(recipe, streamed);
    std::vector<Batch> buffers = loader.make_buffers();
    std::vector<at::Tensor> results;
    std::vector<cudaGraphExec_t> graphs;
    for (const Batch& buffer : buffers) {
      results.push_back(buffer["labels"].clone());
      graphs.push_back(capture_copy(buffer["labels"], results.back(), stream));
    }
    for (const Int epoch : {0, 1}) {
      std::vector<at::Tensor> seen;
      while (const auto bucket = loader.next_into(buffers)) {
        check(cudaGraphLaunch(graphs[*bucket], stream));
        seen.push_back(results[*bucket].clone());
      }
      const std::vector<HostBatch> expected = cpu_batches(recipe, epoch);
      ASSERT_EQ(seen.size(), expected.size());
      for (std::size_t i = 0; i < seen.size(); ++i)
        EXPECT_TRUE(same(to_array(seen[i]), expected[i]["labels"]));
    }
    for (cudaGraphExec_t graph : graphs) check(cudaGraphExecDestroy(graph));
  }
}

TEST_P(Graphs, CannotHoldNextIntoOrAPlan) {
  cudaStream_t stream = current_stream(device());
  const Recipe recipe = three_shapes();
  for (const bool streamed : {false, true}) {
    Loader loader = loader_for(recipe, streamed);
    std::vector<Batch> buffers = loader.make_buffers();
    for (const bool planned : {false, true}) {
      if (planned) std::ignore = loader.report();
      cudaGraph_t graph = nullptr;
      check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
      EXPECT_THROW(std::ignore = loader.next_into(buffers), std::logic_error);
      check(cudaStreamEndCapture(stream, &graph));
      check(cudaGraphDestroy(graph));
    }
    EXPECT_TRUE(same(pass_into(loader, buffers), cpu_batches(recipe)));
  }
}

TEST_P(Graphs, CaptureSurvivesAStreamedLoaderAtWorkAndItsEnd) {
  cudaStream_t stream = current_stream(device());
  std::optional<Loader> loader = loader_for(three_shapes(), true);
  std::vector<Batch> buffers = loader->make_buffers();
  ASSERT_TRUE(loader->next_into(buffers));
  cudaGraph_t graph = nullptr;
  check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  if (std::getenv("PYTORCH_NO_CUDA_MEMORY_CACHING") == nullptr) loader.reset();  // Or Torch calls cudaFree.
  EXPECT_EQ(cudaStreamEndCapture(stream, &graph), cudaSuccess);
  check(cudaGraphDestroy(graph));
}

#endif

}  // namespace
}  // namespace snugbatch::test

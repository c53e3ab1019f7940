// A step is at most one launch, with no copy and no wait. Built only with CUDA, whose runtime it calls.
#include <c10/core/impl/VirtualGuardImpl.h>
#include <cuda_runtime_api.h>
#include <torch/csrc/autograd/function.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <cstdlib>
#include <future>
#include <iterator>

#include "support/backend.hpp"
#include "support/require.hpp"

namespace snugbatch::test {
namespace {

SNUG_CUDA_SUITE(Steps);

void check(cudaError_t status) { require(status == cudaSuccess, cudaGetErrorString(status)); }

cudaStream_t current_stream(at::Device device) {
  return static_cast<cudaStream_t>(c10::impl::VirtualGuardImpl(at::kCUDA).getStream(device).native_handle());
}

/// Captures what `step` queues, runs it, and counts its kernels. Capture fails if the step waits.
/// @throws Violation if it queues anything else, such as a copy or a memset.
Int kernels_of(cudaStream_t stream, const std::function<void()>& step) {
  cudaGraph_t graph = nullptr;
  check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed));  // Torch's allocator may have to grow.
  try {
    step();
  } catch (...) {
    cudaStreamEndCapture(stream, &graph);
    throw;
  }
  check(cudaStreamEndCapture(stream, &graph));

  std::size_t count = 0;
  check(cudaGraphGetNodes(graph, nullptr, &count));
  std::vector<cudaGraphNode_t> nodes(count);
  if (count > 0) check(cudaGraphGetNodes(graph, nodes.data(), &count));
  for (cudaGraphNode_t node : nodes) {
    cudaGraphNodeType type{};
    check(cudaGraphNodeGetType(node, &type));
    require(type == cudaGraphNodeTypeKernel, "a step queued a node of type ", type);
  }

  cudaGraphExec_t runnable = nullptr;
  check(cudaGraphInstantiate(&runnable, graph, 0));
  check(cudaGraphLaunch(runnable, stream));
  check(cudaStreamSynchronize(stream));
  check(cudaGraphExecDestroy(runnable));
  check(cudaGraphDestroy(graph));
  return std::ssize(nodes);
}

/// Every layout under every objective that it takes, with ragged and per-example columns besides.
std::vector<Recipe> every_kind(const Ints& lengths, PlanOptions plan) {
  const Table table = {tokens(lengths), tokens(lengths, "token_type_ids"),
                       per_example("score", counting(std::ssize(lengths)))};
  const MaskedLM masked = {.mask_id = 3, .vocab_size = 40'000, .special_ids = {7}};
  std::vector<Recipe> recipes = {{table, plan, {.objective = Seq2Seq{.decoder_start_id = 2}}}};
  recipes[0].table.push_back(tokens({lengths.rbegin(), lengths.rend()}, "labels"));
  const SpanCorruption spans = {.first_sentinel_id = 40'000, .eos_id = 1};
  recipes.push_back({{table[0], table[2]}, plan, {.objective = spans}});
  recipes.push_back({table, plan, {.objective = masked, .host_lengths = true}});
  Recipe& words = recipes.emplace_back(Recipe{table, plan, {.objective = masked}});
  words.table.push_back(frames(lengths, {}, at::kBool, "word_starts"));
  std::get<MaskedLM>(words.collate.objective).word_starts = "word_starts";
  for (const Layout layout : {Layout::padded, Layout::flat, Layout::packed}) {
    plan.layout = layout;
    plan.max_length = largest(lengths);
    for (const Objective& objective : {Objective{}, Objective{CausalLM{.shift = true}}, Objective{masked}}) {
      recipes.push_back(
          {table, plan, {.position_ids = true, .seq_idx = layout != Layout::padded, .objective = objective}});
    }
  }
  return recipes;
}

/// The kernels of each step after the first, whose batches must be right as well.
Ints kernels_by_step(Loader loader, const Recipe& recipe, cudaStream_t stream) {
  auto next = loader.begin();
  std::vector<Batch> batches = {*next};
  Ints kernels;
  while (std::ssize(batches) < loader.size()) {
    kernels.push_back(kernels_of(stream, [&] { ++next; }));
    batches.push_back(*next);
  }
  EXPECT_TRUE(same(to_host(batches), cpu_batches(recipe))) << describe(recipe);
  return kernels;
}

TEST_P(Steps, ASmallBatchIsAtMostOneLaunch) {
  for (const Recipe& recipe : every_kind(skewed_lengths(120, 9), {.batch_size = 1})) {
    const Ints kernels = kernels_by_step(make_loader(recipe), recipe, current_stream(device()));
    EXPECT_EQ(largest(kernels), 1) << describe(recipe);
  }
}

TEST_P(Steps, ABatchAboveAMegabyteIsExactlyOneLaunch) {
  for (const Recipe& recipe : every_kind({9, 8, 7}, {.batch_size = 1, .pad_to_multiple_of = 50'001})) {
    EXPECT_EQ(kernels_by_step(make_loader(recipe), recipe, current_stream(device())), Ints(2, 1))
        << describe(recipe);
  }
}

/// Audio with a transcript, and then with one more column of frames, which changes its dtype.
std::vector<Recipe> speech(const Ints& lengths, const PlanOptions& plan) {
  Recipe recipe = {{frames(lengths, {3}), tokens({lengths.rbegin(), lengths.rend()}, "labels")},
                   plan,
                   {.objective = Seq2Seq{}, .host_lengths = true}};
  std::vector<Recipe> recipes = {recipe};
  recipe.table.push_back(frames(lengths, {2}, at::kShort, "codes"));
  recipes.push_back(std::move(recipe));
  return recipes;
}

TEST_P(Steps, EachColumnOfFramesIsOneLaunchMore) {
  for (Int columns = 1;
       const Recipe& recipe : speech({9, 8, 7}, {.batch_size = 1, .pad_to_multiple_of = 50'001})) {
    EXPECT_EQ(kernels_by_step(make_loader(recipe), recipe, current_stream(device())), Ints(2, 1 + columns++))
        << describe(recipe);
  }
}

TEST_P(Steps, APartOrACropIsOneLaunch) {
  const PlanOptions one = {.batch_size = 1, .max_length = 6, .pad_to_multiple_of = 50'001};
  std::array<PlanOptions, 3> plans = {one, one, one};
  plans[0].overlong = Overlong::split;
  plans[0].split_overlap = plans[0].split_suffix = plans[2].truncation_keep = 1;
  plans[1].overlong = plans[2].overlong = Overlong::truncate;
  plans[1].truncation_side = plans[2].truncation_side = Side::random;
  for (const PlanOptions& plan : plans) {
    const Recipe recipe = {{tokens({9, 8, 7})}, plan, {.objective = CausalLM{}}};
    const Ints kernels = kernels_by_step(make_loader(recipe), recipe, current_stream(device()));
    EXPECT_EQ(kernels, Ints(plan.overlong == Overlong::split ? 5 : 2, 1)) << describe(recipe);
  }
}

TEST_P(Steps, ABlockMaskIsOneLaunch) {
  for (const Recipe& recipe : every_kind(skewed_lengths(20, 9), {.batch_size = 4})) {
    const Batch batch = make_loader(recipe).next();
    BlockMask mask;
    EXPECT_EQ(kernels_of(current_stream(device()), [&] { mask = block_mask(batch, {.block_size = 2}); }), 1);
    EXPECT_EQ(to_array(mask.q_indices), to_array(block_mask(batch, {.block_size = 2}).q_indices));
  }
}

/// Holds up a stream until it is opened. It gives way after a while, so that a wait fails instead of hanging.
class Gate {
 public:
  explicit Gate(cudaStream_t stream, std::chrono::seconds patience = std::chrono::seconds(30))
      : stream_(stream), patience_(patience) {
    check(cudaLaunchHostFunc(stream, &Gate::hold, this));
  }
  Gate(const Gate&) = delete;
  Gate& operator=(const Gate&) = delete;
  Gate(Gate&&) = delete;
  Gate& operator=(Gate&&) = delete;

  ~Gate() {
    open_.set_value();
    cudaStreamSynchronize(stream_);
  }

  [[nodiscard]] bool gave_way() const { return gave_way_; }

 private:
  static void hold(void* self) {
    Gate& gate = *static_cast<Gate*>(self);
    gate.gave_way_ = gate.opened_.wait_for(gate.patience_) == std::future_status::timeout;
  }

  cudaStream_t stream_;
  std::chrono::seconds patience_;
  std::promise<void> open_;
  std::future<void> opened_ = open_.get_future();
  std::atomic<bool> gave_way_ = false;
};

bool any_call_may_wait() {
  return std::ranges::any_of(std::array{"CUDA_LAUNCH_BLOCKING", "PYTORCH_NO_CUDA_MEMORY_CACHING",
                                        "NV_SANITIZER_INJECTION_PORT_BASE"},
                             [](const char* variable) { return std::getenv(variable) != nullptr; });
}

// Capture takes a path of its own through the loader. This covers the usual one.
TEST_P(Steps, GoAheadWhileTheStreamIsHeldUp) {
  if (any_call_may_wait()) GTEST_SKIP() << "the environment makes launches or allocations wait";
  std::vector<Recipe> recipes = every_kind(skewed_lengths(200, 9), {.batch_size = 1});
  std::ranges::move(speech(skewed_lengths(200, 9), {.batch_size = 1}), std::back_inserter(recipes));
  for (const Recipe& recipe : recipes) {
    Loader loader = make_loader(recipe);
    to_host(hold_epoch(loader));  // Loading a kernel and growing the allocator may wait, once.
    auto next = loader.begin();
    std::vector<Batch> batches = {*next};
    {
      const Gate gate(current_stream(device()));
      while (std::ssize(batches) < loader.size()) batches.push_back(*++next);
      if (recipe.collate.host_lengths) {
        EXPECT_GT(to_ints(batches.back().lengths()).front(), 0);
      }
      ASSERT_FALSE(gate.gave_way()) << "a step waited" << describe(recipe);
    }
    EXPECT_TRUE(same(to_host(batches), cpu_batches(recipe, 1)));
  }
}

TEST_P(Steps, MicroBatchesOfHostDataAndTheirWaysBackGoAheadToo) {
  if (any_call_may_wait()) GTEST_SKIP() << "the environment makes launches or allocations wait";
  const Ints lengths = skewed_lengths(90, 20);
  const std::vector<Column> columns = make_columns({tokens(lengths)});
  const auto there_and_back = [&] {
    const MicroBatches parts = micro_batches(columns, {.max_tokens = 20, .device = device()});
    std::vector<at::Tensor> ids;
    std::vector<at::Tensor> counts;
    for (const Batch& batch : parts) {
      ids.push_back(batch["input_ids"]);
      counts.push_back(batch.lengths());
    }
    return std::vector{parts.restore_tokens(ids), parts.restore_examples(counts),
                       parts[0].unpad(ids[0]).values};
  };
  std::vector<at::Tensor> expected;
  {  // Loading a kernel and growing the allocators may wait, once.
    const Gate gate(current_stream(device()), std::chrono::seconds(1));
    expected = there_and_back();
  }
  EXPECT_EQ(to_ints(expected[1]), lengths);
  std::vector<at::Tensor> actual;
  {
    const Gate gate(current_stream(device()));
    actual = there_and_back();
    ASSERT_FALSE(gate.gave_way());
  }
  for (std::size_t i = 0; i < actual.size(); ++i) EXPECT_EQ(to_ints(actual[i]), to_ints(expected[i]));
}

// bench/counts has the launches of the other two ways back.
TEST_P(Steps, UnpadIsOneLaunchEachWayAndRestoringIsNotCaptured) {
  const MicroBatches parts =
      micro_batches(make_columns({tokens(skewed_lengths(900, 20))}), {.device = device()});
  const Batch batch = parts[0];
  const at::Tensor output = batch["input_ids"].cpu().to(at::kFloat).to(device()).requires_grad_();
  at::Tensor values;
  EXPECT_EQ(kernels_of(current_stream(device()), [&] { values = batch.unpad(output).values; }), 1);
  std::vector<at::Tensor> gradients;  // The graph writes them after the capture has ended.
  EXPECT_EQ(kernels_of(current_stream(device()), [&] { gradients = (*values.grad_fn())({values.detach()}); }),
            1);
  values = parts.restore_tokens({output});
  EXPECT_THROW(kernels_of(current_stream(device()), [&] { values = parts.restore_tokens({output}); }),
               std::logic_error);
}

}  // namespace
}  // namespace snugbatch::test

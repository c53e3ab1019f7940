// Fails each `new` in turn, on any thread. Only on the CPU, since CUDA's runtime need not survive that.
#include <atomic>
#include <cstdlib>
#include <new>

#include "runs/jobs.hpp"
#include "support/files.hpp"

namespace {

std::atomic<std::int64_t> until_failure = -1;  // Negative: none fails.

}  // namespace

// These serve the whole test program. Inlined, they would look mismatched to GCC.
[[gnu::noinline]] void* operator new(std::size_t bytes) {
  void* memory = until_failure.load() >= 0 && until_failure.fetch_sub(1) == 0
                     ? nullptr
                     : std::malloc(bytes == 0 ? 1 : bytes);
  if (memory == nullptr) throw std::bad_alloc();
  return memory;
}
[[gnu::noinline]] void operator delete(void* memory) noexcept { std::free(memory); }
[[gnu::noinline]] void operator delete(void* memory, std::size_t /*bytes*/) noexcept { std::free(memory); }

namespace snugbatch::test {
namespace {

template <class Action>
void retry(const Action& action) {
  try {
    action();
  } catch (const std::bad_alloc&) {
    action();
  }
}

/// Runs `trial` and then `check`, with a later allocation of the trial failing each time.
void sweep(const std::function<void()>& trial, const std::function<void()>& check) {
  Int allocation = 0;
  for (bool failed = true; failed && !testing::Test::HasFailure(); ++allocation) {
    SCOPED_TRACE(allocation);
    until_failure = allocation;
    EXPECT_NO_THROW(trial());
    failed = until_failure.exchange(-1) < 0;
    check();
  }
  EXPECT_GT(allocation, 1) << "the trial allocates nothing";
}

TEST(HeapFaults, AreNotMistakenForBadInput) {
  const Corpus part = make_corpus({tokens({3, 2}), per_example("weight", {7, 8})});
  const std::vector parts = {part, part};
  std::optional<Corpus> whole;
  sweep([&] { retry([&] { whole = concat(parts); }); },
        [&] { EXPECT_EQ(to_ints(whole->lengths()), Ints({3, 2, 3, 2})); });
}

TEST(HeapFaults, LoseNoBatchOfAPass) {
  const Recipe recipe = {{tokens(skewed_lengths(12, 9))}, {.batch_size = 2}};
  const std::vector<HostBatch> expected = cpu_batches(recipe);
  Loader loader(make_corpus(recipe.table), recipe.plan);
  std::ignore = loader.report();
  std::vector<Batch> batches;
  batches.reserve(expected.size());
  const auto pass = [&] {
    batches.clear();
    loader.set_epoch(0);
    std::optional<Loader::Iterator> next;
    for (retry([&] { next = loader.begin(); }); *next != Loader::end(); retry([&] { ++*next; }))
      batches.push_back(**next);
  };
  sweep(pass, [&] { EXPECT_TRUE(same(to_host(batches), expected)); });
}

// A mix is planned in vectors of the host, which no Torch allocator sees.
TEST(HeapFaults, InAResizedMixFailOneAttemptAtOneCall) {
  const Corpus corpus = in_sources({tokens(skewed_lengths(8, 9))}, {6, 2}).to(at::kCPU);
  const Weights weights = {{"0", 3}, {"1", 1}};
  for (const Layout layout : {Layout::padded, Layout::packed}) {
    PlanOptions plan = {.weights = {{"0", 1}, {"1", 1}}, .batch_size = 1, .max_length = 9, .layout = layout};
    Loader before(corpus, plan);
    std::ignore = before.next();
    const LoaderState state = before.state_dict();
    plan.batch_size = 4;
    std::vector<Batch> batches(4);
    std::optional<Loader> loader(std::in_place, corpus, plan);
    const auto resume = [&] {
      retry([&] { loader->load_state_dict(state, {.resize = true}); });
      retry([&] { loader->set_weights(weights); });
      for (Batch& batch : batches) retry([&] { batch = loader->next(); });
    };
    resume();
    const std::vector<HostBatch> expected = to_host(batches);
    const LoaderState after = loader->state_dict();
    loader.emplace(corpus, plan);
    sweep(resume, [&] {
      EXPECT_TRUE(same(to_host(batches), expected));
      EXPECT_TRUE(loader->state_dict() == after);
      loader.emplace(corpus, plan);
    });
  }
}

TEST(HeapFaults, WhileStreamingAFileFailOneAttemptAtOneStep) {
  const Recipe recipe = {{tokens(skewed_lengths(12, 9))},
                         {.batch_size = 2, .num_buckets = 1, .fixed_shapes = true}};
  const std::vector<HostBatch> expected = cpu_batches(recipe);
  const TemporaryFolder folder;
  folder.write(recipe.table);
  Loader loader(load(folder.path()), recipe.plan, {}, {.stream_bytes = 8000});
  std::vector<Batch> buffers = loader.make_buffers();
  sweep(
      [&] {
        loader.set_epoch(0);
        for (std::size_t step = 0; step < expected.size(); ++step)
          retry([&] { std::ignore = loader.next_into(buffers); });
      },
      [&] { EXPECT_TRUE(same(to_host(buffers[0]), expected.back())); });
}

}  // namespace
}  // namespace snugbatch::test

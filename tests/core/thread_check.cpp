// Drives the core's threads for the preset `threads`. It uses no Torch, which ThreadSanitizer cannot see
// into.
#include <atomic>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <future>
#include <iostream>
#include <limits>
#include <stdexcept>
#include <string_view>

#include "backend/backend.hpp"
#include "host_runtime.hpp"
#include "snugbatch/detail/batcher.hpp"
#include "stream/transfer.hpp"

namespace snugbatch::detail {
namespace {

std::atomic<int> opens_until_failure = -1;  // NOLINT(cppcoreguidelines-avoid-non-const-global-variables)

// Lets a HostRuntime pose as a GPU, so that the gathering thread runs here too.
class HostTransfer final : public Transfer {
 public:
  HostTransfer(std::size_t buffers, std::size_t bytes, Runtime& runtime) : buffers_(buffers) {
    for (Buffer& buffer : buffers_) buffer = runtime.allocate(bytes, "");
  }

  void* open(std::size_t buffer) override {
    const int left = opens_until_failure;
    if (left >= 0) --opens_until_failure;
    if (left == 0) throw std::bad_alloc();
    return buffers_[buffer].data;
  }
  void send(std::size_t /*buffer*/, std::size_t /*bytes*/) override {}
  [[nodiscard]] const void* destination(std::size_t buffer) const override { return buffers_[buffer].data; }
  void before_use(std::size_t /*buffer*/, Runtime& /*runtime*/) override {}
  void after_use(Runtime& /*runtime*/) override {}

 private:
  std::vector<Buffer> buffers_;
};

void require(bool holds, const char* what) {
  if (!holds) throw std::logic_error(what);
}

/// Starts a pass, and returns a hash of the ids of each of its first `most` batches.
std::vector<std::size_t> take(Batcher& batcher, Runtime& runtime,
                              Int most = std::numeric_limits<Int>::max()) {
  std::vector<std::size_t> hashes;
  for (batcher.begin_pass(); batcher.in_pass() && std::ssize(hashes) < most;) {
    try {
      if (batcher.must_collate(nullptr)) batcher.collate(runtime);
    } catch (const std::bad_alloc&) {
      continue;  // A step may be tried again.
    }
    const auto [run, index] = batcher.take();
    const std::size_t ids = run->spec->named_outputs.front();
    const auto* slab = static_cast<const char*>(run->slabs[run->regions[ids].slab].data);
    hashes.push_back(std::hash<std::string_view>{}(
        {slab + (run->offset(index, ids) * sizeof(Int)), run->matrix(index, 0).cells * sizeof(Int)}));
  }
  return hashes;
}

CollateOptions masked() {
  return {.objective = MaskedLM{.mask_id = 3, .vocab_size = 999, .special_ids = {7}}};
}

void stream(const CorpusData& whole, const CorpusData& shards, const PlanOptions& plan, Int budget,
            bool to_gpu) {
  HostRuntime runtime(1);
  HostRuntime target(1, to_gpu);
  Batcher resident(whole, plan, masked(), {}, std::nullopt, host_runtimes());
  Batcher streamed(shards, plan, masked(), target.device(), budget, host_runtimes());
  for (const Int stop : {1, 2, 5, 30}) {
    take(streamed, target, stop);
    const LoaderState state = streamed.state();
    streamed.set_epoch(9);
    take(streamed, target, stop);
    streamed.load(state);
    resident.load(state);
    require(streamed.report() == resident.report(), "the reports differ");
    require(take(streamed, target) == take(resident, runtime), "streamed batches differ");
  }
  if (plan.fixed_shapes) {
    const BatchOfRun buffer = streamed.make_buffers().front();
    const Run* address = buffer.run.get();
    for (take(streamed, target, 3); streamed.in_pass();) streamed.next_into({&address, 1});
  }
  take(streamed, target, 1);  // It goes while its thread is at work.
}

std::vector<PlanOptions> plans(Int max_tokens) {
  return {{.max_tokens = max_tokens, .rank = 1, .world_size = 3, .accumulation = 2},
          {.max_tokens = max_tokens, .layout = Layout::flat},
          {.max_tokens = max_tokens, .max_length = 16, .fixed_shapes = true, .layout = Layout::packed}};
}

void stream_on_several_threads() {
  HostRuntime runtime(1);
  const CorpusData narrow = corpus_of(1500, 200, runtime);
  const CorpusData wide = corpus_of(1500, 999, runtime, /*mapped=*/true);
  const CorpusData shards = concat_corpora({&narrow, &wide}, host_runtimes());
  const CorpusData whole = copy_corpus(shards, {}, host_runtimes());
  std::vector<std::future<void>> trainers;
  for (const PlanOptions& plan : plans(64)) {
    for (const Int budget : {6000, 1 << 24}) {
      for (const bool to_gpu : {false, true})
        trainers.push_back(std::async(std::launch::async, stream, whole, shards, plan, budget, to_gpu));
    }
  }
  for (std::future<void>& trainer : trainers) trainer.get();
}

void fail_while_gathering() {
  HostRuntime host(1);
  HostRuntime gpu(1, /*cuda=*/true);
  const CorpusData corpus = corpus_of(600, 999, host);
  Batcher resident(corpus, {.batch_size = 2}, masked(), {}, std::nullopt, host_runtimes());
  Batcher streamed(corpus, {.batch_size = 2}, masked(), gpu.device(), 6000, host_runtimes());
  for (int opens = 0; opens < 8; ++opens) {
    opens_until_failure = opens;
    require(take(streamed, gpu) == take(resident, host), "a failure changed the batches");
    require(opens_until_failure < 0, "nothing failed");
  }
}

// These sizes are above those at which the CPU backend starts threads.
void share_large_work() {
  HostRuntime several(3);
  const CorpusData corpus = corpus_of(500'000, 999, several);
  for (const PlanOptions& plan : plans(2'200'000)) {
    Batcher shared(corpus, plan, masked(), {}, std::nullopt, host_runtimes(3));
    require(take(shared, several, 1).size() == 1, "there is no batch");
  }
  const Buffer& ids = corpus.columns[0].shards[0].values;
  require(std::memcmp(copy_corpus(corpus, {.cuda = true}, host_runtimes(3)).columns[0].shards[0].values.data,
                      ids.data, ids.bytes) == 0,
          "an upload changed the tokens");
  Batcher many_tiles(corpus, {.max_tokens = 64}, {}, {}, std::nullopt, host_runtimes(3));
  require(many_tiles.report().examples == corpus.size, "threads lost an example");
}

}  // namespace

// These two stand in for kernels/cuda.
const Backend& cuda_backend() { return cpu_backend(); }

std::unique_ptr<Transfer> make_transfer(std::size_t buffers, std::size_t bytes, Runtime& gpu) {
  return std::make_unique<HostTransfer>(buffers, bytes, gpu);
}

}  // namespace snugbatch::detail

int main() {
  try {
    snugbatch::detail::stream_on_several_threads();
    snugbatch::detail::fail_while_gathering();
    snugbatch::detail::share_large_work();
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return EXIT_FAILURE;
  }
  return EXIT_SUCCESS;
}

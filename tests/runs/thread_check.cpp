// Drives the core's threads for tests/thread-check. It uses no Torch, which ThreadSanitizer cannot see into.
#include <atomic>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <future>
#include <iostream>
#include <limits>
#include <stdexcept>
#include <string_view>

#include "backend.hpp"
#include "host_runtime.hpp"
#include "snugbatch/detail/batcher.hpp"
#include "stream/ferry.hpp"

namespace snugbatch::detail {
namespace {

std::atomic<int> opens_until_failure = -1;  // NOLINT(cppcoreguidelines-avoid-non-const-global-variables)

// Lets a HostRuntime pose as a GPU, so that the gathering thread runs here too.
class HostFerry final : public Ferry {
 public:
  HostFerry(std::size_t berths, std::size_t bytes, Runtime& runtime) : berths_(berths) {
    for (Buffer& berth : berths_) berth = runtime.allocate(bytes, "");
  }

  void* open(std::size_t berth) override {
    if (opens_until_failure >= 0 && opens_until_failure-- == 0) throw std::bad_alloc();
    return berths_[berth].data;
  }
  void send(std::size_t /*berth*/, std::size_t /*bytes*/) override {}
  [[nodiscard]] const void* destination(std::size_t berth) const override { return berths_[berth].data; }
  void before_use(std::size_t /*berth*/, Runtime& /*runtime*/) override {}
  void after_use(Runtime& /*runtime*/) override {}

 private:
  std::vector<Buffer> berths_;
};

void require(bool holds, const char* what) {
  if (!holds) throw std::logic_error(what);
}

/// Starts a pass, and returns a hash of the ids of each of its first `most` batches.
std::vector<std::size_t> take(Batcher& batcher, Runtime& runtime,
                              Int most = std::numeric_limits<Int>::max()) {
  std::vector<std::size_t> hashes;
  HostRuntime host(runtime.threads());
  for (batcher.begin_pass(host); batcher.in_pass() && std::ssize(hashes) < most;) {
    try {
      if (batcher.must_collate(nullptr)) batcher.collate(runtime);
    } catch (const std::bad_alloc&) {
      continue;  // A step may be tried again.
    }
    const auto [run, index] = batcher.take();
    const std::size_t ids = run->spec->named_outputs.front();
    const auto* slab = static_cast<const char*>(run->slabs[run->regions[ids].slab].data);
    hashes.push_back(std::hash<std::string_view>{}(
        {slab + (run->offset(index, ids) * sizeof(Int)), run->block(index, 0).cells * sizeof(Int)}));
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
  Batcher resident(whole, plan, masked(), std::nullopt, {runtime, runtime});
  Batcher streamed(shards, plan, masked(), budget, {runtime, target});
  for (const Int stop : {1, 2, 5, 30}) {
    take(streamed, target, stop);
    const LoaderState state = streamed.state();
    streamed.set_epoch(9);
    take(streamed, target, stop);
    streamed.load(state, runtime);
    resident.load(state, runtime);
    require(streamed.report(runtime) == resident.report(runtime), "the reports differ");
    require(take(streamed, target) == take(resident, runtime), "streamed batches differ");
  }
  if (plan.fixed_shapes) {
    const auto buffer = streamed.make_buffers(target).front();
    const Run* address = buffer.get();
    for (take(streamed, target, 3); streamed.in_pass(); static_cast<void>(streamed.take())) {
      streamed.collate_into({&address, 1}, target);
    }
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
  const CorpusData shards = concat_corpora({&narrow, &wide}, runtime);
  const CorpusData whole = merge_shards(shards, runtime);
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
  Batcher resident(corpus, {.batch_size = 2}, masked(), std::nullopt, {host, host});
  Batcher streamed(corpus, {.batch_size = 2}, masked(), 6000, {host, gpu});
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
    Batcher shared(corpus, plan, masked(), std::nullopt, {several, several});
    require(take(shared, several, 1).size() == 1, "there is no batch");
  }
  HostRuntime gpu(3, /*cuda=*/true);
  const Buffer& ids = corpus.columns[0].shards[0].values;
  require(std::memcmp(upload_corpus(corpus, gpu).columns[0].shards[0].values.data, ids.data, ids.bytes) == 0,
          "an upload changed the tokens");
  Batcher many_tiles(corpus, {.max_tokens = 64}, {}, std::nullopt, {several, several});
  require(many_tiles.report(several).examples == corpus.size, "threads lost an example");
}

}  // namespace

// These two stand in for kernels/cuda.
const Backend& cuda_backend() { return cpu_backend(); }

std::unique_ptr<Ferry> make_ferry(std::size_t berths, std::size_t bytes, Runtime& gpu) {
  return std::make_unique<HostFerry>(berths, bytes, gpu);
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

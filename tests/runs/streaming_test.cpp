// A corpus that stays on the host. Tests queue all their steps before they wait, to expose a missing
// dependency.
#include <c10/core/DeviceGuard.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <fstream>
#include <optional>
#include <stdexcept>
#include <thread>

#include "runs/jobs.hpp"
#include "runs/meter.hpp"
#include "support/files.hpp"
#include "support/require.hpp"

namespace snugbatch::test {
namespace {

SNUG_BACKEND_SUITE(Streaming);
SNUG_CUDA_SUITE(StreamingToGpus);

/// The smallest `stream_bytes`, as the refusal of a smaller one states it. Only two batches are then on their
/// way, so every buffer is soon used again.
Int least_budget(const Corpus& corpus, const Recipe& recipe) {
  try {
    Loader(corpus, recipe.plan, recipe.collate, {.stream_bytes = 1}).set_epoch(0);
  } catch (const std::invalid_argument& error) {
    const std::string message = error.what();
    return std::stoll(message.substr(message.find("need ") + 5));
  }
  return 1;
}

Loader tight_loader(const Corpus& corpus, const Recipe& recipe, at::Device device) {
  return {corpus, recipe.plan, recipe.collate, streaming_to(device, least_budget(corpus, recipe))};
}

Recipe many_batches() {
  return {{tokens(skewed_lengths(400, 40))},
          {.batch_size = 4},
          {.objective = MaskedLM{.mask_id = 3, .vocab_size = 40'000, .special_ids = {7}}}};
}

void require_resident_bits(Loader loader, const Recipe& recipe) {
  Loader resident(make_corpus(recipe.table), recipe.plan, recipe.collate);
  for (int epoch = 0; epoch < 2; ++epoch) {
    require_success(same(read_epoch(loader), read_epoch(resident)), "against a resident corpus");
  }
  require(loader.state_dict() == resident.state_dict(), "the states differ");
}

TEST_P(Streaming, GivesTheBitsOfAResidentCorpusAtAnyBudget) {
  const auto check = [](Recipe recipe, Random& random) {
    if (random.chance(0.6)) recipe.plan = on_rank(recipe.plan, 0, 1);
    const Corpus corpus = make_corpus(recipe.table);
    const Int least = least_budget(corpus, recipe);
    const auto budget = random.pick<Int>({least, least, (least * 3 / 2) + 1, least * 9, Int{1} << 30});
    require_resident_bits({corpus, recipe.plan, recipe.collate, streaming_to(device(), budget)}, recipe);
  };
  for_random_jobs(on_gpu() ? 100 : 1500, 1, check);
  for_random_jobs(on_gpu() ? 8 : 40, 30, check);
}

/// Files keep their wide integers, while a corpus made in memory narrows them.
Corpus make_shard(const Table& table, bool mapped) {
  Corpus narrow = make_corpus(table);
  const auto lacks_numpy_type = [](const TableColumn& column) { return column.data.dtype == at::kBFloat16; };
  if (!mapped || std::ranges::any_of(table, lacks_numpy_type)) return narrow;
  const TemporaryFolder folder;
  folder.write(table);
  return load(folder.path()).select(narrow.columns());
}

TEST_P(Streaming, ShardsOfMixedTypesSomeEmptyGiveTheBitsOfTheWhole) {
  for_random_jobs(on_gpu() ? 60 : 600, 1, [](Recipe recipe, Random& random) {
    if (random.chance(0.6)) recipe.plan = on_rank(recipe.plan, 0, 1);
    const Int examples = recipe.table.front().examples();
    std::vector<Corpus> shards;
    for (Int first = 0, left = random.between(2, 5); left > 0; --left) {
      const Int end = left == 1 ? examples : (random.chance(0.25) ? first : random.between(first, examples));
      shards.push_back(make_shard(slice(recipe.table, first, end), random.chance(0.4)));
      first = end;
    }
    const Corpus corpus = concat(shards);
    require_resident_bits({corpus, recipe.plan, recipe.collate, {.device = device()}}, recipe);
    require_resident_bits({corpus.to(device()), recipe.plan, recipe.collate}, recipe);
  });
}

TEST_P(Streaming, ABudgetBelowTwoBatchesIsRefused) {
  const Recipe recipe = {{tokens(Ints(64, 1000))}, {.batch_size = 8}};
  const Corpus corpus = make_corpus(recipe.table);
  const Int least = least_budget(corpus, recipe);
  EXPECT_GE(least, 2 * 8 * 1000 * 2);
  EXPECT_LE(least, 2 * 8 * 1100 * 2) << "tokens travel narrow";
  for (const Int budget : {least - 1, Int{0}, Int{-1}}) {
    EXPECT_TRUE(refuses([&] { Loader(corpus, recipe.plan, {}, streaming_to(device(), budget)).begin(); },
                        {"stream_bytes", std::to_string(budget)}));
  }
}

TEST_P(Streaming, OneLongExampleCountsOnceInTheBudget) {
  Ints lengths(64, 10);
  lengths[5] = 20'000;
  const Recipe recipe = {{tokens(lengths)}, {.batch_size = 32, .layout = Layout::flat}};
  const Corpus corpus = make_corpus(recipe.table);
  EXPECT_LE(least_budget(corpus, recipe), 2 * 22'000 * 2);
  require_resident_bits(tight_loader(corpus, recipe, device()), recipe);
}

TEST_P(Streaming, APassMayBeLeftAtAnyPoint) {
  const Recipe recipe = many_batches();
  const Corpus corpus = make_corpus(recipe.table);
  const std::vector<HostBatch> expected = cpu_batches(recipe, 3);
  for (const Int budget : {least_budget(corpus, recipe), Int{1} << 24}) {
    Loader loader(corpus, recipe.plan, recipe.collate, streaming_to(device(), budget));
    for (const Int count : {1, 2, 3, 70, 99}) {
      loader.set_epoch(count);
      loader.begin();
      loader.set_epoch(3);
      EXPECT_TRUE(same(take(loader, count), {expected.begin(), expected.begin() + count}));
    }
    EXPECT_TRUE(same(read_epoch(loader).batches, expected));
  }
}

TEST_P(Streaming, BuffersMayTakeOverInTheMiddleOfAPass) {
  Recipe recipe = many_batches();
  recipe.plan.fixed_shapes = true;
  Loader loader(make_corpus(recipe.table), recipe.plan, recipe.collate, streaming_to(device()));
  std::vector<Batch> buffers = loader.make_buffers();
  std::vector<HostBatch> batches = take(loader, 3);
  while (loader.next_into(buffers)) batches.push_back(to_host(buffers.front()));
  EXPECT_TRUE(same(batches, cpu_batches(recipe)));
}

TEST_P(Streaming, BatchesOutliveALoaderThatGoesInTheMiddleOfAPass) {
  const Recipe recipe = many_batches();
  const std::vector<HostBatch> expected = cpu_batches(recipe);
  for (const Int count : {0, 1, 2, 9}) {
    std::vector<Batch> batches;
    {
      Loader loader = tight_loader(make_corpus(recipe.table), recipe, device());
      for (auto next = loader.begin(); std::ssize(batches) < count; ++next) batches.push_back(*next);
    }
    // This one takes over the buffers of the first, and fills them with other tokens.
    Loader other = tight_loader(make_corpus(recipe.table), recipe, device());
    other.set_epoch(1);
    other.begin();
    EXPECT_TRUE(same(to_host(batches), {expected.begin(), expected.begin() + count}));
  }
}

TEST_P(Streaming, AFileThatShrinksFailsTheStepThatNeedsItAndNoOther) {
  // Each example covers whole pages of any size, since only a page that is gone altogether fails to read.
  const Recipe recipe = {{tokens(Ints(8, 16'384))},
                         {.batch_size = 1, .group_by_length = false, .shuffle = false}};
  const TemporaryFolder folder;
  folder.write(recipe.table);
  Loader loader(load(folder.path()), recipe.plan, {}, streaming_to(device(), 80'000));
  const std::filesystem::path file = folder.path() / "input_ids.npy";
  std::filesystem::resize_file(file, std::filesystem::file_size(file) - (3 * 16'384 * sizeof(Int)));

  for (int pass = 0; pass < 2; ++pass) {
    Int received = 0;
    try {
      for ([[maybe_unused]] const Batch& batch : loader) ++received;
      FAIL() << "nothing was thrown";
    } catch (const std::runtime_error& error) {
      EXPECT_NE(std::string(error.what()).find("input_ids"), std::string::npos) << error.what();
    }
    EXPECT_EQ(received, 5);
  }
  // A loaded position outlasts a first step that fails.
  loader.load_state_dict(loader.state_dict());
  EXPECT_THROW(loader.begin(), std::runtime_error);
  folder.write(recipe.table);
  EXPECT_TRUE(same(to_host(hold_epoch(loader)), without_first(cpu_batches(recipe), 5)));
}

TEST(StreamingToTheCpu, AShardThatShrinksIsNamedByItsColumnOnAnyThread) {
  // Enough cells for the batch to be shared among threads, if there are several.
  const Table table = {tokens(Ints(40, 32'768)), tokens(Ints(40, 32'768), "tags")};
  const TemporaryFolder folder;
  folder.write(table);
  Loader loader(concat({make_corpus(slice(table, 0, 1)), load(folder.path())}),
                {.batch_size = 41, .shuffle = false});
  std::filesystem::resize_file(folder.path() / "tags.npy", 1 << 20);
  try {
    loader.begin();
    FAIL() << "nothing was thrown";
  } catch (const std::runtime_error& error) {
    EXPECT_NE(std::string(error.what()).find("column 'tags' of shard 1"), std::string::npos) << error.what();
  }
}

TEST(StreamingToTheCpu, TakesNoMemoryForASecondCopy) {
  const Recipe recipe = {{tokens(skewed_lengths(400, 40))}, {.batch_size = 4}};
  const Corpus corpus = make_corpus(recipe.table);
  const auto allocated = [&](const StreamOptions& stream) {
    const Meter meter(at::kCPU);
    Loader loader(corpus, recipe.plan, {}, stream);
    hold_epoch(loader);
    return meter.total();
  };
  EXPECT_EQ(allocated(streaming_to(at::kCPU)), allocated({}));
}

/// How much of a mapped file this process has touched.
Int resident_bytes(const std::filesystem::path& file) {
  std::ifstream maps("/proc/self/smaps");
  bool found = false;
  for (std::string line; std::getline(maps, line);) {
    found = found || line.ends_with(file.string());
    if (found && line.starts_with("Rss:")) return std::stoll(line.substr(4)) << 10;
  }
  return 0;
}

TEST(StreamingToTheCpu, ReadsAFileAheadOfTheTrainerButNotAllOfIt) {
  constexpr Int kExampleBytes = 16'384 * sizeof(Int);
  const TemporaryFolder folder;
  const TemporaryFolder scans;
  folder.write({tokens(Ints(200, 16'384))});
  std::ignore = load(folder.path(), {.cache = scans.path()});  // So that the next load reads no token.
  Loader loader(load(folder.path(), {.cache = scans.path()}),
                {.batch_size = 1, .group_by_length = false, .shuffle = false}, {}, streaming_to(at::kCPU));
  const std::filesystem::path file = std::filesystem::canonical(folder.path() / "input_ids.npy");
  loader.begin();  // Collates seven examples.
  for (int naps = 0; naps < 3000 && resident_bytes(file) < 60 * kExampleBytes; ++naps)
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  EXPECT_GE(resident_bytes(file), 60 * kExampleBytes);
  std::this_thread::sleep_for(std::chrono::milliseconds(50));
  EXPECT_LT(resident_bytes(file), 190 * kExampleBytes);
}

TEST_P(StreamingToGpus, ACorpusThatIsThereAlreadyIsRefused) {
  const Corpus corpus = upload({tokens({1, 2})});
  for (const StreamOptions& stream :
       {StreamOptions{.stream_bytes = 1 << 20}, StreamOptions{.device = at::kCPU}}) {
    EXPECT_TRUE(refuses([&] { Loader(corpus, {.batch_size = 1}, {}, stream).begin(); }, {"host"}));
  }
}

TEST_P(StreamingToGpus, TakesNoMoreMemoryThanTheBudget) {
  Recipe recipe = many_batches();
  recipe.plan.fixed_shapes = true;  // So that batches take no memory beyond their buffers.
  const Corpus corpus = make_corpus(recipe.table);
  const Int least = least_budget(corpus, recipe);
  for (const Int budget : {least, (2 * least) - 1, 5 * least}) {
    const Meter meter(at::kCUDA);
    std::optional<Loader> loader(std::in_place, corpus, recipe.plan, recipe.collate,
                                 streaming_to(device(), budget));
    const Int before = meter.live();
    std::vector<Batch> buffers = loader->make_buffers();
    const Int buffer_bytes = meter.live() - before;
    Int steps = 0;
    while (loader->next_into(buffers)) ++steps;
    EXPECT_EQ(steps, 100);
    EXPECT_GE(meter.peak() - buffer_bytes, least);
    EXPECT_LE(meter.peak() - buffer_bytes, budget);
    loader.reset();
    EXPECT_EQ(meter.live(), buffer_bytes);
  }
}

TEST_P(StreamingToGpus, TheCallerMayChangeStreamAtAnyStep) {
  const std::array streams = {side_stream(device()), side_stream(device()),
                              c10::Stream(c10::Stream::DEFAULT, device())};
  const Recipe recipe = many_batches();
  const Corpus corpus = make_corpus(recipe.table);
  const std::vector<HostBatch> expected = cpu_batches(recipe);
  for (const Int times : {1, 2, 8, 1000}) {
    Loader loader(corpus, recipe.plan, recipe.collate,
                  streaming_to(device(), times * least_budget(corpus, recipe)));
    Random random(times);
    std::vector<at::Tensor> copies;  // Made on the stream of the step, as a model would read the batch.
    c10::StreamGuard current(streams[0]);
    for (const Batch& batch : loader) {
      copies.push_back(batch["input_ids"].clone());
      current.reset_stream(streams.at(random.between(0, 2)));
    }
    for (const c10::Stream& stream : streams) stream.synchronize();
    ASSERT_EQ(copies.size(), expected.size());
    for (std::size_t i = 0; i < copies.size(); ++i) {
      ASSERT_TRUE(same(to_array(copies[i]), expected[i]["input_ids"])) << "step " << i << ", " << times;
    }
  }
}

// Torch's cache hands out freed memory at once, so the first copy must wait for what still reads it.
TEST_P(StreamingToGpus, LeavesMemoryAloneThatQueuedWorkStillReads) {
  const Recipe recipe = many_batches();
  const Corpus corpus = make_corpus(recipe.table);
  const Int least = least_budget(corpus, recipe);
  const Ints ones(least / 2, 1);
  std::vector<at::Tensor> sources(64);
  std::vector<at::Tensor> copies;
  for (at::Tensor& source : sources) source = to_tensor(ones, device(), at::kByte);
  copies.reserve(sources.size());
  for (const at::Tensor& source : sources) copies.push_back(source.clone());
  sources.clear();
  Loader loader(corpus, recipe.plan, recipe.collate, streaming_to(device(), least));
  hold_epoch(loader);
  for (const at::Tensor& copy : copies) ASSERT_TRUE(to_array(copy).values == ones);
}

TEST_P(StreamingToGpus, OneCorpusFeedsTwoWhicheverIsCurrent) {
  if (gpu_count() < 2) GTEST_SKIP() << "needs two GPUs";
  const std::array devices = {at::Device(at::kCUDA, 0), at::Device(at::kCUDA, 1)};
  const Recipe recipe = many_batches();
  const Corpus corpus = make_corpus(recipe.table);
  std::array loaders = {tight_loader(corpus, recipe, devices[0]), tight_loader(corpus, recipe, devices[1])};
  std::array next = {loaders[0].begin(), loaders[1].begin()};
  std::array<std::vector<Batch>, 2> batches;
  Random random(1);
  for (Int step = 0; step < 2 * loaders[0].size(); ++step) {
    const c10::DeviceGuard current(devices.at(random.between(0, 1)));
    batches.at(step % 2).push_back(*next.at(step % 2));
    ++next.at(step % 2);
    EXPECT_EQ(c10::impl::VirtualGuardImpl(at::kCUDA).getDevice(), current.current_device());
  }
  for (std::size_t i = 0; i < 2; ++i) {
    EXPECT_EQ(batches.at(i).back()["input_ids"].device(), devices.at(i));
    EXPECT_TRUE(same(to_host(batches.at(i)), cpu_batches(recipe)));
  }
}

}  // namespace
}  // namespace snugbatch::test

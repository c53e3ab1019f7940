// Running out of memory at every allocation, and letting go of things at awkward moments.
#include <deque>
#include <future>
#include <latch>
#include <limits>

#include "runs/jobs.hpp"
#include "runs/meter.hpp"

namespace snugbatch::test {
namespace {

SNUG_BACKEND_SUITE(Faults);
SNUG_BACKEND_SUITE(Lifetimes);

/// Repeats a trial, and each time fails a later one of the allocations that it makes within `attempt`.
class Saboteur {
 public:
  explicit Saboteur(at::Device device) {
    meters_.emplace_back(at::kCPU);
    if (device.is_cuda()) meters_.emplace_back(at::kCUDA);
  }
  Saboteur(const Saboteur&) = delete;
  Saboteur(Saboteur&&) = delete;
  Saboteur& operator=(const Saboteur&) = delete;
  Saboteur& operator=(Saboteur&&) = delete;
  ~Saboteur() {
    for (const Meter& meter : meters_) EXPECT_EQ(meter.live(), 0) << "bytes have leaked";
  }

  void sweep(const std::function<void()>& trial) {
    Int failures = 0;
    for (Meter& meter : meters_) {
      target_ = &meter;
      for (Int allocation = 0; !testing::Test::HasFailure(); ++allocation, ++failures) {
        SCOPED_TRACE(
            c10::str("allocation ", allocation, &meter == &meters_.front() ? " on cpu" : " on cuda"));
        left_ = allocation;
        trial();
        if (left_ >= 0) break;
      }
    }
    EXPECT_GT(failures, 0) << "the trial allocates nothing";
  }

  /// Whether `action` succeeded. It must throw if the failure falls within it, and leave `loader` where it
  /// was.
  bool attempt(const std::function<void()>& action, const Loader* loader = nullptr) {
    const LoaderState before = loader != nullptr ? loader->state_dict() : LoaderState{};
    const Int left = left_;
    target_->fail_after(left);
    try {
      action();
      left_ = target_->fail_after(-1);
      EXPECT_EQ(left_ < 0, left < 0) << "a failure was swallowed";
      return true;
    } catch (const c10::OutOfMemoryError&) {
      left_ = target_->fail_after(-1);
      EXPECT_TRUE(loader == nullptr || loader->state_dict() == before) << "a failure moved the loader";
      return false;
    }
  }

  void retry(const std::function<void()>& action, const Loader* loader = nullptr) {
    if (!attempt(action, loader)) action();
  }

  std::vector<HostBatch> pass(Loader& loader) {
    std::vector<Batch> batches;
    std::optional<Loader::Iterator> next;
    for (retry([&] { next = loader.begin(); }, &loader); *next != Loader::end();
         retry([&] { ++*next; }, &loader))
      batches.push_back(**next);
    return to_host(batches);
  }

 private:
  std::deque<Meter> meters_;
  Meter* target_ = nullptr;
  Int left_ = -1;
};

Table labelled_examples() { return {tokens(skewed_lengths(37, 12)), per_example("weight", counting(37))}; }

std::vector<Recipe> recipes() {
  const Table table = labelled_examples();
  const CollateOptions masked = {.objective =
                                     MaskedLM{.mask_id = 3, .vocab_size = 40'000, .special_ids = {7}}};
  const Ints lengths = table[0].lengths();
  const CollateOptions words = {
      .objective = MaskedLM{.mask_id = 3, .vocab_size = 40'000, .word_starts = "word_starts"}};
  return {{table, {.batch_size = 1, .sort_window = 8}},  // More batches than a run holds.
          {table, {.max_tokens = 40, .num_buckets = 2, .rank = 1, .world_size = 3}, masked},
          {table,
           {.batch_size = 2, .max_length = 8, .overlong = Overlong::split, .layout = Layout::packed},
           {.objective = CausalLM{}}},
          {table,
           {.batch_size = 4,
            .max_length = 8,
            .layout = Layout::concatenated,
            .world_size = 2,
            .attention_break_even = 8,
            .context_size = 2},
           {.objective = CausalLM{}}},
          {{frames(lengths, {2}), tokens(skewed_lengths(37, 5), "labels")},
           {.max_tokens_by_sequence = {{"input_features", 60}, {"labels", 30}}},
           {.objective = Seq2Seq{}, .host_lengths = true}},
          {{table[0], frames(lengths, {}, at::kBool, "word_starts")},
           {.batch_size = 16, .max_length = 8, .overlong = Overlong::split, .split_overlap = 2},
           words},
          {table,
           {.weigh_by = WeighBy::labels, .epoch_size = 300, .batch_size = 16, .same_every_epoch = true},
           {.objective = SpanCorruption{.first_sentinel_id = 40'000, .eos_id = 1}}}};
}

Loader loader_for(const Recipe& recipe, at::Device device, bool streamed) {
  const Corpus corpus = make_corpus(recipe.table);
  if (!streamed) return {corpus.to(device), recipe.plan, recipe.collate};
  return {corpus, recipe.plan, recipe.collate, {.device = device, .stream_bytes = 8000}};
}

TEST_P(Faults, ACorpusIsMadeWholeOrNotAtAll) {
  const Recipe half = {labelled_examples(), {.batch_size = 100}};
  Loader reference(concat({make_corpus(half.table), make_corpus(half.table)}), half.plan);
  const std::vector<HostBatch> expected = read_epoch(reference).batches;
  Saboteur saboteur(device());
  const at::Tensor values = to_tensor(half.table[0].data, device());
  const at::Tensor lengths = to_tensor(half.table[0].lengths(), device());
  const at::Tensor weights = to_tensor(half.table[1].data);
  saboteur.sweep([&] {
    std::optional<Corpus> corpus;
    saboteur.retry(
        [&] { corpus = {Column::from_lengths("input_ids", values, lengths), {"weight", weights}}; });
    saboteur.retry([&] { corpus = corpus->to(at::kCPU).to(device()); });
    saboteur.retry([&] { corpus = concat({*corpus, *corpus}); });
    saboteur.retry([&] { corpus = corpus->to(at::kCPU); });
    Loader loader(*corpus, half.plan);
    EXPECT_TRUE(same(read_epoch(loader).batches, expected));
  });
}

TEST_P(Faults, ALoaderThatCannotBeMadeLeavesItsCorpusUsable) {
  for (const Recipe& recipe : recipes()) {
    const std::vector<HostBatch> expected = cpu_batches(recipe);
    for (const bool streamed : {false, true}) {
      Saboteur saboteur(device());
      const Corpus corpus = make_corpus(recipe.table).to(streamed ? at::Device(at::kCPU) : device());
      const StreamOptions stream = streamed ? StreamOptions{device(), 8000} : StreamOptions{};
      std::optional<Loader> loader;
      saboteur.sweep(
          [&] { saboteur.attempt([&] { loader.emplace(corpus, recipe.plan, recipe.collate, stream); }); });
      EXPECT_TRUE(same(read_epoch(*loader).batches, expected));
    }
  }
}

TEST_P(Faults, APlanOrAStepCanBeTriedAgain) {
  for (const Recipe& recipe : recipes()) {
    const std::vector expected = {cpu_batches(recipe, 0), cpu_batches(recipe, 1)};
    for (const bool streamed : {false, true}) {
      Saboteur saboteur(device());
      Loader loader = loader_for(recipe, device(), streamed);
      Int epoch = 0;
      saboteur.sweep([&] {
        loader.set_epoch(epoch ^= 1);
        EXPECT_TRUE(same(saboteur.pass(loader), expected[epoch]));
      });
    }
  }
}

TEST_P(Faults, AStepTooLargeToShareMemoryCanBeTriedAgain) {
  const Recipe recipe = {{tokens({3, 5})}, {.batch_size = 1, .pad_to_multiple_of = 120'000}};
  const std::vector<HostBatch> expected = cpu_batches(recipe);
  Saboteur saboteur(device());
  Loader loader = make_loader(recipe);
  std::ignore = loader.report();
  saboteur.sweep([&] {
    loader.set_epoch(0);
    EXPECT_TRUE(same(saboteur.pass(loader), expected));
  });
}

TEST_P(Faults, AStateThatCannotBeLoadedLeavesTheOneBefore) {
  const Recipe recipe = recipes()[1];
  Loader reference = loader_for(recipe, at::kCPU, false);
  LoaderState first = reference.state_dict();
  first.progress = {{3, 1, 1}};
  LoaderState second = first;
  second.epoch = 4;
  second.progress = {{2, 1, 1}};
  const auto rest_after = [&](const LoaderState& state) {
    reference.load_state_dict(state);
    return to_host(hold_epoch(reference));
  };
  const std::vector<HostBatch> after_first = rest_after(first);
  const std::vector<HostBatch> after_second = rest_after(second);
  for (const bool streamed : {false, true}) {
    Saboteur saboteur(device());
    Loader loader = loader_for(recipe, device(), streamed);
    saboteur.sweep([&] {
      loader.load_state_dict(first);
      const bool loaded = saboteur.attempt([&] { loader.load_state_dict(second); }, &loader);
      EXPECT_TRUE(same(saboteur.pass(loader), loaded ? after_second : after_first));
    });
  }
}

TEST_P(Faults, AMixThatIsResizedAndReweighedLosesNothing) {
  const Corpus corpus = in_sources(labelled_examples(), {30, 7});
  const CollateOptions causal = {.objective = CausalLM{}};
  PlanOptions plan = {
      .weights = {{"0", 1}, {"1", 1}}, .batch_size = 2, .max_length = 8, .layout = Layout::concatenated};
  Loader before(corpus, plan, causal);
  std::ignore = before.next();
  const LoaderState state = before.state_dict();
  plan.batch_size = 8;
  plan.max_length = 12;
  const Weights weights = {{"0", 3}, {"1", 1}};

  Loader reference(corpus, plan, causal);
  reference.load_state_dict(state, {.resize = true});
  reference.set_weights(weights);
  const std::vector expected = {to_host(hold_epoch(reference)), to_host(hold_epoch(reference))};
  for (const bool streamed : {false, true}) {
    Saboteur saboteur(device());
    Loader loader(streamed ? corpus : corpus.to(device()), plan, causal,
                  streamed ? streaming_to(device()) : StreamOptions{});
    saboteur.sweep([&] {
      saboteur.retry([&] { loader.load_state_dict(state, {.resize = true}); }, &loader);
      saboteur.retry([&] { loader.set_weights(weights); }, &loader);
      for (const std::vector<HostBatch>& epoch : expected) EXPECT_TRUE(same(saboteur.pass(loader), epoch));
      Report report;
      saboteur.retry([&] { report = loader.report(); }, &loader);
      EXPECT_EQ(report, reference.report());
    });
  }
}

TEST_P(Faults, PartsAndTheirWayBackCanBeAskedForAgain) {
  const std::vector<Column> data = make_columns(labelled_examples(), device());
  const MicroBatchOptions options = {.max_tokens = 80, .layout = Layout::flat};
  const MicroBatches reference = micro_batches(make_columns(labelled_examples()), options);
  std::vector<at::Tensor> ids;
  for (const Batch& batch : reference) ids.push_back(batch["input_ids"]);
  const Array expected = to_array(reference.restore_tokens(ids));
  const Array segments = to_array(block_mask(reference[0], {.block_size = 4}).segments);
  Saboteur saboteur(device());
  saboteur.sweep([&] {
    std::optional<MicroBatches> parts;
    saboteur.retry([&] { parts = micro_batches(data, options); });
    std::vector<Batch> batches(ids.size());
    for (Int i = 0; i < parts->size(); ++i) saboteur.retry([&] { batches[i] = (*parts)[i]; });
    std::vector<at::Tensor> outputs(ids.size());
    std::ranges::transform(batches, outputs.begin(), [](const Batch& batch) { return batch["input_ids"]; });
    at::Tensor result;
    saboteur.retry([&] { result = parts->restore_tokens(outputs); });
    EXPECT_TRUE(same(to_array(result), expected));
    saboteur.retry([&] { result = block_mask(batches[0], {.block_size = 4}).segments; });
    EXPECT_TRUE(same(to_array(result), segments));
  });
}

TEST_P(Faults, BuffersAndMasksCanBeAskedForAgain) {
  const Recipe recipe = {labelled_examples(),
                         {.batch_size = 4, .max_length = 12, .fixed_shapes = true, .layout = Layout::packed}};
  const std::vector expected = {cpu_batches(recipe, 0), cpu_batches(recipe, 1)};
  Loader reference = loader_for(recipe, at::kCPU, false);
  std::vector<Array> masks(2);
  for (Array& mask : masks) mask = to_array(segment_mask(hold_epoch(reference).back(), true));
  for (const bool streamed : {false, true}) {
    Saboteur saboteur(device());
    Loader loader = loader_for(recipe, device(), streamed);
    Int epoch = 0;
    saboteur.sweep([&] {
      loader.set_epoch(epoch ^= 1);
      std::vector<Batch> buffers;
      saboteur.retry([&] { buffers = loader.make_buffers(); }, &loader);
      for (const HostBatch& batch : expected[epoch]) {
        saboteur.retry([&] { EXPECT_EQ(loader.next_into(buffers), 0U); }, &loader);
        EXPECT_TRUE(same(to_host(buffers[0]), batch));
      }
      at::Tensor mask;
      saboteur.retry([&] { mask = segment_mask(buffers[0], true); });
      EXPECT_TRUE(same(to_array(mask), masks[epoch]));
    });
  }
}

TEST_P(Faults, ThePlainFunctionsCanBeCalledAgain) {
  const Table table = labelled_examples();
  const Plan expected_plan = plan_of(table[0].lengths(), {.batch_size = 8});
  const HostBatch expected_batch = to_host(pad_examples(make_corpus(table), expected_plan.example_ids(0)));
  Saboteur saboteur(device());
  const Corpus corpus = upload(table);
  saboteur.sweep([&] {
    Plan plan;
    Batch batch;
    saboteur.retry([&] { plan = plan_epoch(corpus.lengths(), {.batch_size = 8}); });
    saboteur.retry([&] { batch = pad_examples(corpus, plan.example_ids(0)); });
    EXPECT_EQ(examples_of(plan), examples_of(expected_plan));
    EXPECT_TRUE(same(to_host(batch), expected_batch));
  });
}

TEST_P(Faults, ProgressThatNoEpochHasRoomForIsRefusedBeforeAnyPlanning) {
  using Progress = std::vector<LoaderState::Stretch>;
  Loader loader = make_loader(recipes().front());
  LoaderState state = loader.state_dict();
  const Meter meter(device().type());
  for (const Progress& progress :
       {Progress{{1 << 20, 1, 1}}, Progress(100'000, {1, 2, 1}), Progress{{1, 1, 1 << 30}}}) {
    state.progress = progress;
    EXPECT_TRUE(refuses([&] { loader.load_state_dict(state); }, {"batches"}));
  }
  EXPECT_EQ(meter.total(), 0);
}

TEST_P(Faults, NoPassFollowsTheLastEpoch) {
  Loader loader = make_loader({{tokens({2, 3})}, {.batch_size = 1}});
  loader.set_epoch(std::numeric_limits<Int>::max() - 1);
  EXPECT_EQ(hold_epoch(loader).size(), 2U);
  EXPECT_TRUE(refuses([&] { loader.begin(); }, {"epoch"}));
}

std::optional<c10::Stream> another_stream(at::Device device) {
  return device.is_cuda() ? std::optional(side_stream(device)) : std::nullopt;
}

/// Takes over what has been freed on the current stream, and overwrites it.
std::vector<at::Tensor> litter(at::Device device) {
  std::vector<at::Tensor> tensors;
  for (Int size = 4; size < 4000; size += size / 4) {
    for (int copy = 0; copy < 3; ++copy) tensors.push_back(to_tensor(Ints(size, -1), device));
  }
  return tensors;
}

TEST_P(Lifetimes, BatchesQueuedOnAnotherStreamSurviveWhateverBecomesOfTheLoader) {
  using Ending = std::function<void(std::optional<Loader>&, const Recipe&)>;
  const std::vector<Ending> endings = {
      [](auto& loader, const auto& /*recipe*/) { loader.reset(); },
      [](auto& loader, const auto& recipe) { *loader = loader_for(recipe, device(), false); },
      [](auto& loader, const auto& /*recipe*/) {
        loader->set_epoch(5);
        loader->begin();
      },
      [](auto& loader, const auto& /*recipe*/) {
        LoaderState state = loader->state_dict();
        state.progress = {{2, 1, 1}};
        loader->load_state_dict(state);
      }};
  for (const Recipe& recipe : recipes()) {
    std::vector<HostBatch> expected = cpu_batches(recipe);
    expected.pop_back();  // So that the pass is still under way.
    for (std::size_t trial = 0; trial < 2 * endings.size(); ++trial) {
      std::optional<Loader> loader = loader_for(recipe, device(), trial % 2 == 1);
      std::ignore = loader->report();
      const std::optional<c10::Stream> other = another_stream(device());
      std::vector<Batch> batches;
      {
        const c10::OptionalStreamGuard current(other);
        for (auto next = loader->begin(); batches.push_back(*next), batches.size() < expected.size();) ++next;
      }
      endings[trial / 2](loader, recipe);
      const std::vector<at::Tensor> overwritten = litter(device());
      const c10::OptionalStreamGuard current(other);
      EXPECT_TRUE(same(to_host(batches), expected)) << "trial " << trial << " of " << describe(recipe);
    }
  }
}

TEST_P(Lifetimes, LengthsAndMasksQueuedOnAnotherStreamOutliveTheirSources) {
  const Recipe recipe = recipes()[2];  // Packed, so it has segments.
  const Array expected = to_array(segment_mask(*loader_for(recipe, at::kCPU, false).begin(), true));
  std::optional<Corpus> corpus = upload(recipe.table);
  std::optional<Batch> batch = *make_loader(recipe).begin();
  std::ignore = to_host(*batch);  // Waits, since ordering a batch across streams is the caller's job.
  const std::optional<c10::Stream> other = another_stream(device());
  c10::OptionalStreamGuard current(other);
  const at::Tensor lengths = corpus->lengths();
  const at::Tensor mask = segment_mask(*batch, true);
  current.reset();
  corpus.reset();
  batch.reset();
  const std::vector<at::Tensor> overwritten = litter(device());
  if (other) other->synchronize();
  EXPECT_EQ(to_ints(lengths), recipe.table[0].lengths());
  EXPECT_TRUE(same(to_array(mask), expected));
}

TEST_P(Lifetimes, UnlikeLoadersOnThreadsAndStreamsOfTheirOwnAreTheLastToHoldACorpus) {
  std::vector<Recipe> all = recipes();
  all.resize(4);  // These have one table.
  for (const bool streamed : {false, true}) {
    std::latch start(std::ssize(all));
    const auto train = [&](std::optional<Corpus> corpus, const Recipe& recipe) {
      const c10::OptionalStreamGuard current(another_stream(device()));
      start.arrive_and_wait();
      Loader loader(*corpus, recipe.plan, recipe.collate,
                    streamed ? StreamOptions{device(), 8000} : StreamOptions{});
      corpus.reset();
      for (int epoch = 0; epoch < 3; ++epoch) hold_epoch(loader);
      return read_epoch(loader).batches;
    };
    std::optional<Corpus> corpus = streamed ? make_corpus(all[0].table) : upload(all[0].table);
    std::vector<std::future<std::vector<HostBatch>>> trainers;
    trainers.reserve(all.size());
    for (const Recipe& recipe : all)
      trainers.push_back(std::async(std::launch::async, train, corpus, recipe));
    corpus.reset();
    for (std::size_t i = 0; i < all.size(); ++i) EXPECT_TRUE(same(trainers[i].get(), cpu_batches(all[i], 3)));
  }
}

}  // namespace
}  // namespace snugbatch::test

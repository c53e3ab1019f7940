// Going on from a saved state, in the same world or another.
#include <algorithm>
#include <limits>

#include "runs/jobs.hpp"
#include "runs/meter.hpp"
#include "support/oracle.hpp"
#include "support/require.hpp"

namespace snugbatch::test {
namespace {

SNUG_BACKEND_SUITE(Resume);

Recipe ten_batches() { return {{tokens(skewed_lengths(100, 30))}, {.batch_size = 10}}; }

LoaderState state_after(const Recipe& recipe, Int epoch, Int batches) {
  Loader loader(make_corpus(recipe.table), recipe.plan, recipe.collate);
  loader.set_epoch(epoch);
  take(loader, batches);
  return loader.state_dict();
}

std::vector<HostBatch> one_pass(Loader& loader) { return to_host(hold_epoch(loader)); }

TEST_P(Resume, AtEveryBatchGivesTheRestAndTheNextEpoch) {
  const Recipe recipe = ten_batches();
  Loader saved = make_loader(recipe);
  hold_epoch(saved);
  std::vector<LoaderState> states = {saved.state_dict()};
  for ([[maybe_unused]] const Batch& batch : saved) states.push_back(saved.state_dict());

  EXPECT_EQ(states[3].epoch, 1);
  EXPECT_EQ(states[3].progress, (std::vector<LoaderState::Stretch>{{1, 1, 3}}));
  EXPECT_EQ(states[10], state_after(recipe, 2, 0)) << "an epoch's end is the next one's start";
  for (Int taken = 0; taken < 10; ++taken) {
    Loader loader = make_loader(recipe);
    loader.load_state_dict(states[taken]);
    EXPECT_EQ(loader.state_dict(), states[taken]);
    EXPECT_EQ(loader.size(), 10);
    EXPECT_TRUE(same(one_pass(loader), without_first(cpu_batches(recipe, 1), taken)));
    EXPECT_TRUE(same(one_pass(loader), cpu_batches(recipe, 2)));
  }
}

TEST_P(Resume, BuildsNoSkippedBatch) {
  constexpr Int kWidth = 200'000;
  const Recipe recipe = {{tokens(Ints(50, 3))}, {.batch_size = 1, .pad_to_multiple_of = kWidth}};
  Loader loader = make_loader(recipe);
  LoaderState state = loader.state_dict();
  state.progress = {{1, 1, 49}};
  const Meter meter(device().type());
  loader.load_state_dict(state);
  EXPECT_EQ(hold_epoch(loader).size(), 1U);
  EXPECT_EQ(meter.total() / (8 * kWidth), 1);
}

TEST_P(Resume, OneStepOnFourRanksThenTheRestOnTwo) {
  const Corpus corpus = upload({tokens(skewed_lengths(24, 9))});
  Rows before;
  LoaderState state;
  for (Int rank = 0; rank < 4; ++rank) {
    Loader loader(corpus, on_rank({.batch_size = 2}, rank, 4));
    before.push_back(examples_in(take(loader, 1)));
    state = loader.state_dict();
  }
  Rows after;
  Rows next;
  for (Int rank = 0; rank < 2; ++rank) {
    Loader loader(corpus, on_rank({.batch_size = 2}, rank, 2));
    loader.load_state_dict(state);
    after.push_back(examples_in(one_pass(loader)));
    next.push_back(examples_in(one_pass(loader)));
  }
  EXPECT_EQ(joined(after).size(), 16U);
  EXPECT_EQ(sorted(joined({joined(before), joined(after)})), counting(24));
  EXPECT_EQ(sorted(joined(next)), counting(24));
}

TEST_P(Resume, EveryPassGoesOnFromTheStateButOnlyInItsEpoch) {
  const Recipe recipe = ten_batches();
  const LoaderState state = state_after(recipe, 4, 3);
  const std::vector<HostBatch> whole = cpu_batches(recipe, 4);
  Loader loader = make_loader(recipe);

  take(loader, 7);  // Loading overrides a pass that was broken off, and what it collated ahead.
  loader.load_state_dict(state);
  loader.set_epoch(4);
  EXPECT_EQ(loader.report().examples, 100);
  EXPECT_TRUE(same(one_pass(loader), without_first(whole, 3)));

  loader.load_state_dict(state);
  take(loader, 2);
  EXPECT_EQ(loader.state_dict(), state_after(recipe, 4, 5));
  EXPECT_TRUE(same(one_pass(loader), without_first(whole, 3))) << "after a break";

  loader.load_state_dict(state);
  loader.set_epoch(5);
  EXPECT_EQ(loader.state_dict(), state_after(recipe, 5, 0));
  loader.set_epoch(4);
  EXPECT_TRUE(same(one_pass(loader), whole)) << "after set_epoch of another";

  loader.load_state_dict(state_after({recipe.table, on_rank(recipe.plan, 0, 3)}, 4, 1));
  const std::vector<HostBatch> rest = one_pass(loader);
  EXPECT_LT(rest.size(), whole.size());
  loader.load_state_dict(state_after({recipe.table, on_rank(recipe.plan, 0, 3)}, 4, 1));
  take(loader, 1);
  EXPECT_TRUE(same(one_pass(loader), rest)) << "after a break in another world";
}

TEST_P(Resume, CollateOptionsMayChange) {
  Recipe recipe = ten_batches();
  const LoaderState state = state_after(recipe, 0, 4);
  const Ints expected = examples_in(without_first(cpu_batches(recipe), 4));
  recipe.collate = {.pad_id = 5, .padding_side = Side::left, .objective = CausalLM{}};
  Loader loader = make_loader(recipe);
  loader.load_state_dict(state);
  EXPECT_EQ(examples_in(one_pass(loader)), expected);
}

/// On the CPU, resident on `device`, or streamed to it.
Loader any_loader(const Corpus& corpus, const Recipe& recipe, at::Device device, Random& random) {
  if (random.chance(0.3)) return {corpus, recipe.plan, recipe.collate, streaming_to(device)};
  return {random.chance(0.7) ? corpus.to(device) : corpus, recipe.plan, recipe.collate};
}

TEST_P(Resume, IsExactInTheSameWorld) {
  for_random_jobs(on_gpu() ? 60 : 1000, 1, [](const Recipe& recipe, Random& random) {
    const Corpus corpus = make_corpus(recipe.table);
    Loader unbroken(corpus, recipe.plan, recipe.collate);
    const Epoch first = read_epoch(unbroken);
    const Epoch second = read_epoch(unbroken);
    if (first.batches.empty()) return;

    Loader saved = any_loader(corpus, recipe, device(), random);
    const Int taken = random.between(0, saved.size() - 1);
    take(saved, taken);
    Loader loaded = any_loader(corpus, recipe, device(), random);
    loaded.load_state_dict(saved.state_dict());
    require_success(same(one_pass(loaded), without_first(first.batches, taken)), "the rest");
    require_equal("the report", loaded.report(), first.report);
    require_success(same(read_epoch(loaded), second), "the next epoch");
  });
}

/// One epoch of a job that is stopped again and again, and comes back with other ranks.
class ElasticJob {
 public:
  ElasticJob(const Recipe& recipe, at::Device device, Random& random)
      : recipe_(recipe), corpus_(make_corpus(recipe.table)), device_(device), random_(&random) {}

  void run() {
    LoaderState state = Loader(corpus_, recipe_.plan, recipe_.collate).state_dict();
    for (Int stretch = 0; state.epoch == 0; ++stretch) {
      state = run_stretch(state, stretch < 6 ? random_->between(1, 4) : std::numeric_limits<Int>::max());
      if (state.epoch > 0 || random_->chance(0.2)) continue;
      recipe_.plan.world_size = random_world_size(*random_);
      recipe_.plan.accumulation = random_->between(1, 3);
    }
    std::vector<Piece> all = pieces_of(recipe_);
    std::ranges::sort(all);
    for (Piece& piece : seen_) piece.crop = 0;
    std::ranges::sort(seen_);
    require(std::ranges::includes(all, seen_), "an example is repeated");
    if (!recipe_.plan.drop_last) require_equal("the number of pieces", seen_.size(), all.size());
    require_equal("report.examples", report_.examples, Int{std::ranges::count(seen_, 0, &Piece::part)});
    require_equal("report.tokens", report_.tokens, tokens_);
  }

 private:
  LoaderState run_stretch(const LoaderState& start, Int count) {
    std::vector<std::vector<HostBatch>> ranks;
    LoaderState end;
    const Int on_device = random_->between(0, recipe_.plan.world_size - 1);
    for (Int rank = 0; rank < recipe_.plan.world_size; ++rank) {
      recipe_.plan.rank = rank;
      Loader loader = any_loader(corpus_, recipe_, rank == on_device ? device_ : at::kCPU, *random_);
      loader.load_state_dict(start);
      ranks.push_back(take(loader, count));
      if (rank == 0) end = loader.state_dict();
      require(loader.state_dict() == end, "the ranks' states differ");
      require_equal("a rank's batches", ranks.back().size(), ranks.front().size());
      for (const HostBatch& batch : ranks.back()) receive(batch);
      report_ = loader.report();
      if (rank == on_device && end.epoch > 0) {
        require_success(same(one_pass(loader), cpu_batches(recipe_, 1)), "the next epoch");
      }
    }
    check_steps(ranks, start);
    return end;
  }

  void receive(const HostBatch& batch) {
    const Placement placement = placement_of(recipe_, batch);
    require_success(same(batch, expected_batch(recipe_, placement, batch).batch), "a batch");
    for (const std::vector<Piece>& row : placement) seen_.insert(seen_.end(), row.begin(), row.end());
    tokens_ += batch.num_tokens;
  }

  void check_steps(const std::vector<std::vector<HostBatch>>& ranks, const LoaderState& start) {
    const bool same_world = !start.progress.empty() &&
                            start.progress.back().world_size == recipe_.plan.world_size &&
                            start.progress.back().accumulation == recipe_.plan.accumulation;
    if (!same_world) labels_ = 0;  // A step that was cut short is not taken up again.
    for (std::size_t i = 0; i < ranks.front().size(); ++i) {
      for (const std::vector<HostBatch>& rank : ranks) labels_ += rank[i].num_labels;
      if (!ranks.front()[i].ends_step) continue;
      for (const std::vector<HostBatch>& rank : ranks) {
        require_equal("labels_in_step", rank[i].labels_in_step, labels_);
      }
      labels_ = 0;
    }
  }

  Recipe recipe_;
  Corpus corpus_;
  at::Device device_;
  Random* random_;
  std::vector<Piece> seen_;
  Int tokens_ = 0;
  Int labels_ = 0;  // So far in the step.
  Report report_;
};

TEST_P(Resume, EveryExampleComesOnceHoweverOftenTheWorldChanges) {
  const auto check = [](const Recipe& recipe, Random& random) { ElasticJob(recipe, device(), random).run(); };
  for_random_jobs(on_gpu() ? 60 : 800, 1, check);
  for_random_jobs(on_gpu() ? 3 : 15, 30, check);
}

testing::AssertionResult refuses_state(const Recipe& recipe, const LoaderState& state,
                                       const std::vector<std::string>& words) {
  Loader loader(make_corpus(recipe.table), recipe.plan, recipe.collate);
  return refuses([&] { loader.load_state_dict(state); }, words);
}

TEST(State, OfOtherOptionsIsRefusedNamingThem) {
  const Table table = ten_batches().table;
  const auto differ = [&](const PlanOptions& saved, const PlanOptions& own,
                          const std::vector<std::string>& words) {
    EXPECT_TRUE(refuses_state({table, own}, state_after({table, saved}, 0, 1), words));
  };
  const PlanOptions usual = {.batch_size = 10};
  differ(usual, {.batch_size = 12, .seed = 77}, {"batch_size", "10", "12", "seed", "77"});
  differ(usual, {.indices = counting(50), .batch_size = 10}, {"indices"});
  differ({.indices = Ints{1, 2, 3}, .batch_size = 1}, {.indices = Ints{2, 1, 3}, .batch_size = 1},
         {"indices"});
  differ(usual, {.batch_size = 10, .max_tokens = 100}, {"max_tokens", "100"});
  differ({.max_tokens = 100}, {.max_tokens = 100, .quadratic_length = 50}, {"quadratic_length"});
  differ(usual, {.batch_size = 10, .batch_size_multiple_of = 2}, {"batch_size_multiple_of"});
  differ(usual, {.batch_size = 10, .group_by_length = false}, {"group_by_length"});
  differ(usual, {.batch_size = 10, .noise = 0.020000001}, {"noise"});
  differ(usual, {.batch_size = 10, .sort_window = 20}, {"sort_window"});
  differ(usual, {.batch_size = 10, .shuffle = false}, {"shuffle"});
  differ(usual, {.batch_size = 10, .largest_first = true}, {"largest_first"});
  differ(usual, {.batch_size = 10, .drop_last = true}, {"drop_last"});
  differ(usual, {.batch_size = 10, .max_length = 9, .overlong = Overlong::split}, {"max_length", "overlong"});
  PlanOptions truncated = {.batch_size = 10, .max_length = 9, .overlong = Overlong::truncate};
  const PlanOptions on_the_right = truncated;
  truncated.truncation_side = Side::left;
  truncated.truncation_keep = 1;
  differ(on_the_right, truncated, {"truncation_side", "truncation_keep"});
  differ({.batch_size = 10, .buckets = {9, 30}}, {.batch_size = 10, .buckets = {8, 30}}, {"buckets"});
  differ(usual, {.batch_size = 10, .num_buckets = 2, .bucket_batch_sizes = {8, 4}, .pad_to_bucket = true},
         {"num_buckets", "bucket_batch_sizes", "pad_to_bucket"});
  differ(usual, {.batch_size = 10, .fixed_shapes = true}, {"fixed_shapes"});
  differ(usual, {.batch_size = 10, .pad_to_multiple_of = 8}, {"pad_to_multiple_of"});
  differ(usual, {.batch_size = 10, .max_length = 30, .layout = Layout::packed, .max_examples_per_row = 2},
         {"layout", "packed", "max_examples_per_row"});
}

TEST(State, OfAnotherCorpusIsRefusedEvenWithTheSameLengths) {
  const auto corpus = [](const Rows& ids, const Ints& tags) {
    return Recipe{{ragged("input_ids", ids), per_example("label", tags)}, {.batch_size = 1}};
  };
  const LoaderState state = state_after(corpus({{1, 2}, {3}, {4}}, {0, 1, 1}), 0, 1);
  EXPECT_TRUE(refuses_state(corpus({{1, 2}, {3}}, {0, 1}), state, {"examples", "3", "2"}));
  EXPECT_TRUE(refuses_state(corpus({{1, 2}, {3}, {5}}, {0, 1, 1}), state, {"input_ids"}));
  EXPECT_TRUE(refuses_state(corpus({{1, 2}, {4}, {3}}, {0, 1, 1}), state, {"input_ids"}));
  EXPECT_TRUE(refuses_state(corpus({{1}, {2, 3}, {4}}, {0, 1, 1}), state, {"input_ids"}));
  EXPECT_TRUE(refuses_state(corpus({{1, 2}, {3}, {4}}, {1, 0, 1}), state, {"label"}));
}

TEST_P(Resume, ADamagedStateIsRefusedAndChangesNothing) {
  const Recipe recipe = ten_batches();
  const LoaderState good = state_after(recipe, 1, 3);
  Loader loader = make_loader(recipe);
  const auto check = [&](const std::function<void(LoaderState&)>& damage, const std::string& word) {
    LoaderState state = state_after(recipe, 6, 2);
    damage(state);
    loader.load_state_dict(good);
    EXPECT_TRUE(refuses([&] { loader.load_state_dict(state); }, {word}));
    EXPECT_EQ(loader.state_dict(), good);
    EXPECT_TRUE(same(one_pass(loader), without_first(cpu_batches(recipe, 1), 3))) << word;
  };
  check([](LoaderState& state) { state.version = 3; }, "version");
  check([](LoaderState& state) { state.plan_version = 99; }, "plan_version");
  check([](LoaderState& state) { state.plan_version = 0; },
        "plan_version is 0, but this release plans as version 1");
  check([](LoaderState& state) { state.epoch = -1; }, "epoch");
  check([](LoaderState& state) { state.epoch = std::numeric_limits<Int>::max(); }, "epoch");
  check([](LoaderState& state) { state.fingerprint.clear(); }, "seed");
  check([](LoaderState& state) { state.progress = {{0, 1, 1}}; }, "world_size");
  check([](LoaderState& state) { state.progress = {{1, 0, 1}}; }, "accumulation");
  check([](LoaderState& state) { state.progress = {{1, 1, -1}}; }, "batches");
  check([](LoaderState& state) { state.progress = {{1, 1, 11}}; }, "batches");
  check([](LoaderState& state) { state.progress = {{4, 1, 4}}; }, "batches");
  check([](LoaderState& state) { state.progress = {{4, 1, 2}, {1, 1, 3}}; }, "batches");
}

}  // namespace
}  // namespace snugbatch::test

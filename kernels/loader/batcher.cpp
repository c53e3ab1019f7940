#include "snugbatch/detail/batcher.hpp"

#include <algorithm>
#include <array>
#include <limits>
#include <utility>

#include "backend.hpp"
#include "collate/run_builder.hpp"
#include "common/errors.hpp"
#include "loader/epoch.hpp"
#include "plan/check_options.hpp"
#include "plan/measure.hpp"

namespace snugbatch::detail {

struct Batcher::State {
  CorpusData corpus;
  Recipe recipe;
  Blueprint blueprint;
  u32 size = 0;

  i64 epoch = 0;
  u32 position = 0;
  bool in_pass = false;
  i64 reported_epoch = 0;

  std::optional<Epoch> planned;
  i64 planned_epoch = 0;
  std::vector<const void*> streams;  // Those that the planned epoch's memory has been shared with.

  BatchOfRun ready;  // Collated ahead, and not handed out yet.
  const void* ready_stream = nullptr;
  u32 look_ahead = kMaxBlocks;

  Epoch& plan(i64 wanted, Runtime& runtime) {
    if (planned && planned_epoch == wanted) return *planned;
    planned.reset();  // First, so that two plans never take memory at once.
    streams.clear();
    // If planning throws, it has not waited for its kernels.
    blueprint.share_with_stream(runtime);
    Epoch& result = planned.emplace(blueprint, backend_for(runtime).plan_epoch(blueprint, wanted, runtime));
    planned_epoch = wanted;

    CollateTask& task = recipe.task;
    task.order = result.plan().order.data();
    task.segment_pieces = result.plan().segment_pieces.data();
    task.segment_starts = result.plan().segment_starts.data();
    task.masking = masking_for_epoch(blueprint, result.plan().key);
    return result;
  }

  // All of it is complete, so a new stream has nothing to wait for. But it may outlast our hold on the
  // memory.
  void share_with_stream(const Epoch& current, Runtime& runtime) {
    if (std::ranges::find(streams, runtime.stream()) != streams.end()) return;
    corpus.share_with_stream(runtime);
    blueprint.share_with_stream(runtime);
    current.plan().share_with_stream(runtime);
    streams.push_back(runtime.stream());
  }

  void end_pass() {
    in_pass = false;
    position = 0;
    ready = {};
  }
};

Batcher::Batcher(CorpusData corpus, const PlanOptions& plan, const CollateOptions& collate, Runtime& runtime)
    : state_(std::make_unique<State>()) {
  State& s = *state_;
  check_options(plan);
  s.corpus = std::move(corpus);
  s.recipe = make_recipe(s.corpus, plan, collate, runtime);
  check_options_against(plan, s.corpus.size, s.recipe.task.sequences.count);
  s.blueprint = backend_for(runtime).set_up(s.corpus.size, s.recipe, plan, runtime);
  s.size = epoch_size(s.blueprint);
  s.recipe.task.pieces = s.blueprint.pieces.table();
  s.recipe.task.segment_stride = i64{s.blueprint.rows} + 1;
  s.recipe.task.last_position = static_cast<i32>(s.blueprint.longest_position);
}

Batcher::~Batcher() = default;

i64 Batcher::size() const { return state_->size; }

i64 Batcher::epoch() const { return state_->epoch; }

void Batcher::set_epoch(i64 epoch) {
  require_within("epoch", epoch, 0, std::numeric_limits<i64>::max() - 1);
  state_->end_pass();
  state_->epoch = state_->reported_epoch = epoch;
}

Report Batcher::report(Runtime& runtime) { return state_->plan(state_->reported_epoch, runtime).report(); }

void Batcher::begin_pass(Runtime& runtime) {
  State& s = *state_;
  s.end_pass();
  s.plan(s.epoch, runtime);
  s.reported_epoch = s.epoch;
  s.in_pass = s.size > 0;
  if (!s.in_pass) ++s.epoch;
}

bool Batcher::in_pass() const { return state_->in_pass; }

bool Batcher::must_collate(const void* stream) const {
  return state_->ready.run == nullptr || state_->ready_stream != stream;
}

void Batcher::collate(Runtime& runtime) {
  State& s = *state_;
  // Batches queued on another stream are simply made again on this one, which needs no event. Looking less
  // far ahead after that keeps it cheap for a caller who switches at every step.
  s.look_ahead = s.ready.run != nullptr ? 1 : std::min(s.look_ahead * 2, kMaxBlocks);
  s.ready = {};
  // A captured launch has not run, so nothing may be handed out from it after the capture.
  const u32 most = backend_for(runtime).is_capturing(runtime) ? 1 : s.look_ahead;

  Epoch& epoch = s.plan(s.epoch, runtime);
  s.share_with_stream(epoch, runtime);
  RunBuilder builder(s.recipe.spec);
  std::array<Block, kMaxSequences> storage;
  const std::span<Block> blocks = std::span(storage).first(s.blueprint.sequences);
  for (u32 position = s.position; position < std::min(s.position + most, s.size); ++position) {
    epoch.describe(position, blocks);
    if (!builder.add(blocks, epoch.counts(position))) break;
  }
  s.ready = {std::move(builder).collate(s.recipe.task, runtime), 0};
  s.ready_stream = runtime.stream();
}

BatchOfRun Batcher::take() {
  State& s = *state_;
  BatchOfRun taken = s.ready;
  if (++s.ready.index == taken.run->batches.size()) s.ready = {};
  if (++s.position == s.size) {
    s.end_pass();
    ++s.epoch;
  }
  return taken;
}

}  // namespace snugbatch::detail

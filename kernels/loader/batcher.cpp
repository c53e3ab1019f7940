#include "snugbatch/detail/batcher.hpp"

#include <algorithm>
#include <array>
#include <limits>
#include <utility>

#include "backend.hpp"
#include "common/errors.hpp"
#include "corpus/read_guard.hpp"
#include "loader/epoch.hpp"
#include "loader/recycler.hpp"
#include "plan/check_options.hpp"
#include "plan/fingerprint.hpp"
#include "stream/read_ahead.hpp"
#include "stream/streamer.hpp"

namespace snugbatch::detail {
namespace {

using Stretches = std::vector<LoaderState::Stretch>;

void check_epoch(i64 epoch) { require_within("epoch", epoch, 0, std::numeric_limits<i64>::max() - 1); }

void check_state(const LoaderState& state) {
  const LoaderState own;
  require_within("the state's version", state.version, 1, own.version);
  require_within("the state's plan_version", state.plan_version, 1, own.plan_version);
  check_epoch(state.epoch);
  for (const LoaderState::Stretch& stretch : state.progress) {
    require_within("the state's world_size", stretch.world_size, 1, kMaxWorldSize);
    require_within("the state's accumulation", stretch.accumulation, 1, kMaxExamples);
    require_within("the state's number of batches", stretch.batches, 1, kMaxExamples);
  }
}

// A graph would replay the same batch for ever, from memory that the next plan takes over.
void refuse_capture(std::string_view work, Runtime& runtime) {
  if (!backend_for(runtime).is_capturing(runtime)) return;
  throw std::logic_error(text("snugbatch: ", work, " cannot be captured; call next_into outside the graph"));
}

}  // namespace

struct Batcher::State {
  CorpusData corpus;
  Recipe recipe;
  Blueprint blueprint;
  Fingerprint fingerprint;

  // The next batch.
  i64 epoch = 0;
  Stretches earlier;
  u32 position = 0;

  bool in_pass = false;
  bool just_loaded = false;
  bool just_ended = false;  // The planned epoch, which is then the one to report.
  bool owes_end = false;    // That epoch's last batch went into a buffer, and the caller has yet to be told.

  std::unique_ptr<Epoch> planned;
  StepLabels step;
  std::vector<const void*> streams;  // Those that the planned epoch's memory has been shared with.

  BatchOfRun ready;  // Collated ahead, and not handed out yet.
  const void* ready_stream = nullptr;
  bool ready_in_buffer = false;
  u32 look_ahead = kMaxBlocks;

  // When streaming to a GPU, and to the CPU. Last, so that their threads stop before what they read goes.
  std::optional<Streamer> streamer;
  std::optional<ReadAhead> read_ahead;

  void leave_pass() {
    if (streamer) streamer->stop();
    if (read_ahead) read_ahead->stop();
    in_pass = just_ended = owes_end = false;
    ready = {};
  }

  void rewind(i64 to_epoch) {
    leave_pass();
    just_loaded = false;
    epoch = to_epoch;
    earlier.clear();
    position = 0;
  }

  void end_epoch() {
    rewind(epoch + 1);
    just_ended = true;
  }

  void offer_arrays(Recycler& recycler) const {
    // These sort with so much scratch that keeping anything meanwhile would raise the peak too far.
    if (blueprint.options.sort_window || keeps_input_order(blueprint.options)) return;
    for (const Array<u32>* array : planned->plan().device_arrays()) recycler.offer(array->buffer);
    recycler.offer(planned->plan().table.entries.buffer);
  }

  void plan(i64 number, const Stretches& stretches, Runtime& runtime) {
    if (planned != nullptr && planned->number() == number && planned->earlier() == stretches) return;
    refuse_capture("planning an epoch", runtime);
    leave_pass();
    Recycler recycler(runtime);
    if (planned != nullptr) offer_arrays(recycler);
    planned.reset();  // First, so that two plans never take memory at once.
    streams.clear();
    step = {};
    // If planning throws, it has not waited for its kernels.
    blueprint.share_with_stream(runtime);
    planned = std::make_unique<Epoch>(blueprint, number, stretches, recycler);
    planned->aim(recipe.task);
  }

  // All of it is complete, so a new stream has nothing to wait for. But it may outlast our hold on the
  // memory.
  void share_with_stream(Runtime& runtime) {
    if (std::ranges::find(streams, runtime.stream()) != streams.end()) return;
    corpus.share_with_stream(runtime);
    blueprint.share_with_stream(runtime);
    planned->plan().share_with_stream(runtime);
    streams.push_back(runtime.stream());
  }

  // Straight from the corpus, at most `most` batches.
  BatchOfRun collate_directly(u32 most, std::span<const Run* const> buffers, Runtime& runtime) {
    share_with_stream(runtime);
    if (read_ahead) read_ahead->advance(*planned, position);
    RunBuilder builder(recipe.spec);
    for (u32 next = position; next < std::min(position + most, planned->size()); ++next) {
      if (!planned->add_to(builder, next, step)) break;
    }
    const Run* buffer = buffers.empty() ? nullptr : buffers[builder.run().batches.front().bucket];
    try {
      return {std::move(builder).collate(recipe.task, runtime, buffer), 0};
    } catch (const ReadError&) {
      if (most == 1) throw;
      return collate_directly(1, buffers, runtime);  // The batch that failed may be a later one.
    }
  }
};

Batcher::Batcher(CorpusData corpus, const PlanOptions& plan, const CollateOptions& collate,
                 std::optional<i64> stream_bytes, const Runtimes& runtimes)
    : state_(std::make_unique<State>()) {
  State& s = *state_;
  check_options(plan);
  const bool streamed = stream_bytes || corpus.sharded() || corpus.device != runtimes.target.device();
  if (streamed && corpus.device.cuda) {
    refuse("stream_bytes and another device are for a corpus on the host, but this one is on cuda:",
           corpus.device.index);
  }
  s.corpus = std::move(corpus);
  s.recipe = make_recipe(s.corpus, plan, collate, runtimes.corpus);
  check_options_against(plan, s.corpus.size, s.recipe.task.sequences.count);
  s.blueprint = backend_for(runtimes.corpus).set_up(s.recipe, plan, streamed, runtimes.corpus);
  s.fingerprint = make_fingerprint(s.recipe, plan);
  s.recipe.task.last_position = static_cast<i32>(s.blueprint.longest_position);
  if (!streamed) return;
  // The CPU needs no buffers, but refuses what a GPU would, so that a trial there tells the truth.
  const std::size_t batch_bytes = largest_excerpt(s.recipe, s.blueprint, stream_bytes);
  if (runtimes.target.device().cuda) {
    s.streamer.emplace(s.recipe, batch_bytes, stream_bytes, runtimes.target);
  } else {
    s.recipe.task.streamed = &s.recipe;
    s.read_ahead.emplace(s.recipe, batch_bytes);
  }
}

Batcher::~Batcher() = default;

i64 Batcher::size() const { return epoch_size(state_->blueprint); }

i64 Batcher::next_pass_size(Runtime& corpus) {
  State& s = *state_;
  if (!s.just_loaded) return size();
  s.plan(s.epoch, s.earlier, corpus);
  return s.planned->size() - s.position;
}

i64 Batcher::epoch() const { return state_->epoch; }

void Batcher::set_epoch(i64 epoch) {
  check_epoch(epoch);
  if (!state_->just_loaded || epoch != state_->epoch) state_->rewind(epoch);
}

Report Batcher::report(Runtime& corpus) {
  State& s = *state_;
  if (!s.just_ended) s.plan(s.epoch, s.earlier, corpus);
  return s.planned->report();
}

LoaderState Batcher::state() const {
  const State& s = *state_;
  LoaderState state{.epoch = s.epoch, .progress = s.earlier, .fingerprint = s.fingerprint};
  const PlanOptions& options = s.blueprint.options;
  if (s.position > 0) state.progress.push_back({options.world_size, options.accumulation, s.position});
  return state;
}

void Batcher::load(const LoaderState& state, Runtime& corpus) {
  State& s = *state_;
  check_state(state);
  require_same(state.fingerprint, s.fingerprint);
  check_progress(s.blueprint, state.progress);
  Stretches earlier = state.progress;
  i64 position = 0;
  const PlanOptions& options = s.blueprint.options;
  if (!earlier.empty() && earlier.back().world_size == options.world_size &&
      earlier.back().accumulation == options.accumulation) {
    position = earlier.back().batches;
    earlier.pop_back();
  }
  s.plan(state.epoch, earlier, corpus);
  if (position > 0) require_within("the state's number of batches", position, 1, i64{s.planned->size()} - 1);
  s.rewind(state.epoch);
  s.earlier = std::move(earlier);
  s.position = static_cast<u32>(position);
  s.just_loaded = true;
}

void Batcher::begin_pass(Runtime& corpus) {
  State& s = *state_;
  check_epoch(s.epoch);  // The one after the last cannot end.
  if (s.just_loaded) {
    s.leave_pass();
  } else {
    s.rewind(s.epoch);
  }
  s.plan(s.epoch, s.earlier, corpus);
  s.in_pass = true;
  if (s.planned->size() == 0) s.end_epoch();
}

bool Batcher::in_pass() const { return state_->in_pass; }

bool Batcher::must_collate(const void* stream) const {
  return state_->ready.run == nullptr || state_->ready_stream != stream;
}

void Batcher::collate(Runtime& target) {
  State& s = *state_;
  // Batches queued on another stream are simply made again on this one, which needs no event. Looking less
  // far ahead after that keeps it cheap for a caller who switches at every step.
  s.look_ahead = s.ready.run != nullptr ? 1 : std::min(s.look_ahead * 2, kMaxBlocks);
  s.ready = {};
  if (s.streamer) {
    refuse_capture("a streamed batch", target);
    s.ready = s.streamer->collate(*s.planned, s.position, {}, target);
  } else {
    // A captured launch has not run, so nothing may be handed out from it after the capture.
    s.ready = s.collate_directly(backend_for(target).is_capturing(target) ? 1 : s.look_ahead, {}, target);
  }
  s.ready_stream = target.stream();
  s.ready_in_buffer = false;
}

const BatchOfRun& Batcher::peek() const { return state_->ready; }

BatchOfRun Batcher::take() {
  State& s = *state_;
  s.just_loaded = false;  // Only now, so that a first step that throws can be tried again.
  BatchOfRun taken = s.ready;
  if (++s.ready.index == taken.run->batches.size()) s.ready = {};
  if (++s.position == s.planned->size()) s.end_epoch();
  s.owes_end = s.ready_in_buffer && !s.in_pass;
  return taken;
}

bool Batcher::take_end() { return std::exchange(state_->owes_end, false); }

std::vector<std::shared_ptr<const Run>> Batcher::make_buffers(Runtime& target) {
  const State& s = *state_;
  if (!s.blueprint.options.fixed_shapes)
    refuse("make_buffers needs fixed_shapes, so that each bucket has one shape");
  std::vector<std::shared_ptr<const Run>> buffers;
  CollateTask task = s.recipe.task;  // A filler reads nothing, so the task needs no plan.
  for (const Bucket& bucket : s.blueprint.buckets) {
    std::array<Block, kMaxSequences> blocks;
    for (u32 i = 0; i < s.blueprint.sequences; ++i) {
      blocks[i].sequence = i;
      ShapeRule(s.blueprint).set_shape(blocks[i], bucket, 0, 0);
    }
    RunBuilder builder(s.recipe.spec);
    builder.add(std::span(blocks).first(s.blueprint.sequences), {.bucket = buffers.size()});
    buffers.push_back(std::move(builder).collate(task, target));
  }
  return buffers;
}

void Batcher::collate_into(std::span<const Run* const> buffers, Runtime& target) {
  State& s = *state_;
  bool own = s.blueprint.options.fixed_shapes && buffers.size() == s.blueprint.buckets.size();
  for (std::size_t i = 0; own && i < buffers.size(); ++i) {
    const Run* run = buffers[i];
    own = run != nullptr && run->spec == s.recipe.spec && run->batches.size() == 1 &&
          run->batches.front().bucket == i;
  }
  if (!own)
    refuse("next_into needs the buffers of this loader's make_buffers, all of them and in their order");
  refuse_capture("next_into", target);
  s.ready = {};
  s.ready = s.streamer ? s.streamer->collate(*s.planned, s.position, buffers, target)
                       : s.collate_directly(1, buffers, target);
  s.ready_stream = target.stream();
  s.ready_in_buffer = true;
}

}  // namespace snugbatch::detail

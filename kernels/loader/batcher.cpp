#include "snugbatch/detail/batcher.hpp"

#include <algorithm>
#include <utility>

#include "corpus/read_guard.hpp"
#include "loader/compare_ranks.hpp"
#include "loader/mix_history.hpp"
#include "loader/planning.hpp"
#include "loader/read_ahead.hpp"
#include "loader/state.hpp"
#include "loader/streamer.hpp"
#include "mix/weights.hpp"

namespace snugbatch::detail {
namespace {

// A graph would replay the same batch for ever, from memory that the next plan takes over.
void refuse_capture(std::string_view work, Runtime& runtime) {
  detail::refuse_capture(runtime, work, "call next_into outside the graph");
}

}  // namespace

struct Batcher::State {
  State(Collator made, PlanOptions options, MakeRuntime make_runtime)
      : runtime_for(std::move(make_runtime)),
        fingerprint(make_fingerprint(made, options)),
        planning(std::move(made), std::move(options), runtime_for) {}

  MakeRuntime runtime_for;
  Fingerprint fingerprint;
  Planning planning;
  Collator& collator = planning.collator();
  Mixer* mixer = planning.mixer();
  Device target;
  WeightHistory history;

  // The next batch.
  EpochStart start;
  u32 position = 0;

  // Within this epoch.
  u32 resumed_at = 0;  // Where a loaded state pointed. `set_epoch` comes back to here.
  u32 pass_start = 0;  // Where the next pass begins. Single steps move it, and a pass does not.

  i64 pass = 0;
  bool in_pass = false;
  bool stepping = false;    // The pass in progress consists of single steps.
  bool just_ended = false;  // The planned epoch has ended, and is still the one to report.
  bool owes_end = false;    // `next_into` gave that epoch's last batch, and has yet to return nothing.

  std::unique_ptr<StartedEpoch> started;
  const Epoch* planned = nullptr;  // Its epoch.
  StepTotals step;
  std::vector<const void*> streams;  // Those that the planned epoch's memory has been shared with.

  BatchOfRun ready;  // Collated ahead, and not handed out yet.
  const void* ready_stream = nullptr;
  u32 look_ahead = kMaxMatrices;

  // For streaming to a GPU, and to the CPU. They come last, so that their threads stop first.
  std::optional<i64> stream_bytes;
  std::size_t excerpt_bytes = 0;  // 0 unless streaming.
  std::unique_ptr<Streamer> streamer;
  std::optional<ReadAhead> read_ahead;

  [[nodiscard]] const PlanOptions& options() const { return planning.options(); }
  [[nodiscard]] const PlanSetup& setup() const { return planning.planner().setup; }
  [[nodiscard]] bool has_begun() const {
    return position > 0 || in_pass || !start.earlier.empty() || !start.resizes.empty();
  }

  void leave_pass() {
    if (streamer) streamer->stop();
    if (read_ahead) read_ahead->stop();
    in_pass = stepping = just_ended = owes_end = false;
    ready = {};
  }

  // The CPU needs no buffers, but refuses what a GPU would, so that a trial there tells the truth.
  void make_room_to_stream(const BatchBound& largest) {
    const std::size_t needed = largest_excerpt(collator, largest, stream_bytes);
    if (needed <= excerpt_bytes) return;
    if (target.cuda) {
      streamer = std::make_unique<Streamer>(collator, needed, stream_bytes, *runtime_for(target));
    } else {
      read_ahead.emplace(collator, needed);
    }
    excerpt_bytes = needed;
  }

  void move_to(EpochStart next) {
    leave_pass();
    start = std::move(next);
    position = pass_start = resumed_at = 0;
  }

  // The start of the epoch after the planned one.
  [[nodiscard]] EpochStart following() const {
    const i64 number = start.number + 1;
    return {number, weights_at(history, number), options().same_every_epoch ? start.walk : started->end};
  }

  void end_epoch() {
    move_to(following());
    just_ended = true;
  }

  [[nodiscard]] EpochStart start_of_epoch(i64 number) {
    if (mixer == nullptr) return {number};
    const auto host = runtime_for({});
    count_batches_from(history, number, *mixer, *host);
    EpochStart from{.walk = mixer->start()};
    if (number > start.number) {
      plan(start);
      from = following();
    }
    if (!options().same_every_epoch)
      from.walk = walk_on(from.walk, from.number, number, history, *mixer, *host);
    return {number, weights_at(history, number), std::move(from.walk)};
  }

  void plan(EpochStart wanted) {
    if (options().same_every_epoch) wanted.number = 0;
    if (started != nullptr && started->start == wanted) return;
    const auto runtime = runtime_for(collator.corpus->device);
    refuse_capture("planning an epoch", *runtime);
    leave_pass();
    std::vector<Buffer> spare;
    if (planned != nullptr && !planned->planned().listed) {
      spare = planned->plan().storage.buffers;
      spare.push_back(planned->plan().table.entries.buffer);
    }
    planned = nullptr;
    started.reset();  // First, so that two plans never take memory at once.
    streams.clear();
    step = {};
    // If planning throws, it has not waited for its kernels.
    setup().storage.share_with_stream(*runtime);
    collator.share_with_stream(*runtime);
    const bool resized = !wanted.resizes.empty();
    auto made = planning.plan(std::move(wanted), *runtime, std::move(spare));
    if (resized && excerpt_bytes > 0) make_room_to_stream(made->epoch.largest_batch());
    started = std::move(made);
    planned = &started->epoch;
  }

  // A new stream has nothing to wait for, since planning has waited. But its work may outlast the loader.
  void share_with_stream(Runtime& runtime) {
    if (std::ranges::find(streams, runtime.stream()) != streams.end()) return;
    collator.share_with_stream(runtime);
    setup().storage.share_with_stream(runtime);
    planned->plan().storage.share_with_stream(runtime);
    streams.push_back(runtime.stream());
  }

  // Collates at most `most` batches, straight from the corpus.
  BatchOfRun collate_directly(u32 most, std::span<const Run* const> buffers, Runtime& runtime) {
    share_with_stream(runtime);
    if (read_ahead) read_ahead->advance(*planned, position);
    RunBuilder builder(collator.spec(), planned->plan().arrangement);
    for (u32 next = position; next < std::min(position + most, planned->size()); ++next) {
      if (!planned->add_to(builder, next, step)) break;
    }
    try {
      return {collate_run(collator, collator.sources, std::move(builder), runtime, buffers)};
    } catch (const ReadError&) {
      if (most == 1) throw;
      return collate_directly(1, buffers, runtime);  // The batch that failed may be a later one.
    }
  }
};

Batcher::Batcher(const CorpusData& corpus, const PlanOptions& plan, const CollateOptions& collate,
                 Device target, std::optional<i64> stream_bytes, MakeRuntime runtime_for,
                 const ObjectiveChoice* objective) {
  const bool ordered =
      std::visit([](const auto& layout) { return layout.kOrdered; }, make_layout(plan.layout));
  if (corpus.only_lengths && (!ordered || plan.overlong == Overlong::split))
    refuse(
        "a plan made from lengths lists whole examples; for overlong = split, and the packed or concatenated "
        "layout, use a Loader");
  PlanOptions options = resolve_options(plan);
  if (options.indices) check_indices(*options.indices, corpus.size);
  const bool streamed = stream_bytes || corpus.sharded() || corpus.device != target;
  if (streamed && corpus.device.cuda) {
    refuse("stream_bytes and another device are for a corpus on the host, but this one is on cuda:",
           corpus.device.index);
  }
  const auto home = runtime_for(corpus.device);
  Collator collator = backend_for(*home).make_collator(
      *home, corpus, options, collate, objective != nullptr ? *objective : choice_of(collate.objective),
      streamed);
  state_ = std::make_unique<State>(std::move(collator), std::move(options), std::move(runtime_for));
  State& s = *state_;
  s.target = target;
  s.stream_bytes = stream_bytes;
  if (streamed) s.make_room_to_stream(s.planning.planner().largest_batch());
  if (s.mixer != nullptr) s.history = {{0, s.mixer->first_weights()}};
  s.start = s.start_of_epoch(0);
}

Batcher::~Batcher() = default;

Device Batcher::target() const { return state_->target; }

const BatchSpec& Batcher::spec() const { return state_->collator.contents->spec; }

const std::vector<std::string>& Batcher::warnings() const { return state_->collator.warnings; }

i64 Batcher::size() const {
  const State& s = *state_;
  return batches_for_each_rank(s.planning.batches(s.start.weights), s.options());
}

i64 Batcher::next_pass_size() {
  State& s = *state_;
  if (s.start.earlier.empty() && s.start.resizes.empty()) return size() - s.pass_start;
  s.plan(s.start);
  return s.planned->size() - s.pass_start;
}

i64 Batcher::epoch() const { return state_->start.number; }

void Batcher::set_epoch(i64 epoch) {
  check_epoch(epoch);
  State& s = *state_;
  if (epoch != s.start.number) s.move_to(s.start_of_epoch(epoch));
  if (!s.in_pass || s.position != s.resumed_at) s.leave_pass();
  s.position = s.pass_start = s.resumed_at;
}

void Batcher::set_weights(const Weights& weights, std::optional<i64> epoch) {
  State& s = *state_;
  if (s.mixer == nullptr) refuse("set_weights needs a loader that was made with weights or epoch_size");
  std::vector<double> ordered = order_weights(weights, *s.collator.corpus);
  s.mixer->count_batches(ordered, *s.runtime_for({}));
  const i64 earliest = s.start.number + (s.has_begun() ? 1 : 0);
  if (epoch) check_epoch(*epoch);
  if (epoch && *epoch < earliest) {
    // A resumed program sets its schedule again.
    if (s.mixer->shares(weights_at(s.history, *epoch)) == s.mixer->shares(ordered)) return;
    refuse("set_weights is for epoch ", *epoch,
           ", which began with other weights; the earliest that can change is ", earliest);
  }
  WeightHistory history = with_change(s.history, epoch.value_or(earliest), std::move(ordered));
  std::vector<double> own = weights_at(history, s.start.number);
  // The report is then of the coming epoch, as after `set_epoch`.
  if (own != s.start.weights) s.just_ended = false;
  s.start.weights = std::move(own);
  s.history = std::move(history);
}

Report Batcher::report() {
  State& s = *state_;
  if (!s.just_ended) s.plan(s.start);
  return s.planning.report(*s.started, s.start.number - (s.just_ended ? 1 : 0));
}

LoaderState Batcher::state() const {
  const State& s = *state_;
  LoaderState state{.version = s.mixer != nullptr || !s.start.resizes.empty() ? 2 : 1,
                    .epoch = s.start.number,
                    .progress = s.start.earlier,
                    .fingerprint = s.fingerprint,
                    .resizes = s.start.resizes,
                    .weights = s.history,
                    .walk = flatten_walk(s.start.walk)};
  if (s.position > 0)
    state.progress.push_back({s.options().world_size, s.options().accumulation, s.position});
  return state;
}

void Batcher::load(const LoaderState& state, ResumeOptions resume) {
  State& s = *state_;
  check_state(state);
  check_fingerprint(state.fingerprint, s.fingerprint, resume);
  EpochStart start = start_of(state, s.fingerprint);
  WeightHistory history;
  if (s.mixer != nullptr) {
    check_history(history = state.weights, *s.mixer);
    // A loader that has trained is going back to an earlier state on purpose.
    if (s.start.number == 0 && !s.has_begun()) require_changes_in(history, s.history, *s.mixer);
    s.mixer->check(start.walk = parse_walk(state.walk));
    count_batches_from(history, state.epoch, *s.mixer, *s.runtime_for({}));
    start.weights = weights_at(history, state.epoch);
  }
  if (start.resizes.empty())
    check_progress(s.planning.batches(start.weights), s.options().drop_last, start.earlier);
  i64 position = 0;
  if (!start.earlier.empty() && start.earlier.back().world_size == s.options().world_size &&
      start.earlier.back().accumulation == s.options().accumulation) {
    position = start.earlier.back().batches;
    start.earlier.pop_back();
  }
  s.plan(start);
  if (position > 0) require_within("the state's number of batches", position, 1, i64{s.planned->size()} - 1);
  s.move_to(std::move(start));
  s.history = std::move(history);
  s.position = s.pass_start = s.resumed_at = static_cast<u32>(position);
}

std::string Batcher::describe_rank() const {
  const State& s = *state_;
  std::string progress;
  const auto add = [&](std::span<const LoaderState::Stretch> stretches) {
    for (const auto& [world_size, accumulation, batches] : stretches)
      progress += text(batches, " on ", world_size, " ranks in steps of ", accumulation, ", then ");
  };
  for (const auto& [sizes, stretches] : s.start.resizes) {
    for (const auto& [name, value] : sizes) progress += text("with ", name, " ", value, ", ");
    add(stretches);
  }
  add(s.start.earlier);
  Fingerprint entries = s.fingerprint;
  entries.insert(
      {{"rank", std::to_string(s.options().rank)},
       {"context_rank", std::to_string(s.options().context_rank)},
       {"world_size", std::to_string(s.options().world_size)},
       {"accumulation", std::to_string(s.options().accumulation)},
       {"epoch", std::to_string(s.start.number)},
       {"the number of batches taken in the epoch (a look at one counts)", text(progress, s.position)},
       {"the batch at which a new loop starts", std::to_string(s.pass_start)},
       {"the count of labels", "for " + describe_labels(s.collator)}});
  if (s.mixer != nullptr) entries.merge(describe_mix(s.history, s.start.number, s.start.walk, *s.mixer));
  return write_description(entries);
}

i64 Batcher::begin_pass() {
  State& s = *state_;
  check_epoch(s.start.number);  // The epoch after the last one could not end.
  s.leave_pass();
  s.position = s.pass_start;
  s.plan(s.start);
  s.in_pass = true;
  if (s.planned->size() == 0) s.end_epoch();
  return ++s.pass;
}

bool Batcher::in_pass() const { return state_->in_pass; }

void Batcher::require_pass(i64 number) const {
  if (number == state_->pass && state_->in_pass) return;
  throw std::runtime_error(
      "snugbatch: this pass was ended by another pass over the loader, or by next, set_epoch or "
      "load_state_dict; a loop within a loop needs a loader of its own");
}

void Batcher::begin_step() {
  State& s = *state_;
  if (s.stepping) return;
  if (size() == 0)
    refuse("next has no batch to give, since an epoch has none; report() says what was dropped");
  check_epoch(s.start.number);
  s.leave_pass();
  s.plan(s.start);
  if (s.planned->size() == 0) {  // What a loaded state left does not fill a step.
    s.end_epoch();
    s.plan(s.start);
  }
  s.in_pass = s.stepping = true;
  s.just_ended = false;
  ++s.pass;
}

bool Batcher::stepping() const { return state_->stepping; }

bool Batcher::must_collate(const void* stream) const {
  return state_->ready.run == nullptr || state_->ready_stream != stream;
}

void Batcher::collate(Runtime& target) {
  State& s = *state_;
  // Batches queued on another stream are simply made again on this one, which needs no event. Looking less
  // far ahead after that keeps it cheap for a caller who switches at every step.
  s.look_ahead = s.ready.run != nullptr ? 1 : std::min(s.look_ahead * 2, kMaxMatrices);
  s.ready = {};
  if (s.streamer) {
    refuse_capture("a streamed batch", target);
    s.ready = s.streamer->collate(*s.planned, s.position, {}, target);
  } else {
    // A captured launch has not run, so nothing may be handed out from it after the capture.
    s.ready = s.collate_directly(backend_for(target).is_capturing(target) ? 1 : s.look_ahead, {}, target);
  }
  s.ready_stream = target.stream();
}

const BatchOfRun& Batcher::peek() const { return state_->ready; }

BatchOfRun Batcher::take() {
  State& s = *state_;
  BatchOfRun taken = s.ready;
  if (s.position + 1 == s.planned->size()) {
    s.end_epoch();  // Nothing has moved yet, since this allocates for a mix.
    return taken;
  }
  if (++s.ready.index == taken.run->batches.size()) s.ready = {};
  ++s.position;
  if (s.stepping) s.pass_start = s.position;
  return taken;
}

std::vector<BatchOfRun> Batcher::make_buffers() {
  const State& s = *state_;
  const PlanSetup& setup = s.setup();
  if (!setup.options.fixed_shapes)
    refuse("make_buffers needs fixed_shapes, so that each bucket has one shape");
  const auto runtime = s.runtime_for(s.target);
  std::vector<BatchOfRun> buffers;
  for (const Bucket& bucket : setup.buckets) {
    std::vector<Matrix> fillers;
    for (u32 i = 0; i < setup.sequences; ++i) {
      Matrix& filler = fillers.emplace_back(Matrix{.sequence = i});
      std::visit([&](const auto& layout) { layout.shape(filler, setup.budget, bucket, 0); },
                 s.planning.planner().layout);
    }
    RunBuilder builder(s.collator.spec(), empty_arrangement(setup));
    builder.add(fillers, {.bucket = buffers.size()});
    if (s.collator.contents->spec.host_lengths) builder.add_host_lengths({});  // Fillers have no slot.
    buffers.push_back({collate_run(s.collator, s.collator.sources, std::move(builder), *runtime)});
  }
  return buffers;
}

std::optional<BatchOfRun> Batcher::next_into(std::span<const Run* const> buffers) {
  State& s = *state_;
  if (std::exchange(s.owes_end, false)) return std::nullopt;
  if (!s.in_pass) begin_pass();
  if (!s.in_pass) return std::nullopt;

  bool own = s.options().fixed_shapes && buffers.size() == s.setup().buckets.size();
  for (std::size_t i = 0; own && i < buffers.size(); ++i) {
    const Run* run = buffers[i];
    own = run != nullptr && run->spec == s.collator.spec() && run->batches.size() == 1 &&
          run->batches.front().bucket == i;
  }
  if (!own)
    refuse("next_into needs the buffers of this loader's make_buffers, all of them and in their order");
  const auto runtime = s.runtime_for(s.target);
  refuse_capture("next_into", *runtime);
  s.ready = {};
  s.ready = s.streamer ? s.streamer->collate(*s.planned, s.position, buffers, *runtime)
                       : s.collate_directly(1, buffers, *runtime);
  BatchOfRun taken = take();
  s.owes_end = !s.in_pass;
  return taken;
}

ExampleList Batcher::list_examples() {
  State& s = *state_;
  s.move_to({s.start.number, s.start.weights, s.start.walk});
  s.plan(s.start);
  ExampleList list;
  std::vector<u32> first_slots;
  std::vector<u32> offsets{0};
  for (u32 position = 0; position < s.planned->size(); ++position) {
    const Matrix matrix = s.planned->matrix(position, 0);
    first_slots.push_back(matrix.first_slot);
    offsets.push_back(offsets.back() + matrix.examples);
    list.widths.push_back(matrix.width);
  }
  list.offsets.assign(offsets.begin(), offsets.end());
  const auto runtime = s.runtime_for(s.collator.corpus->device);
  list.order = backend_for(*runtime).list_example_ids(*runtime, s.planned->plan(), first_slots, offsets);
  return list;
}

void Batcher::skip_pass() {
  begin_pass();
  if (state_->in_pass) state_->end_epoch();
}

void Batcher::use_plain_collator() { state_->collator.plain = true; }

}  // namespace snugbatch::detail

#include "snugbatch/detail/micro_batcher.hpp"

#include <algorithm>
#include <mutex>

#include "common/heap_runtime.hpp"
#include "loader/inverse.hpp"
#include "loader/sent_copy.hpp"
#include "stream/excerpt.hpp"

namespace snugbatch::detail {
namespace {

// The survey only finds that something is wrong. A corpus and its collator take longer, and name the cause.
[[noreturn]] void explain_fault(std::vector<RawColumn> columns, const PlanOptions& plan,
                                const CollateOptions& collate, Runtime& home) {
  const Backend& backend = backend_for(home);
  for (RawColumn& column : columns) {
    if (column.bounds)
      column.bounds->memory = backend.send(home, column.bounds->memory.data, column.bounds->memory.bytes);
  }
  backend.make_collator(home, make_corpus(columns, home), plan, collate, choice_of(collate.objective),
                        /*streamed=*/true);
  throw std::logic_error("snugbatch: the survey of a step's data found a fault that a loader does not");
}

}  // namespace

struct MicroBatcher::State {
  State(const std::vector<RawColumn>& columns, Device home, MicroOptions options,
        const CollateOptions& collate, Runtime& host, Runtime& data)
      : collator(cpu_backend().outline_step(host, columns, home, options.plan, collate)),
        survey(survey_or_explain(columns, options.plan, collate, data)),
        plan(collator, survey, std::move(options)),
        labels_in_step(plan.labels()),
        examples_in_step(plan.examples()) {}

  Collator collator;
  Survey survey;
  StepPlan plan;
  i64 labels_in_step;
  i64 examples_in_step;
  Device target{};
  std::array<i64, kMaxSequences> widths{};  // Of the sequences that came as matrices.
  SentCopy sent_plan;

  // Parts that were collated along with an earlier one, and have not been handed out.
  struct Ahead {
    BatchOfRun next{};
    u32 part = 0;
    const void* stream = nullptr;
  };

  std::mutex mutex;  // For the next two. As in SentCopy, no memory of a runtime is dropped under it.
  Ahead ahead;
  std::array<std::shared_ptr<const Inverse>, kMaxSequences + 1> inverses;

  Survey survey_or_explain(const std::vector<RawColumn>& columns, const PlanOptions& options,
                           const CollateOptions& collate, Runtime& data) {
    refuse_capture(data, "micro_batches", "call it outside the graph");
    std::optional<Survey> found = backend_for(data).survey_step(data, collator, options);
    if (!found) explain_fault(columns, options, collate, data);
    return std::move(*found);
  }

  Ahead exchange_ahead(Ahead other) {
    const std::scoped_lock lock(mutex);
    std::swap(ahead, other);
    return other;
  }

  // Takes as many of the parts from `first` to `end` as one launch can, and tells their size.
  BatchBound add_parts(RunBuilder& builder, u32 first, u32 end) const {
    BatchBound size;
    for (u32 part = first; part < end; ++part) {
      BatchCounts counts = plan.counts(part);
      counts.labels_in_step = labels_in_step;
      counts.examples_in_step = examples_in_step;
      if (!builder.add(plan.matrices(part), counts)) break;
      size.add(plan.matrices(part));
    }
    if (collator.contents->spec.host_lengths)
      builder.add_host_lengths([&](u32 sequence, u32 slot) { return plan.length_in_slot(sequence, slot); });
    return size;
  }

  std::shared_ptr<const Run> collate_in_place(u32 first, u32 end, Runtime& runtime) {
    const Array<const u32> table = sent_plan.of(plan.table(), runtime);
    if (target.cuda) {  // The survey has waited, so any stream may read these. Its work may outlast them.
      for (const ColumnUse& use : collator.contents->columns)
        runtime.share_with_stream(use.column->shards.front().values);
      collator.storage.share_with_stream(runtime);
    }
    RunBuilder builder(collator.spec(), plan.arrangement(table.data()));
    add_parts(builder, first, end);
    return collate_run(collator, collator.sources, std::move(builder), runtime);
  }

  // One copy carries the parts' tokens, narrow and without padding, and their share of the plan.
  std::shared_ptr<const Run> upload_and_collate(u32 first, u32 end, Runtime& gpu) const {
    RunBuilder builder(collator.spec(), plan.arrangement(plan.table().data()));
    ExcerptWriter writer(collator);
    const std::size_t bytes = writer.bytes(add_parts(builder, first, end));
    const Buffer pinned = gpu.allocate_pinned(bytes);
    const Buffer excerpt = gpu.allocate(bytes, "a part's tokens");
    Sources sources;
    gpu.start_upload(excerpt, pinned,
                     writer.write(builder.arrangement(), sources, pinned.data, excerpt.data));
    return collate_run(collator, sources, std::move(builder), gpu);
  }
};

MicroBatcher::MicroBatcher(const std::vector<RawColumn>& columns, Device home, MicroOptions options,
                           const CollateOptions& collate, Device target, int threads,
                           const MakeRuntime& runtime_for) {
  check_micro_options(options, collate);
  if (home.cuda && home != target) {
    refuse("the data is on cuda:", home.index,
           ", so its parts are made there; leave device out, or move the data");
  }
  HeapRuntime host(threads);
  const std::shared_ptr<Runtime> gpu = home.cuda ? runtime_for(home) : nullptr;
  state_ = std::make_unique<State>(columns, home, std::move(options), collate, host, home.cuda ? *gpu : host);
  state_->target = target;
  for (u32 i = 0; i < state_->collator.schema.size(); ++i) {
    const RawColumn& raw =
        *std::ranges::find(columns, state_->collator.schema.sequences[i].ids->name, &RawColumn::name);
    state_->widths[i] = raw.bounds ? raw.width : raw.values.shape[1];
  }
  cpu_backend().warn_of_stray_columns(host, state_->collator.schema, state_->survey.ranges,
                                      state_->collator.warnings);
}

MicroBatcher::~MicroBatcher() = default;

RankCounts MicroBatcher::own_counts() const {
  return {size(), state_->plan.labels(), state_->plan.examples()};
}

void MicroBatcher::agree(std::span<const i64> counts) {
  const RankCounts own = own_counts();
  RankCounts all{};
  bool has_own = false;
  for (std::size_t at = 0; at + own.size() <= counts.size(); at += own.size()) {
    const std::span<const i64> rank = counts.subspan(at, own.size());
    if (std::ranges::equal(rank, kRankFailed)) {
      throw std::runtime_error(text("snugbatch: micro_batches failed on rank ", at / own.size(),
                                    " of the group, whose own error says why"));
    }
    has_own |= std::ranges::equal(rank, own);
    all = {std::max(all[0], rank[0]), all[1] + rank[1], all[2] + rank[2]};
  }
  if (!has_own || counts.size() % own.size() != 0)
    refuse("all_gather must return the ", own.size(),
           " numbers of every rank, this one included, one rank after the other");
  require_within("the most parts of any rank", all[0], 0, kMaxExamples);
  state_->plan.make_at_least(all[0]);
  state_->labels_in_step = all[1];
  state_->examples_in_step = all[2];
}

Device MicroBatcher::target() const { return state_->target; }

const BatchSpec& MicroBatcher::spec() const { return state_->collator.contents->spec; }

const std::vector<std::string>& MicroBatcher::warnings() const { return state_->collator.warnings; }

i64 MicroBatcher::size() const { return state_->plan.size(); }

i64 MicroBatcher::labels_in_step() const { return state_->labels_in_step; }

i64 MicroBatcher::examples_in_step() const { return state_->examples_in_step; }

i64 MicroBatcher::truncated_tokens() const { return state_->plan.truncated_tokens(); }

BatchOfRun MicroBatcher::part(i64 index, Runtime& target) const {
  State& s = *state_;
  if (index < 0 || index >= size())
    throw std::out_of_range(text("snugbatch: part ", index, " was asked for, but there are ", size()));
  const auto part = static_cast<u32>(index);
  const State::Ahead ahead = s.exchange_ahead({});
  const bool in_turn = ahead.part == part && (ahead.next.run == nullptr || ahead.stream == target.stream());
  BatchOfRun batch = in_turn ? ahead.next : BatchOfRun{};
  if (batch.run == nullptr) {
    refuse_capture(target, "a part", "take it outside the graph");
    const u32 end = in_turn ? s.plan.size() : part + 1;  // Out of turn, the next would be made in vain.
    batch.run = s.collator.corpus->device == s.target ? s.collate_in_place(part, end, target)
                                                      : s.upload_and_collate(part, end, target);
  }
  const bool more = batch.index + 1 < batch.run->batches.size();
  s.exchange_ahead({more ? BatchOfRun{batch.run, batch.index + 1} : BatchOfRun{}, (part + 1) % s.plan.size(),
                    target.stream()});
  return batch;
}

std::shared_ptr<const Inverse> MicroBatcher::inverse(std::optional<std::size_t> sequence) const {
  State& s = *state_;
  const std::scoped_lock lock(s.mutex);
  std::shared_ptr<const Inverse>& known = s.inverses[sequence.value_or(kMaxSequences)];
  if (known == nullptr) known = make_inverse(s.plan, spec(), sequence, s.widths[sequence.value_or(0)]);
  return known;
}

}  // namespace snugbatch::detail

#include "loader/planning.hpp"

#include "loader/held_pieces.hpp"
#include "loader/sizes.hpp"

namespace snugbatch::detail {

Planning::Planning(Collator collator, PlanOptions options, MakeRuntime runtime_for)
    : collator_(std::move(collator)), options_(std::move(options)), runtime_for_(std::move(runtime_for)) {
  const auto home = runtime_for_(collator_.corpus->device);
  if (!is_mix(options_)) {
    planner_ = std::make_shared<Planner>(backend_for(*home).make_planner(*home, collator_, options_, {}));
    return;
  }
  mixer_ = std::make_shared<Mixer>(collator_, options_, *home);
  planner_ = {mixer_, &mixer_->planner()};
}

u32 Planning::batches(const std::vector<double>& weights) const {
  return mixer_ ? mixer_->batches(weights) : planner_->setup.batches;
}

PlannedEpoch Planning::plan_whole(const EpochStart& start, std::span<const LoaderState::Stretch> progress,
                                  Walk& end, Runtime& home, std::vector<Buffer> spare) const {
  if (!mixer_) {
    // A resume deals the earlier stretches again, and those may have had other world sizes.
    i64 most_ranks = options_.world_size;
    for (const LoaderState::Stretch& stretch : progress)
      most_ranks = std::max(most_ranks, stretch.world_size);
    return {planner_, backend_for(home).draw_plan(home, *planner_, start.number,
                                                  deals_by_cost(options_, most_ranks), std::move(spare))};
  }
  spare.clear();
  const auto host = runtime_for_({});
  mixer_->count_batches(start.weights, *host);
  Mixer::Epoch drawn = mixer_->plan(start.number, start.weights, start.walk, *host);
  end = std::move(drawn.end);
  return finish_plan(*planner_, std::move(drawn.plan), epoch_key(options_.seed, start.number), home);
}

PlannedEpoch Planning::plan_rest(const Planning& before, const Epoch& epoch, u64 key, Runtime& home) const {
  const HostLengths lengths = mixer_ ? mixer_->lengths() : HostLengths(collator_, options_, home);
  PieceList rest = list_unseen(epoch, before.options_, lengths, options_, home);
  if (planner_->setup.buckets.empty())
    return {planner_, {.key = epoch.plan().key}};  // The new sizes drop everything.
  // Only fixed shapes must keep to the bounds of the loader's whole epochs.
  const BatchBound most =
      options_.fixed_shapes ? planner_->largest_batch() : BatchBound{kNotFound, kNotFound};
  const auto host = runtime_for_({});
  return finish_plan(*planner_, plan_list({planner_.get(), host.get(), key, most}, std::move(rest)),
                     epoch.plan().key, home);
}

std::unique_ptr<Planning> Planning::resized(const Fingerprint& sizes) const {
  PlanOptions options = with_sizes(options_, sizes);
  Collator collator = collator_;
  limit_sequences(collator.sources.sequences, collator.schema, options);
  return std::make_unique<Planning>(std::move(collator), std::move(options), runtime_for_);
}

// After a resize, the epoch is planned as it was at first. What that left unseen is planned with the next
// sizes, and so on.
std::unique_ptr<StartedEpoch> Planning::plan(EpochStart start, Runtime& home,
                                             std::vector<Buffer> spare) const {
  Walk end;
  std::unique_ptr<Planning> before;
  std::optional<Epoch> epoch;
  const auto plan_with = [&](const Planning& planning, std::span<const LoaderState::Stretch> progress,
                             std::size_t turn) {
    return before
               ? planning.plan_rest(*before, *epoch, draw(key_for(Use::trial, epoch->plan().key), turn), home)
               : planning.plan_whole(start, progress, end, home, std::move(spare));
  };
  for (std::size_t i = 0; i < start.resizes.size(); ++i) {
    const auto& [sizes, progress] = start.resizes[i];
    std::unique_ptr<Planning> planning = resized(sizes);
    PlannedEpoch planned = plan_with(*planning, progress, i);
    epoch.emplace(std::move(planned), progress, home);
    before = std::move(planning);
  }
  PlannedEpoch planned = plan_with(*this, start.earlier, start.resizes.size());
  Epoch dealt(std::move(planned), start.earlier, home);
  return std::make_unique<StartedEpoch>(std::move(start), std::move(end), std::move(dealt));
}

Report Planning::report(const StartedEpoch& started, i64 epoch) const {
  Report report = started.epoch.report();
  const std::vector<NamedSource>& sources = collator_.corpus->sources;
  const std::vector<SequenceSpec>& sequences = collator_.contents->spec.sequences;
  for (u32 i = 0; sequences.size() > 1 && i < sequences.size(); ++i)
    report.sequences[sequences[i].name] = started.epoch.report_sequence(i);
  const bool has_own_pieces = started.epoch.planned().listed || crops(options_);
  if (sources.empty() && !has_own_pieces) return report;
  const auto home = runtime_for_(collator_.corpus->device);
  collator_.share_with_stream(*home);
  const HeldPieces held(started.epoch, *home);
  if (has_own_pieces) {
    if (!collator_.schema.makes_target) report.unlabelled_examples = held.count_unlabelled();
    report.cut_positions = backend_for(*home).count_plan_positions(*home, collator_, started.epoch.plan());
  }
  std::optional<HostLengths> lengths;
  if (piece_multiple(options_) > 1) lengths.emplace(collator_, options_, *home);
  const std::vector<SourceReport> given = held.by_source(sources, lengths);
  const std::vector<i64> chosen = count_by_source(sources, options_.indices);
  for (u32 i = 0; i < sources.size(); ++i) {
    SourceReport& own = report.sources[sources[i].name] = given[i];
    const double each_epoch = chosen[i] > 0 ? 1 : 0;
    own.passes = mixer_ ? mixer_->passes(started.end, i) - mixer_->passes(started.start.walk, i) : each_epoch;
    own.total_passes = mixer_ && !options_.same_every_epoch ? mixer_->passes(started.end, i)
                                                            : own.passes * static_cast<double>(epoch + 1);
  }
  return report;
}

}  // namespace snugbatch::detail

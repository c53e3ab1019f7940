#include "mix/mixer.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <ranges>

#include "mix/laps.hpp"
#include "mix/weights.hpp"

namespace snugbatch::detail {
namespace {

constexpr i64 kNoLimit = std::numeric_limits<i64>::max();

struct Attempt {
  ListPlan plan;
  std::vector<Cursor> end;
  i64 cells = 0;
};

// The most batches that splitting can make of a plan.
u32 most_batches(const ListPlan& plan, const PlanSetup& setup) {
  return setup.options.drop_last && setup.tiles.empty() ? plan.batches() : plan.rows();
}

// Four standard deviations above the mean, so that hardly any epoch needs more. In whole numbers, since ranks
// must agree.
u64 upper_bound(std::span<const u32> counts) {
  const u64 trials = counts.size();
  const u64 sum = std::reduce(counts.begin(), counts.end(), u64{0});
  u128 squares = 0;  // Times the square of `trials`.
  for (const u32 count : counts) {
    const u64 distance = greater(count * trials, sum) - lesser(count * trials, sum);
    squares += u128{distance} * distance;
  }
  const u128 margin_squared = 16 * squares / greater<u64>(trials - 1, 1);
  const u64 margin = *std::ranges::partition_point(std::views::iota(u64{0}, u64{1} << 40),
                                                   [&](u64 x) { return u128{x} * x < margin_squared; });
  return divide_up(sum + margin, trials);
}

}  // namespace

// Draws and plans one epoch at any size.
class Mixer::Drawer {
 public:
  Drawer(const Mixer& mixer, i64 epoch, std::span<const u64> shares, const Walk& walk, Runtime& host)
      : mixer_(mixer),
        setup_(mixer.planner_.setup),
        shares_(shares),
        walk_(walk),
        host_(host),
        key_(key_for(Use::order, epoch_key(setup_.options.seed, epoch))) {}

  [[nodiscard]] Attempt attempt(i64 size, i64 most_cells = kNoLimit) const {
    Draw draw = draw_sources(mixer_.rules(), shares_, walk_.cursors, size, most_cells);
    PieceList pieces = list_in_laps(draw, mixer_.lengths(), setup_.options, key_);
    draw.sources.clear();
    draw.memory.reset();
    const BatchBound most = mixer_.planner_.largest_batch();
    return {plan_list({&mixer_.planner_, &host_, key_, most}, std::move(pieces)), std::move(draw.end),
            draw.cells};
  }

  // The draw nearest to `size` that makes `batches`, with its own size.
  [[nodiscard]] std::pair<Attempt, i64> fit(i64 size, u32 batches) const {
    Attempt first = attempt(size);
    const int side = compare(first, batches);
    if (side == 0 || batches == 0) return {std::move(first), size};
    const i64 step = std::max<i64>(size / batches, 1);
    first = {};

    // Sizes that give too few batches and too many. A size of -1 stands for a draw of nothing.
    i64 low = side < 0 ? size : -1;
    i64 high = side < 0 ? kNoLimit : size;
    for (i64 reach = step; high - 1 > low; reach = std::min(2 * reach, kMaxEpochSize)) {
      const i64 middle = high == kNoLimit
                             ? low + reach
                             : (low < 0 ? std::max<i64>(high - reach, 0) : std::midpoint(low, high));
      Attempt next = attempt(middle);
      const int own = compare(next, batches);
      if (own == 0) return {std::move(next), middle};
      (own < 0 ? low : high) = middle;
    }
    return {fit_by_cells(high, batches), high};
  }

 private:
  [[nodiscard]] int compare(const Attempt& attempt, u32 batches) const {
    if (attempt.plan.batches() > batches) return 1;
    return most_batches(attempt.plan, setup_) < batches ? -1 : 0;
  }

  // For a last example that alone makes several batches too many, or for a long run that counts for nothing.
  // The draw stops early, and the sources stay owed the rest.
  [[nodiscard]] Attempt fit_by_cells(i64 size, u32 batches) const {
    i64 low = 1;  // This fits one batch.
    i64 high = attempt(size).cells;
    while (high - 1 > low) {
      const i64 middle = std::midpoint(low, high);
      (compare(attempt(size, middle), batches) > 0 ? high : low) = middle;
    }
    Attempt fewer = attempt(size, low);
    // `drop_last` allows no filler, and drops the surplus instead.
    return compare(fewer, batches) < 0 && setup_.options.drop_last ? attempt(size, high) : std::move(fewer);
  }

  const Mixer& mixer_;
  const PlanSetup& setup_;
  std::span<const u64> shares_;
  const Walk& walk_;
  Runtime& host_;
  u64 key_;
};

Mixer::Mixer(const Collator& collator, const PlanOptions& options, Runtime& home)
    : collator_(&collator),
      members_(collator, options, home),
      census_(take_census(members_, collator, options)) {
  if (!options.weights.empty()) first_weights_ = order_weights(options.weights, *collator.corpus);
  PlanOptions of_specimens = options;
  of_specimens.indices = census_.specimens;
  planner_ = backend_for(home).make_planner(home, collator, std::move(of_specimens), census_.sizes);
  check_weights(first_weights_);
  for (Bucket& bucket : planner_.setup.buckets) {
    bucket.count = kMaxExamples;
    bucket.largest_sizes = u64{bucket.rows} * std::ranges::max(bucket.longest);
  }
  std::visit(
      [&](auto& layout) { layout.allow_repeats(planner_.setup, census_.shortest, members_.sources()); },
      planner_.layout);
  epoch_size_ = options.epoch_size.value_or(std::reduce(census_.totals.begin(), census_.totals.end()));
  require_within("epoch_size, which is the corpus's total by default,", epoch_size_, 1, kMaxEpochSize);
}

std::vector<u64> Mixer::shares(std::span<const double> weights) const {
  const CorpusData& corpus = *collator_->corpus;
  if (weights.empty())
    return make_shares(std::vector<double>(census_.totals.begin(), census_.totals.end()), corpus);
  if (weights.size() != corpus.sources.size())
    refuse("the state has ", weights.size(), " weights, but the corpus has ", corpus.sources.size(),
           " sources");
  return make_shares(weights, corpus);
}

void Mixer::check_weights(std::span<const double> weights) const {
  if (!weights.empty()) std::ignore = shares(weights);
  require_something_to_draw(weights, census_.totals, *collator_->corpus, planner_.setup.options.weigh_by);
}

void Mixer::check(const Walk& walk) const {
  if (walk.cursors.size() != members_.sources())
    refuse("the state's walk has ", walk.cursors.size(), " sources, but the corpus has ", members_.sources());
  require_within("the lag in the state's walk", walk.lag, -kMaxEpochSize, kMaxEpochSize);
  constexpr i64 kMostOwed = kMaxEpochSize << kFractionBits;
  for (u32 source = 0; source < members_.sources(); ++source) {
    const Cursor& cursor = walk.cursors[source];
    require_within("a count of examples in the state's walk", cursor.drawn, 0,
                   members_.count(source) > 0 ? kNoLimit / 2 : 0);
    require_within("an amount in the state's walk", cursor.owed, -kMostOwed, kMostOwed);
    require_within("a count of tokens in the state's walk", cursor.skip, 0, kMaxStoredLength);
    if (cursor.skip > 0 && !may_stand_at(rules(), source, cursor))
      refuse("the state's walk is damaged: no part of an example ends after ", cursor.skip, " tokens");
  }
}

double Mixer::passes(const Walk& walk, u32 source) const {
  const Cursor& cursor = walk.cursors[source];
  const double part =
      cursor.skip == 0 ? 0 : static_cast<double>(cursor.skip) / example_at(rules(), source, cursor).length;
  return (static_cast<double>(cursor.drawn) + part) / greater(members_.count(source), 1U);
}

void Mixer::count_batches(const std::vector<double>& weights, Runtime& host) {
  check_weights(weights);  // First, since a NaN would pass for any key of the map.
  if (batches_.contains(weights)) return;
  const std::vector<u64> own = shares(weights);
  const PlanSetup& setup = planner_.setup;
  std::vector<u32> counts;
  u64 most = 0;
  Walk walk = start();
  // The larger the epoch, the dearer a trial and the steadier the count.
  for (std::size_t trials = 1; counts.size() < trials;) {
    Attempt trial = Drawer(*this, std::ssize(counts), own, walk, host).attempt(epoch_size_);
    counts.push_back(trial.plan.batches());
    most += most_batches(trial.plan, setup);
    walk.cursors = std::move(trial.end);
    if (counts.size() == 1 && !setup.options.same_every_epoch)
      trials = trial.plan.pieces.size() < (1U << 18) ? 9 : 3;
  }
  // If batches cannot be split that far, the epochs' ends move instead, in both directions.
  const u64 usual_most = (most + (counts.size() / 2)) / counts.size();
  const u64 least = setup.options.drop_last && usual_most == 0 ? 0 : 1;
  batches_[weights] = static_cast<u32>(std::max(std::min(upper_bound(counts), usual_most), least));
}

Mixer::Epoch Mixer::plan(i64 epoch, const std::vector<double>& weights, const Walk& walk,
                         Runtime& host) const {
  const std::vector<u64> own = shares(weights);
  const i64 lag = std::clamp(walk.lag, -epoch_size_ / 4, epoch_size_ / 4);
  // A source is owed at most an example, and what an epoch that stopped early did not draw. A damaged state
  // may claim any amount, and a draw takes memory for all of it. It is not refused, since a resize can lower
  // this bound.
  const i64 most_owed = lesser((2 * epoch_size_) + census_.largest_amount, kMaxEpochSize) << kFractionBits;
  Walk from = walk;
  for (Cursor& cursor : from.cursors) cursor.owed = std::clamp(cursor.owed, -most_owed, most_owed);
  auto [fitted, size] = Drawer(*this, epoch, own, from, host).fit(epoch_size_ + lag, batches(weights));
  set_batch_count(fitted.plan, planner_.setup.budget, batches(weights));
  return {std::move(fitted.plan),
          {std::move(fitted.end), std::clamp(epoch_size_ + lag - size, -epoch_size_, epoch_size_)}};
}

}  // namespace snugbatch::detail

#include "runs/training.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "runs/jobs.hpp"
#include "support/context.hpp"
#include "support/feature_recipe.hpp"
#include "support/oracle.hpp"
#include "support/refusals.hpp"
#include "support/require.hpp"

namespace snugbatch::test {
namespace {

/// How often each token has come. An example that is not cut counts as one token, and so does an empty one.
class Ledger {
 public:
  explicit Ledger(const Recipe& recipe) : cuts_(cuts(recipe.plan)) {
    const TableColumn& ids = *sequences_of(recipe).front().column;
    for (const Int example : chosen_examples(recipe))
      counts_[example].resize(cuts_ ? std::max<Int>(ids.length(example), 1) : 1);
  }

  void add(Int example, const Ints& tokens) {
    require(counts_.contains(example), "example ", example, " was not asked for");
    for (const Int token : cuts_ && !tokens.empty() ? tokens : Ints{0}) ++counts_[example].at(token);
  }

  /// The least and the greatest count among these examples.
  [[nodiscard]] std::pair<Int, Int> range(const Ints& examples) const {
    Ints all;
    for (const Int example : examples)
      all.insert(all.end(), counts_.at(example).begin(), counts_.at(example).end());
    return {all.empty() ? 0 : std::ranges::min(all), largest(all)};
  }

 private:
  bool cuts_;
  std::map<Int, Ints> counts_;
};

/// What one epoch's batches held.
struct Seen {
  std::map<std::string, Int> tokens;  // By sequence.
  Int repeated = 0;
  Int labels = 0;
};

class Training {
 public:
  Training(Recipe recipe, Random& random, at::Device device, bool mixed)
      : random_(random),
        device_(device),
        recipe_(std::move(recipe)),
        ledger_(recipe_),
        corpus_(make_sources()),
        loaders_(random.between(0, 2)) {
    if (mixed) mix();
  }

  void run() {
    start_job(std::nullopt);
    for (Int job = 0; job < 4 && ranks_.front().size() > 0; ++job) {
      take_rounds(random_.between(0, std::min<Int>(ranks_.front().size() * 3 / 2, 40)));
      if (is_mix() && random_.chance(0.3)) change_weights();
      kill_and_resume();
    }
    // Resized plans have reports of their own, so the last epoch is a whole one.
    for (const Int end = ranks_.front().epoch() + 2;
         ranks_.front().size() > 0 && ranks_.front().epoch() < end;)
      take_rounds(1);
    if (ranks_.front().size() == 0 || recipe_.plan.drop_last) return;
    check_totals();
    check_report(seen_.rbegin()->second);
  }

 private:
  [[nodiscard]] bool is_mix() const { return !recipe_.plan.weights.empty(); }
  [[nodiscard]] Int examples() const { return recipe_.table.front().examples(); }

  Corpus make_sources() {
    // A slice of padded data could be refused for a mask of zeros alone.
    const bool padded =
        std::ranges::any_of(recipe_.table, [](const TableColumn& each) { return !each.pad_before.empty(); });
    Ints ends = {0, examples()};
    for (Int more = padded ? 0 : random_.between(0, 3); more > 0; --more)
      ends.push_back(random_.between(0, examples()));
    ends = sorted(ends);
    Ints sizes;
    for (std::size_t i = 1; i < ends.size(); ++i) {
      sizes.push_back(ends[i] - ends[i - 1]);
      source_of_.resize(ends[i], std::ssize(sizes) - 1);
    }
    given_.resize(sizes.size());
    due_.resize(sizes.size());
    return in_sources(recipe_.table, sizes);
  }

  /// Those of a source that are not dropped for their length.
  [[nodiscard]] Ints members(Int source) const {
    std::set<Int> kept;
    for (const Piece piece : pieces_of(recipe_)) {
      if (source_of_[piece.example] == source) kept.insert(piece.example);
    }
    return {kept.begin(), kept.end()};
  }

  /// In the unit of the weights. For labels it is only whether the example counts.
  [[nodiscard]] Int amount(Int example) const {
    if (recipe_.plan.weigh_by != WeighBy::tokens) return 1;
    Int tokens = 0;
    for (const Sequence& sequence : sequences_of(recipe_)) {
      if (sequence.is_made()) continue;
      tokens +=
          cuts(recipe_.plan) ? sequence.column->length(example) : sequence.kept(recipe_.plan, {example});
    }
    return tokens;
  }

  /// Empty if no source has anything to give.
  Weights random_weights() {
    Weights weights;
    double total = 0;
    for (Int source = 0; source < std::ssize(given_); ++source) {
      const Ints own = members(source);
      const bool gives = std::ranges::any_of(own, [&](Int example) { return amount(example) > 0; });
      total += weights[std::to_string(source)] = gives ? random_.pick({0.0, 0.1, 1.0, 1.0, 2.5}) : 0;
    }
    return total > 0 ? weights : Weights{};
  }

  void mix() {
    PlanOptions& plan = recipe_.plan;
    plan.weights = random_weights();
    if (plan.weights.empty()) plan.weigh_by = WeighBy::tokens;
    if (plan.weights.empty()) return;
    Int total = 0;
    for (const Int example : chosen_examples(recipe_)) total += amount(example);
    if (random_.chance(0.7)) plan.epoch_size = random_.between(1, 2 * total);
    weights_ = {{0, plan.weights}};
  }

  void change_weights() {
    const Weights weights = random_weights();
    if (weights.empty()) return;
    for (Loader& loader : ranks_) loader.set_weights(weights);
    twin_->set_weights(weights);
    const LoaderState state = ranks_.front().state_dict();
    weights_[state.epoch + (state.progress.empty() && state.resizes.empty() ? 0 : 1)] = weights;
  }

  /// With the same outcome for each example that is too long, so that the ledger's examples stay the same.
  void change_sizes() {
    Recipe changed = recipe_;
    PlanOptions& plan = changed.plan;
    if (plan.batch_size) plan.batch_size = plan.batch_size_multiple_of * random_.between(1, 9);
    if (plan.max_tokens) plan.max_tokens = std::max<Int>(*plan.max_tokens * random_.between(1, 8) / 3, 1);
    for (auto& [name, cells] : plan.max_tokens_by_sequence)
      cells = std::max<Int>(cells * random_.between(1, 8) / 3, 1);
    for (Int& size : plan.bucket_batch_sizes) size = random_.between(1, 9);
    if (cuts(plan) && random_.chance(0.7))
      plan.max_length = with_gap(plan, random_.between(1, 2 * *sequences_of(recipe_).front().limit));
    if (plan.context_size > 1 && (has_budget(plan) || has_buckets(plan) || plan.layout == Layout::padded)) {
      plan.max_tokens_by_sequence = recipe_.plan.max_tokens_by_sequence;
      plan.max_tokens = recipe_.plan.max_tokens;
      plan.max_length = recipe_.plan.max_length;
    }
    if (is_accepted(changed) && fits(changed)) recipe_ = std::move(changed);
  }

  [[nodiscard]] Loader make_rank(Int process, at::Device device, bool streamed) const {
    PlanOptions plan = on_rank(recipe_.plan, process / recipe_.plan.context_size, recipe_.plan.world_size);
    plan.context_rank = process % plan.context_size;
    if (streamed) return {corpus_, plan, recipe_.collate, {.device = device, .stream_bytes = Int{1} << 40}};
    return {corpus_.to(device), plan, recipe_.collate};
  }

  void start_job(const std::optional<LoaderState>& state) {
    ranks_.clear();
    for (Int rank = 0; rank < recipe_.plan.world_size * recipe_.plan.context_size; ++rank)
      ranks_.push_back(make_rank(rank, device_, /*streamed=*/loaders_++ % 3 == 0));
    for (Loader& loader : ranks_) {
      if (state) loader.load_state_dict(*state, {.resize = true});
    }
    // A copy on the CPU, which has only the state and its own steps to go by.
    twin_.emplace(make_rank(0, at::kCPU, /*streamed=*/false));
    if (recipe_.plan.seed % 2 == 1) detail::use_plain_collator(*twin_);
    twin_->load_state_dict(ranks_.front().state_dict());
    shapes_.clear();
  }

  void kill_and_resume() {
    const LoaderState state = ranks_.back().state_dict();
    require(state == ranks_.front().state_dict(), "the ranks' states differ");
    if (random_.chance(0.4)) {
      Loader survivor = std::move(ranks_.front());
      start_job(state);
      twin_.emplace(std::move(survivor));
      return;
    }
    const Recipe before = recipe_;
    if (random_.chance(0.5)) recipe_.plan.world_size = random_.between(1, 4);
    if (random_.chance(0.7)) change_sizes();
    try {
      start_job(state);
    } catch (const std::invalid_argument& error) {
      require(
          recipe_.plan.fixed_shapes && std::string(error.what()).find("shorter parts") != std::string::npos,
          error.what());
      recipe_ = before;
      start_job(state);
    }
  }

  /// The stored tokens of a part.
  [[nodiscard]] Int tokens_in(const HostBatch& host, std::size_t slot) const {
    const Sequence sequence = sequences_of(recipe_).front();
    Int tokens = host.lengths.at(sequence.name)[slot];
    if (const SpanCorruption* corruption = sequence.corruption) {
      const Ints labels = host["labels"].rows()[slot];
      const Int least = corruption->first_sentinel_id - corruption->num_sentinels;
      const Int spans = std::ranges::count_if(labels, [least](Int id) { return id > least; });
      tokens += host.lengths.at("labels")[slot] - (2 * (spans + 1));
    }
    // `attend_fillers` gives an empty example a length of 1.
    return std::min(tokens, sequence.column->length(host.example_ids[slot]));
  }

  std::vector<Piece> check_batch(const HostBatch& host) {
    const PlanOptions& plan = recipe_.plan;
    Placement placement = placement_of(recipe_, host);
    std::vector<Piece> pieces;
    for (std::vector<Piece>& row : placement) {
      for (Piece& piece : row) {
        if (cuts(plan))
          piece = {piece.example, 0, host.starts[pieces.size()], tokens_in(host, pieces.size())};
        pieces.push_back(piece);
      }
      require(std::ssize(row) <= plan.max_examples_per_row.value_or(std::ssize(row)), "too many in a row");
    }
    require_success(same(host, expected_batch(recipe_, placement, host).batch), "against the oracle");
    Ints shape;
    Int cells = 0;
    for (const Sequence& sequence : sequences_of(recipe_)) {
      shape.push_back(host[sequence.name].shape[1]);
      const Int own = std::ssize(placement) * shape.back();
      require(own <= plan_for(plan, sequence).max_tokens.value_or(own), sequence.name, " is over its budget");
      cells += own;
    }
    const Int units = plan.layout == Layout::flat ? host.num_examples : std::ssize(placement);
    require(units <= plan.batch_size.value_or(units) && cells <= plan.max_tokens.value_or(cells),
            "over the limits");
    Ints lists = {std::ssize(placement), std::ssize(host.example_ids)};
    if (host.tensors.contains("cu_seq_lens_q")) lists.push_back(host["cu_seq_lens_q"].shape[0]);
    if (plan.fixed_shapes && plan.bucket_batch_sizes.empty())
      require(shapes_.try_emplace(shape, lists).first->second == lists, "one bucket has two shapes");
    return pieces;
  }

  void take_rounds(Int count) {
    for (; count > 0; --count) {
      const Int size = ranks_.front().size();
      const LoaderState before = ranks_.front().state_dict();
      if (before.progress.empty() && before.resizes.empty()) left_ = size;
      if (!before.resizes.empty() || before.progress.size() > 1 || !same_division(before)) left_ = -1;
      take_round();
      const bool ended = ranks_.front().epoch() > before.epoch;
      if (left_ >= 0) require((--left_ == 0) == ended, "an epoch does not have size() batches");
      if (!recipe_.plan.drop_last && !recipe_.plan.largest_first) check_passes(1);
    }
  }

  [[nodiscard]] bool same_division(const LoaderState& state) const {
    return state.progress.empty() || state.progress.back().world_size == recipe_.plan.world_size;
  }

  /// That of the round just taken. It may be past the one that a state had, if a resize left nothing of that.
  [[nodiscard]] Int epoch_of_round() const {
    const LoaderState after = ranks_.front().state_dict();
    return after.epoch - (after.progress.empty() ? 1 : 0);
  }

  void take_round() {
    Int labels = 0;
    Int labels_in_step = 0;
    std::vector<HostBatch> shares;
    for (Loader& loader : ranks_) {
      shares.push_back(to_host(loader.next()));
      if (&loader == ranks_.data())
        require_success(same(shares.front(), to_host(twin_->next())), "against its twin");
      if (std::ssize(shares) < recipe_.plan.context_size) continue;
      const HostBatch host = join_shares(recipe_, std::exchange(shares, {}));
      const Int epoch = epoch_of_round();
      labels += host.num_labels;
      labels_in_step = host.labels_in_step;
      seen_[epoch].labels += host.num_labels;
      for (const Piece piece : check_batch(host)) enter(piece, epoch);
    }
    if (recipe_.plan.accumulation == 1) require_equal("labels_in_step", labels_in_step, labels);
  }

  void enter(Piece piece, Int epoch) {
    const Ints tokens = sequences_of(recipe_).front().new_tokens(recipe_.plan, piece);
    ledger_.add(piece.example, tokens);
    seen_[epoch].repeated += sequences_of(recipe_).front().kept(recipe_.plan, piece) - std::ssize(tokens);
    for (const Sequence& sequence : sequences_of(recipe_))
      seen_[epoch].tokens[sequence.name] += sequence.length(recipe_.plan, piece);
    if (!is_mix()) return;
    const bool by_parts = cuts(recipe_.plan) && recipe_.plan.weigh_by == WeighBy::tokens;
    const Int own = by_parts ? std::ssize(tokens) : (piece.start == 0 ? amount(piece.example) : 0);
    given_[source_of_[piece.example]] += own;
    const Weights& weights = std::prev(weights_.upper_bound(epoch))->second;
    double total = 0;
    for (const auto& [name, weight] : weights) total += weight;
    for (const auto& [name, weight] : weights)
      due_[std::stoi(name)] += static_cast<double>(own) * weight / total;
  }

  /// No token has come `most` times more than another of its source.
  void check_passes(Int most) const {
    for (Int source = 0; source < std::ssize(given_); ++source) {
      const auto [least, greatest] = ledger_.range(members(source));
      require(greatest - least <= most, "source ", source, " has tokens that came ", least, " and ", greatest,
              " times");
    }
  }

  void check_report(const Seen& seen) {
    const Report report = ranks_.front().report();
    Int tokens = 0;
    for (const auto& [name, own] : seen.tokens) {
      tokens += own;
      if (seen.tokens.size() > 1) require_equal("a sequence's tokens", report.sequences.at(name).tokens, own);
    }
    require_equal("report.tokens", report.tokens, tokens);
    require_equal("report.repeated_tokens", report.repeated_tokens, seen.repeated);
    if (recipe_.plan.overlong != Overlong::drop)
      require_equal("report.dropped_tokens", report.dropped_tokens, Int{0});
    SourceReport all;
    for (const auto& [name, source] : report.sources) {
      all.tokens += source.tokens;
      all.labels += source.labels;
    }
    require_equal("the sources' tokens", all.tokens, tokens);
    require_equal("the sources' labels", all.labels, seen.labels);
  }

  void check_totals() {
    check_passes(is_mix() ? 1 : 0);
    const Report report = ranks_.front().report();
    Int longest = 0;
    for (const Int example : chosen_examples(recipe_)) longest = std::max(longest, amount(example));
    for (Int source = 0; source < std::ssize(given_); ++source) {
      if (members(source).empty()) continue;
      const auto [least, greatest] = ledger_.range(members(source));
      const double passes = report.sources.at(std::to_string(source)).total_passes;
      require(static_cast<double>(least) <= std::ceil(passes) &&
                  std::floor(passes) <= static_cast<double>(least) &&
                  static_cast<double>(greatest) <= std::ceil(passes),
              "source ", source, " came ", least, " to ", greatest, " times in ", passes, " passes");
      if (recipe_.plan.weigh_by == WeighBy::labels) continue;  // mix_test.cpp has their shares.
      // Each change of weights starts from a total that was rounded to whole examples.
      require(std::abs(static_cast<double>(given_[source]) - due_[source]) <=
                  static_cast<double>(longest * std::ssize(weights_)),
              "source ", source, " gave ", given_[source], " of ", due_[source], ", and the longest has ",
              longest);
    }
  }

  Random& random_;
  at::Device device_;
  Recipe recipe_;
  Ledger ledger_;
  Ints source_of_;
  Ints given_;
  std::vector<double> due_;
  Corpus corpus_;
  Int loaders_;                     // Counts those that were made.
  std::map<Int, Weights> weights_;  // By the epoch from which they hold.
  std::map<Int, Seen> seen_;        // By epoch.
  std::vector<Loader> ranks_;
  std::optional<Loader> twin_;
  std::map<Ints, Ints> shapes_;  // By widths.
  Int left_ = -1;                // Rounds in the epoch, if size() says so.
};

}  // namespace

bool cuts(const PlanOptions& plan) {
  return plan.layout == Layout::concatenated || plan.overlong == Overlong::split;
}

// The concatenated layout has the packed one's limits.
bool is_accepted(Recipe recipe) {
  if (recipe.plan.layout == Layout::concatenated) {
    recipe.plan.layout = Layout::packed;
    recipe.plan.overlong = Overlong::split;
  }
  return reason_to_refuse(recipe).empty() && !may_be_refused(recipe);
}

void train(Recipe recipe, Random& random, at::Device device, bool mixed) {
  Training(std::move(recipe), random, device, mixed).run();
}

}  // namespace snugbatch::test

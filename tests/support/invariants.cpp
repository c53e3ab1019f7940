#include "support/invariants.hpp"

#include <algorithm>
#include <cmath>
#include <exception>
#include <limits>
#include <map>
#include <set>
#include <span>
#include <utility>

#include "support/oracle.hpp"
#include "support/require.hpp"

namespace snugbatch::test {
namespace {

constexpr Int kUnlimited = std::numeric_limits<Int>::max();

/// What the rules need to know of one batch.
struct Summary {
  const HostBatch* batch = nullptr;
  std::vector<Piece> pieces{};
  Ints lengths{};  // Of each piece's longest sequence.
  Ints widths{};   // By sequence.
  Int rows = 0;
  Int units = 0;   // What `batch_size` counts: rows, or examples when flat.
  Int filled = 0;  // Units that are not fillers.
  Int bucket = 0;  // Among given buckets.
  Ints labels{};   // Of each piece, if tokens have labels.

  [[nodiscard]] Int cells() const { return rows * sum(widths); }
};

class Checker {
 public:
  explicit Checker(const Recipe& recipe)
      : recipe_(recipe),
        sequences_(sequences_of(recipe)),
        plan_(sequences_.size() == 1 ? plan_for(recipe.plan, sequences_.front()) : recipe.plan),
        pieces_(pieces_of(recipe)) {
    for (const Sequence& sequence : sequences_) {
      own_plans_.push_back(plan_for(plan_, sequence));
      Int longest = 0;
      for (const Piece piece : pieces_) longest = std::max(longest, sequence.length(plan_, piece));
      longest_.push_back(longest);
    }
  }

  void check(const Epoch& epoch) {
    std::vector<Summary> batches;
    for (const HostBatch& batch : epoch.batches) {
      try {
        batches.push_back(check_against_oracle(batch));
        check_limits(batches.back());
        if (batch.num_examples == 0) continue;  // See check_rounds.
        check_widths(batches.back());
        if (plan_.fixed_shapes) check_fixed_shape(batches.back());
      } catch (const std::exception& error) {
        require(false, error.what(), " in batch ", &batch - epoch.batches.data(), " of examples ",
                testing::PrintToString(batch.example_ids));
      }
    }
    check_once_each(batches);
    check_batch_count(batches);
    check_rounds(batches);
    check_chosen_buckets(batches);
    check_order(batches);
    check_steps(epoch.batches);
    check_report(batches, epoch.report);
    check_unlabelled(batches, epoch.report);
    check_sequences(batches, epoch.report);
    check_padding(epoch.report);
    check_positions(batches, epoch.report);
  }

 private:
  [[nodiscard]] bool flat() const { return plan_.layout == Layout::flat; }
  [[nodiscard]] Int step_size() const { return plan_.accumulation * plan_.world_size; }
  [[nodiscard]] bool pads_to_bucket() const {
    return plan_.layout == Layout::padded && (plan_.pad_to_bucket || plan_.fixed_shapes);
  }

  /// The most units that the options allow in a bucket, budget aside.
  [[nodiscard]] Int unit_limit(Int bucket) const {
    const Ints& sizes = plan_.bucket_batch_sizes;
    const Int limit = plan_.batch_size.value_or(kUnlimited);
    if (sizes.empty()) return limit;
    return std::min(limit, plan_.num_buckets ? largest(sizes) : sizes[bucket]);
  }

  [[nodiscard]] bool knows_unit_limit() const {
    return !plan_.num_buckets || plan_.bucket_batch_sizes.empty();
  }

  [[nodiscard]] Int rows_within_budgets(const Ints& widths) const {
    Int rows = rows_within_budget(plan_, widths);
    for (std::size_t i = 0; i < widths.size(); ++i)
      rows = std::min(rows, rows_within_budget(own_plans_[i], {widths[i]}));
    return rows;
  }

  [[nodiscard]] Int full_units(const Summary& summary) const {
    const Int budget = flat() ? kUnlimited : rows_within_budgets(summary.widths);
    const Int units = std::min(unit_limit(summary.bucket), budget);
    return units < plan_.batch_size_multiple_of ? units : units - (units % plan_.batch_size_multiple_of);
  }

  [[nodiscard]] Summary check_against_oracle(const HostBatch& batch) const {
    const Placement placement = placement_of(recipe_, batch);
    const Expected expected = expected_batch(recipe_, placement, batch);
    const testing::AssertionResult result = same(batch, expected.batch);
    require(result, result.message());

    Summary summary{.batch = &batch, .rows = std::ssize(placement), .labels = expected.labels};
    for (const std::vector<Piece>& row : placement) {
      require(!row.empty() || plan_.fixed_shapes || placement.size() == 1, "a needless filler row");
      require(std::ssize(row) <= plan_.max_examples_per_row.value_or(kUnlimited), row.size(), " in a row");
      summary.pieces.insert(summary.pieces.end(), row.begin(), row.end());
      summary.filled += row.empty() ? 0 : 1;
    }
    for (const Piece piece : summary.pieces) summary.lengths.push_back(longest_of(plan_, sequences_, piece));
    for (const Sequence& sequence : sequences_) summary.widths.push_back(batch[sequence.name].shape[1]);
    summary.units = flat() ? batch.num_examples : summary.rows;
    if (flat()) summary.filled = summary.units;
    if (summary.pieces.empty()) return summary;
    summary.bucket = bucket_of(plan_, largest(summary.lengths));
    require_equal("the shortest example's bucket", bucket_of(plan_, std::ranges::min(summary.lengths)),
                  summary.bucket);
    return summary;
  }

  [[nodiscard]] Int expected_width(const Summary& summary, std::size_t index) const {
    const Sequence& sequence = sequences_[index];
    const PlanOptions& plan = own_plans_[index];
    const Ints& lengths = summary.batch->lengths.at(sequence.name);
    if (plan.layout == Layout::packed) return rounded_width(plan, sequence.limit.value_or(0));
    if (flat() && plan.fixed_shapes) {
      return plan.max_tokens.value_or(0) / plan.pad_to_multiple_of * plan.pad_to_multiple_of;
    }
    if (flat()) return rounded_width(plan, sum(lengths));
    if (!pads_to_bucket()) return rounded_width(plan, largest(lengths));
    if (plan.num_buckets) return rounded_width(plan, summary.widths[index]);  // See check_chosen_buckets.
    if (plan.buckets.empty()) return rounded_width(plan, longest_[index]);
    // Span corruption's end token may make a row one longer than `max_length`.
    Int width = bucket_width(plan, sequence, summary.bucket);
    for (const Piece piece : sequence.corruption != nullptr ? pieces_ : std::vector<Piece>{}) {
      if (bucket_of(plan, longest_of(plan, sequences_, piece)) == summary.bucket)
        width = std::max(width, rounded_width(plan, sequence.length(plan, piece)));
    }
    return width;
  }

  void check_widths(const Summary& summary) const {
    for (std::size_t i = 0; i < sequences_.size(); ++i) {
      require_equal("the width", summary.widths[i], expected_width(summary, i));
    }
  }

  void check_limits(const Summary& summary) const {
    const bool knows_bucket = !summary.pieces.empty();
    require(!knows_bucket || summary.units <= unit_limit(summary.bucket), summary.units,
            " rows are too many");
    const Int multiple = plan_.batch_size_multiple_of;
    require(summary.units < multiple || summary.units % multiple == 0, summary.units,
            " rows are no multiple");
    if (plan_.drop_last && knows_unit_limit() && unit_limit(summary.bucket) != kUnlimited) {
      require_equal("the rows under drop_last", summary.filled, full_units(summary));
    }
    if (has_budget(plan_)) check_budget(summary);
  }

  void check_budget(const Summary& summary) const {
    require(summary.cells() <= plan_.max_tokens.value_or(kUnlimited), summary.cells(),
            " cells are over budget");
    require(flat() || summary.rows <= rows_within_budgets(summary.widths), "the cost is over budget");
    const Int q = plan_.quadratic_length.value_or(0);
    Int cost = 0;  // Times q.
    for (std::size_t i = 0; flat() && i < sequences_.size(); ++i) {
      const Int budget = own_plans_[i].max_tokens.value_or(0);
      require(summary.widths[i] <= budget, sequences_[i].name, " is over its budget");
      if (!plan_.max_tokens) cost = 0;
      for (const Int length : summary.batch->lengths.at(sequences_[i].name))
        cost += (length * q) + (length * length);
      require(q == 0 || cost <= budget * q, "a cost of ", ratio(cost, q), " is over budget");
    }
  }

  void check_fixed_shape(const Summary& summary) {
    if (!flat() && knows_unit_limit()) require_equal("the fixed rows", summary.rows, full_units(summary));
    Rows shapes;
    for (const auto& [name, array] : summary.batch->tensors) shapes.push_back(array.shape);
    shapes.push_back({std::ssize(summary.batch->example_ids)});
    const Ints bucket = joined({summary.widths, {flat() ? 0 : summary.bucket}});
    require(fixed_shapes_.try_emplace(bucket, shapes).first->second == shapes, "one bucket has two shapes");
  }

  static std::vector<Piece> order_of(const std::vector<Summary>& batches) {
    std::vector<Piece> order;
    for (const Summary& batch : batches) order.insert(order.end(), batch.pieces.begin(), batch.pieces.end());
    for (Piece& piece : order) piece.crop = 0;
    return order;
  }

  void check_once_each(const std::vector<Summary>& batches) const {
    std::vector<Piece> seen = order_of(batches);
    std::vector<Piece> all = pieces_;
    std::ranges::sort(seen);
    std::ranges::sort(all);
    require(std::ranges::includes(all, seen), "an example is repeated, or was not asked for");
    if (!plan_.drop_last) require_equal("the number of pieces", seen.size(), all.size());
  }

  /// Where row counts alone cut the batches, their number follows.
  void check_batch_count(const std::vector<Summary>& batches) const {
    if (plan_.drop_last) require(std::ssize(batches) % step_size() == 0, "the last step is short");
    if (has_budget(plan_) || plan_.num_buckets || plan_.layout == Layout::packed) return;
    if (plan_.batch_size_multiple_of != 1) return;
    std::map<Int, Int> counts;
    for (const Piece piece : pieces_) ++counts[bucket_of(plan_, longest_of(plan_, sequences_, piece))];
    Int expected = 0;
    for (const auto& [bucket, count] : counts) {
      expected += (plan_.drop_last ? count : round_up(count, unit_limit(bucket))) / unit_limit(bucket);
    }
    if (plan_.drop_last) expected -= expected % step_size();
    require_equal("the number of batches", std::ssize(batches), round_up(expected, plan_.world_size));
  }

  /// Fillers come only once their round's batches are down to a row. Fixed shapes differ only at a bucket's
  /// edge.
  void check_rounds(const std::vector<Summary>& batches) const {
    for (Int first = 0; first < std::ssize(batches); first += plan_.world_size) {
      const auto round = std::span(batches).subspan(first, plan_.world_size);
      if (std::ranges::count(round, 0, &Summary::filled) == 0) continue;
      require(!plan_.drop_last, "a filler under drop_last");
      const Int most = std::ranges::max(round, {}, &Summary::filled).filled;
      require(most == 1, "a rank has a filler, and another ", most, " rows");
    }
    if (!plan_.fixed_shapes) return;
    std::set<Ints> all;
    Int edges = 0;
    for (Int first = 0; first < std::ssize(batches); first += plan_.world_size) {
      std::set<Ints> shapes;
      for (Int i = first; i < first + plan_.world_size; ++i) {
        shapes.insert(joined({{batches[i].rows}, batches[i].widths}));
      }
      edges += shapes.size() > 1 ? 1 : 0;
      all.merge(shapes);
    }
    const Int buckets = plan_.num_buckets.value_or(std::max<Int>(1, std::ssize(plan_.buckets)));
    require(std::ssize(all) <= buckets, all.size(), " shapes for ", buckets, " buckets");
    // An edge may run through a round of whole batches and one of split ones.
    require(edges <= 2 * (buckets - 1), edges, " rounds mix shapes, with ", buckets, " buckets");
  }

  /// The widths that `num_buckets` chose are few enough, as tight as can be, and part the lengths.
  void check_chosen_buckets(const std::vector<Summary>& batches) const {
    if (!plan_.num_buckets || !pads_to_bucket()) return;
    std::map<Ints, Ints> longest;  // By widths, then by sequence.
    std::map<Int, Ints> widths_by_length;
    for (const Summary& summary : batches) {
      Ints& known = longest.try_emplace(summary.widths, sequences_.size()).first->second;
      for (std::size_t i = 0; i < known.size(); ++i) {
        const Int width =
            rounded_width(own_plans_[i], largest(summary.batch->lengths.at(sequences_[i].name)));
        known[i] = std::max(known[i], width);
      }
      for (const Int length : summary.lengths) {
        const Ints& widths = widths_by_length.try_emplace(length, summary.widths).first->second;
        require(widths == summary.widths, "length ", length, " is in two buckets");
      }
    }
    require(std::ssize(longest) <= *plan_.num_buckets, longest.size(), " buckets are too many");
    Int before = 0;
    for (const auto& [length, widths] : widths_by_length) {
      require(std::exchange(before, largest(widths)) <= largest(widths), "buckets overlap at ", length);
    }
    if (plan_.drop_last) return;
    for (const auto& [widths, needed] : longest) require(widths == needed, "a bucket is needlessly wide");
  }

  /// In cells, or in what stands for them under `quadratic_length`.
  [[nodiscard]] Int cost_of(const Summary& summary) const {
    if (!plan_.quadratic_length) return summary.cells();
    Int cost = 0;
    for (std::size_t i = 0; i < sequences_.size(); ++i) {
      const Int reach = flat() ? summary.batch->max_length.at(sequences_[i].name) : summary.widths[i];
      cost += summary.rows * summary.widths[i] * (reach + *plan_.quadratic_length);
    }
    return cost;
  }

  void check_order(const std::vector<Summary>& batches) const {
    if (plan_.largest_first && !batches.empty()) {
      const auto costliest =
          std::ranges::max_element(batches, {}, [this](const Summary& summary) { return cost_of(summary); });
      require(costliest - batches.begin() < plan_.world_size, "the largest batch is not in the first round");
    }
    if (plan_.world_size > 1) return;  // Rounds of split batches come last, wherever those were cut.
    if (plan_.shuffle || plan_.largest_first || plan_.layout == Layout::packed) return;
    require(std::ranges::is_sorted(batches, {}, &Summary::bucket), "buckets are out of order");
    if (is_grouped(plan_)) {
      if (sequences_.size() == 1) check_shortest_first(batches);
    } else if (!plan_.num_buckets && !plan_.drop_last) {
      std::vector<Piece> expected = pieces_;
      std::ranges::stable_sort(expected, {}, [this](Piece piece) {
        return bucket_of(plan_, longest_of(plan_, sequences_, piece));
      });
      require(order_of(batches) == expected, "examples are not in input order");
    }
  }

  void check_shortest_first(const std::vector<Summary>& batches) const {
    Int longest = 0;
    for (const Summary& summary : batches) {
      for (const Int length : summary.lengths) {
        longest = std::max(longest, length);
        const double least_key = static_cast<double>(longest) * (1 - plan_.noise);
        const double greatest_key = static_cast<double>(length) * (1 + plan_.noise);
        require(least_key <= greatest_key + 1e-9, "noise cannot put ", longest, " before ", length);
      }
    }
  }

  void check_steps(const std::vector<HostBatch>& batches) const {
    for (Int first = 0; first < std::ssize(batches); first += step_size()) {
      const Int end = std::min(first + step_size(), std::ssize(batches));
      Int labels = 0;
      Int examples = 0;
      for (Int i = first; i < end; ++i) {
        labels += batches[i].num_labels;
        examples += batches[i].num_examples;
      }
      for (Int i = first; i < end; ++i) {
        require_equal("labels_in_step", batches[i].labels_in_step, labels);
        require_equal("examples_in_step", batches[i].examples_in_step, examples);
        require_equal("ends_step", batches[i].ends_step, i + plan_.world_size >= end);
      }
    }
  }

  /// What repeats and span corruption add to the stored tokens, before `drop_last`.
  [[nodiscard]] Int added_tokens() const {
    if (!repeats_tokens(plan_) && !sequences_.back().is_made()) return 0;
    Int added = 0;
    for (const Piece piece : pieces_) {
      for (const Sequence& sequence : sequences_) added += sequence.length(plan_, piece);
      added -= std::ssize(sequences_.front().new_tokens(plan_, piece));
    }
    return added;
  }

  void check_sequences(const std::vector<Summary>& batches, const Report& report) const {
    std::map<std::string, SequenceReport> seen;
    for (std::size_t i = 0; sequences_.size() > 1 && i < sequences_.size(); ++i) {
      SequenceReport& own = seen[sequences_[i].name];
      for (const Summary& summary : batches) {
        for (const Piece piece : summary.pieces) own.tokens += sequences_[i].length(plan_, piece);
        own.cells += summary.rows * summary.widths[i];
      }
      if (own.cells > 0) own.efficiency = ratio(own.tokens, own.cells);
    }
    require(report.sequences == seen, "report.sequences differs from the batches, in ", report);
  }

  void check_report(const std::vector<Summary>& batches, const Report& report) const {
    Report seen;
    std::set<Ints> shapes;
    for (const Summary& summary : batches) {
      seen.examples += std::ranges::count(summary.pieces, 0, &Piece::part);
      seen.tokens += summary.batch->num_tokens;
      seen.cells += summary.cells();

      shapes.insert(joined({{summary.rows}, summary.widths}));
    }
    require_equal("report.examples", report.examples, seen.examples);
    require_equal("report.batches", report.batches, std::ssize(batches));
    require_equal("report.tokens", report.tokens, seen.tokens);
    require_equal("report.cells", report.cells, seen.cells);
    require_equal("report.efficiency", report.efficiency,
                  seen.cells == 0 ? 1 : ratio(seen.tokens, seen.cells));
    require_equal("report.shapes", report.shapes, std::ssize(shapes));

    const Ints chosen = chosen_examples(recipe_);
    Int lost = -seen.tokens;
    for (const Sequence& sequence : sequences_) {
      for (const Int example : chosen) lost += sequence.is_made() ? 0 : sequence.column->length(example);
    }
    const Int added = added_tokens();
    lost += added;
    require_equal("report.repeated_tokens", report.repeated_tokens, repeats_tokens(plan_) ? added : 0);
    require_equal("report.dropped_examples", report.dropped_examples, std::ssize(chosen) - seen.examples);
    require_equal("dropped and truncated tokens", report.dropped_tokens + report.truncated_tokens, lost);
    if (plan_.overlong != Overlong::truncate) {
      require_equal("report.truncated_tokens", report.truncated_tokens, Int{0});
    } else if (!plan_.drop_last) {
      require_equal("report.dropped_tokens", report.dropped_tokens, Int{0});
    }
  }

  void check_unlabelled(const std::vector<Summary>& batches, const Report& report) const {
    std::map<Int, Int> labels;  // By example, over its parts and repeats.
    for (const Summary& summary : batches) {
      for (std::size_t i = 0; i < summary.labels.size(); ++i)
        labels[summary.pieces[i].example] += summary.labels[i];
    }
    const auto unlabelled = std::ranges::count_if(order_of(batches), [&](Piece piece) {
      return piece.part == 0 && labels.contains(piece.example) && labels.at(piece.example) == 0;
    });
    // The report counts before drop_last, so each piece that went may have changed the count by one.
    const Int dropped = std::ssize(pieces_) - std::ssize(order_of(batches));
    require(std::abs(report.unlabelled_examples - unlabelled) <= dropped, "report.unlabelled_examples is ",
            report.unlabelled_examples, ", expected ", unlabelled);
  }

  void check_padding(const Report& report) const {
    Int padding = 0;
    for (const Sequence& sequence : sequences_) {
      if (sequence.column->pad_before.empty() || sequence.is_made()) continue;
      for (const Int example : chosen_examples(recipe_))
        padding += sequence.column->pad_before[example] + sequence.column->pad_after[example];
    }
    require_equal("report.removed_padding", report.removed_padding, padding);
  }

  void check_positions(const std::vector<Summary>& batches, const Report& report) const {
    std::vector<Piece> pieces = pieces_;
    if (plan_.truncation_side == Side::random) {
      if (plan_.drop_last) return;  // The count includes crops that no batch shows.
      pieces.clear();
      for (const Summary& batch : batches)
        pieces.insert(pieces.end(), batch.pieces.begin(), batch.pieces.end());
    }
    Int cut = 0;
    for (const TableColumn& column : recipe_.table) {
      if (column.role != Role::position) continue;
      const Sequence& sequence = sequences_[sequence_of(sequences_, column.name)];
      for (const Piece piece : pieces) {
        const Ints entries = column.entries(piece.example);
        for (Int i = 0; i < (column.is_ragged() ? sequence.length(plan_, piece) : std::ssize(entries)); ++i) {
          const Int index = entries[column.is_ragged() ? sequence.source(plan_, piece, i) : i];
          cut += index >= 0 && !rank_of_position(recipe_, sequence, column, piece, index) ? 1 : 0;
        }
      }
    }
    require_equal("report.cut_positions", report.cut_positions, cut);
  }

  const Recipe& recipe_;
  std::vector<Sequence> sequences_;
  PlanOptions plan_;
  std::vector<PlanOptions> own_plans_;  // By sequence.
  std::vector<Piece> pieces_;
  Ints longest_;                       // By sequence.
  std::map<Ints, Rows> fixed_shapes_;  // By bucket, over all epochs.
};

}  // namespace

testing::AssertionResult follow_the_docs(const Recipe& recipe, const std::vector<Epoch>& epochs) {
  Checker checker(recipe);
  for (const Epoch& epoch : epochs) {
    try {
      require_equal("the epoch's length", epoch.batches.size(), epochs.front().batches.size());
      checker.check(epoch);
      if (recipe.plan.same_every_epoch) {
        const testing::AssertionResult result = same(epoch, epochs.front());
        require(result, "same_every_epoch: ", result.message());
      }
    } catch (const Violation& violation) {
      return testing::AssertionFailure()
             << violation.what() << ", epoch " << &epoch - epochs.data() << describe(recipe);
    }
  }
  return testing::AssertionSuccess();
}

}  // namespace snugbatch::test

// A list in the packed or concatenated layout: each lap's pieces fill rows, which are shuffled within the
// lap.
#include <algorithm>
#include <array>

#include "common/huge_pages.hpp"
#include "common/images.hpp"
#include "common/vectorised.hpp"
#include "mix/list_plan.hpp"

namespace snugbatch::detail {
namespace {

class RowPlanner {
 public:
  explicit RowPlanner(const ListRules& rules)
      : rules_(rules),
        options_(rules.options()),
        bucket_(rules.setup().buckets.front()),
        capacity_(static_cast<u32>(rules.setup().last_position) + 1),
        // Or `drop_last` would always take the same rows.
        shuffle_(options_.shuffle || options_.drop_last),
        most_slots_(static_cast<u32>(std::min(options_.max_examples_per_row.value_or(kNone),
                                              std::max<i64>(rules.most.pieces / bucket_.rows, 1)))) {
    plan_.row_slots = {0};
  }

  ListPlan pack_laps(PieceList pieces) && {
    plan_.pieces = std::move(pieces);
    reserve_huge(plan_.order, plan_.pieces.size());
    u32 begin = 0;
    for (const u32 end : plan_.pieces.lap_ends) pack_lap(std::exchange(begin, end), end);
    return cut();
  }

  // The last row of a lap stays open, and the next lap completes it.
  ListPlan concatenate_laps(const PieceList& whole) && {
    PieceList& cut_up = plan_.pieces = {.totals = whole.totals};
    const u64 most = whole.size() + (static_cast<u64>(whole.totals.tokens) / capacity_) + 2;
    check_piece_count(most);
    for (auto* each : {&cut_up.examples, &cut_up.skips, &cut_up.lengths, &plan_.order})
      reserve_huge(*each, most);
    u32 begin = 0;
    for (const u32 end : whole.lap_ends) {
      const u32 first = cut_up.size();
      join_lap(whole, std::exchange(begin, end), end);
      cut_up.lap_ends.push_back(cut_up.size());
      // A full row is ended only by the next piece.
      if (filled_ == capacity_ && end < whole.size()) end_row();
      add_ended_rows(first);
    }
    if (cut_up.size() > row_starts_.back()) end_row();
    add_ended_rows(cut_up.size());
    return cut();
  }

 private:
  // `place` tells the draws of different laps apart.
  template <class Visit>
  void in_random_order(u32 count, Use use, u32 place, const Visit& visit) const {
    for (u32 i = 0; !shuffle_ && i < count; ++i) visit(i);
    if (shuffle_ && count > 0)
      for_each_image(Permutation(count, draw(key_for(use, rules_.key), place)), 0, count, visit);
  }

  [[nodiscard]] std::vector<u32> shuffled(u32 begin, u32 end) const {
    std::vector<u32> pieces(end - begin);
    u32* next = pieces.data();
    run_vectorised(
        [&] { in_random_order(end - begin, Use::deal, begin, [&](u32 i) { *next++ = begin + i; }); });
    return pieces;
  }

  void pack_lap(u32 begin, u32 end) {
    std::vector<u32> pieces = shuffled(begin, end);
    std::vector<u32> sizes(pieces.size());
    std::ranges::transform(pieces, sizes.begin(), [&](u32 piece) { return plan_.pieces.lengths[piece]; });
    sort_on_host(*rules_.host, sizes, pieces, highest_bit(capacity_) + 1);
    Histogram histogram;
    for (u32 i = 0; i < sizes.size(); ++i) {
      if (histogram.empty() || histogram.back().size != sizes[i]) histogram.push_back({sizes[i], i, 0});
      ++histogram.back().count;
    }
    const Packing packing = pack(histogram, capacity_, most_slots_);
    in_random_order(packing.rows, Use::rows, begin, [&](u32 row) {
      const Pattern& pattern = packing.patterns[last_starting_by(
          packing.patterns.data(), static_cast<u32>(packing.patterns.size()), row)];
      for (const PatternEntry& entry :
           std::span(packing.entries).subspan(pattern.first_entry, pattern.entries)) {
        const u32* first =
            &pieces[entry.size_class.start + entry.first_index + ((row - pattern.start) * entry.per_row)];
        plan_.order.insert(plan_.order.end(), first, first + entry.per_row);
      }
      plan_.row_slots.push_back(static_cast<u32>(plan_.order.size()));
    });
  }

  // If a lap is one long range, it would be cut at the same places in every pass. So it starts at a random
  // token.
  void join_lap(const PieceList& whole, u32 begin, u32 end) {
    const auto range = [&](u32 i) { return Piece{whole.examples[i], whole.skips[i], whole.lengths[i]}; };
    const Piece only = range(begin);
    const u32 multiple = piece_multiple(options_);
    const u32 head =
        scale(high_half(draw(key_for(Use::start, rules_.key), begin)), only.length) / multiple * multiple;
    if (shuffle_ && whole.size() == 1 && only.length > capacity_ && head > 0) {
      join({only.example, only.skip + head, only.length - head});
      join({only.example, only.skip, head});
      return;
    }
    // Read in blocks, so that the cache misses overlap.
    constexpr std::size_t kAtOnce = 256;
    const std::vector<u32> order = shuffled(begin, end);
    std::array<Piece, kAtOnce> block;
    for (std::size_t first = 0; first < order.size(); first += kAtOnce) {
      const std::span some = std::span(order).subspan(first, std::min(kAtOnce, order.size() - first));
      std::ranges::transform(some, block.begin(), range);
      for (const Piece piece : std::span(block).first(some.size())) join(piece);
    }
  }

  void join(Piece rest) {
    PieceList& pieces = plan_.pieces;
    do {
      if ((filled_ == capacity_ && rest.length > 0) || pieces.size() - row_starts_.back() == most_slots_)
        end_row();
      const u32 length = lesser(rest.length, capacity_ - filled_);
      pieces.examples.push_back(rest.example);
      pieces.skips.push_back(rest.skip);
      pieces.lengths.push_back(length);
      filled_ += length;
      rest = {rest.example, rest.skip + length, rest.length - length};
    } while (rest.length > 0);
  }

  void end_row() {
    row_starts_.push_back(plan_.pieces.size());
    filled_ = 0;
  }

  // A row that began before the lap's first piece stays first.
  void add_ended_rows(u32 lap_start) {
    const auto add = [&](u32 row) {
      for (u32 piece = row_starts_[row]; piece < row_starts_[row + 1]; ++piece) plan_.order.push_back(piece);
      plan_.row_slots.push_back(static_cast<u32>(plan_.order.size()));
    };
    const auto rows = static_cast<u32>(row_starts_.size() - 1);
    const u32 kept = rows > 0 && row_starts_.front() < lap_start ? 1 : 0;
    if (kept > 0) add(0);
    in_random_order(rows - kept, Use::rows, lap_start, [&](u32 row) { add(kept + row); });
    row_starts_ = {row_starts_.back()};
  }

  ListPlan cut() {
    const auto rows = static_cast<u32>(plan_.row_slots.size() - 1);
    const u32 kept = options_.drop_last ? rows - (rows % bucket_.rows) : rows;
    while (plan_.rows() < kept) {
      const u32 most = lesser(kept - plan_.rows(), bucket_.rows);
      const u32 taken =
          options_.fixed_shapes ? rows_within_bounds(most) : rules_.setup().budget.preferred_rows(most);
      plan_.first_rows.push_back(plan_.rows() + taken);
    }
    return std::move(plan_);
  }

  // Fixed shapes have room for so many segments. A tail is one, and so is a filler row.
  [[nodiscard]] u32 rows_within_bounds(u32 most) const {
    i64 bounds = i64{bucket_.rows} + 1;
    for (u32 rows = 0; rows < most; ++rows) {
      const u32 row = plan_.rows() + rows;
      u32 tokens = 0;
      for (u32 slot = plan_.row_slots[row]; slot < plan_.row_slots[row + 1]; ++slot)
        tokens += plan_.pieces.lengths[plan_.order[slot]];
      bounds += i64{plan_.row_slots[row + 1] - plan_.row_slots[row]} - (tokens < bucket_.widths[0] ? 0 : 1);
      if (bounds <= rules_.most.segments &&
          plan_.row_slots[row + 1] - plan_.row_slots[plan_.rows()] <= rules_.most.pieces)
        continue;
      if (rows > 0) return rows;
      refuse(
          "the rest of this epoch has shorter parts than fixed_shapes has room for at the new max_length; "
          "finish the epoch without fixed_shapes, or change max_length between epochs");
    }
    return most;
  }

  const ListRules& rules_;
  const PlanOptions& options_;
  const Bucket& bucket_;
  u32 capacity_;
  bool shuffle_;
  u32 most_slots_;
  ListPlan plan_;

  // While concatenating: the first piece of each row that is not in the plan yet. The last row is open.
  std::vector<u32> row_starts_{0};
  u32 filled_ = 0;
};

}  // namespace

ListPlan plan_in_rows(const ListRules& rules, PieceList pieces) {
  if (cuts_afresh(rules.options())) return RowPlanner(rules).concatenate_laps(pieces);
  return RowPlanner(rules).pack_laps(std::move(pieces));
}

}  // namespace snugbatch::detail

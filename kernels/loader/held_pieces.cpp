#include "loader/held_pieces.hpp"

#include <algorithm>
#include <tuple>
#include <unordered_set>

namespace snugbatch::detail {
namespace {

auto source_finder(const std::vector<NamedSource>& sources) {
  std::vector<i64> ends;
  ends.reserve(sources.size());
  for (const NamedSource& source : sources) ends.push_back((ends.empty() ? 0 : ends.back()) + source.size);
  return [ends](i64 example) {
    return static_cast<std::size_t>(std::ranges::upper_bound(ends, example) - ends.begin());
  };
}

// The examples that a whole epoch dropped for their length.
std::vector<OverlongExample> list_overlong(const Planner& planner, const PlanOptions& options,
                                           const HostLengths& lengths) {
  std::vector<OverlongExample> overlong;
  if (options.overlong != Overlong::drop) return overlong;
  for (i64 i = 0; i < planner.setup.totals.examples; ++i) {
    const auto example =
        static_cast<u32>(options.indices ? (*options.indices)[static_cast<std::size_t>(i)] : i);
    bool dropped = false;
    for (u32 s = 0; s < lengths.sequences().size(); ++s)
      dropped |= std::cmp_greater(lengths.stored(example, s), planner.sources.sequences.each[s].limit);
    if (dropped) overlong.push_back({example, 0, static_cast<u32>(i - std::ssize(overlong))});
  }
  return overlong;
}

}  // namespace

HeldPieces::HeldPieces(const Epoch& epoch, Runtime& home) : epoch_(&epoch) {
  const EpochPlan& plan = epoch.plan();
  const auto fetch = [&](const Array<u32>& array) { return fetch_array(home, array.data(), array.size()); };
  pieces_ = {plan.pieces.count,          fetch(plan.pieces.examples), fetch(plan.pieces.skips),
             fetch(plan.pieces.lengths), fetch(plan.pieces.labels),   fetch(plan.pieces.stored)};
  const u32 batches = epoch.planned().planner->setup.batches;
  if (batches == 0) return;
  const Matrix last = epoch.table().matrix_of(batches - 1, 0);
  // A concatenated plan's array also tells its spare pieces from those that `drop_last` took.
  const bool has_spares = !epoch.planned().listed && cuts_afresh(epoch.planned().planner->setup.options);
  order_ =
      fetch_array(home, plan.arrangement.order, has_spares ? pieces_.count : last.first_slot + last.examples);
}

std::span<const u32> HeldPieces::pieces_of(const BatchRef& batch) const {
  const Matrix matrix = batch.table.matrix_of(batch.batch, 0);
  return {order_.data() + matrix.first_slot, matrix.examples};
}

std::vector<u8> HeldPieces::pieces_outside(std::span<const u32> batches) const {
  std::vector<u8> outside(pieces_.count, 1);
  for (i64 slot = 0; slot < order_.size(); ++slot) {
    if (order_.data()[slot] == kNone) outside[static_cast<std::size_t>(slot)] = 0;
  }
  for (const u32 batch : batches) {
    for (const u32 piece : pieces_of({epoch_->table(), batch})) outside[piece] = 0;
  }
  return outside;
}

i64 HeldPieces::count_unlabelled() const {
  const std::span<const u32> labels(pieces_.labels.data(), static_cast<std::size_t>(pieces_.labels.size()));
  std::unordered_set<u32> labelled_later;
  for (u32 i = 0; i < labels.size(); ++i) {
    if (labels[i] > 0 && table()[i].skip > 0) labelled_later.insert(table()[i].example);
  }
  i64 count = 0;
  for (u32 i = 0; i < labels.size(); ++i)
    count += labels[i] == 0 && table()[i].skip == 0 && !labelled_later.contains(table()[i].example) ? 1 : 0;
  return count;
}

std::vector<SourceReport> HeldPieces::by_source(const std::vector<NamedSource>& sources,
                                                const std::optional<HostLengths>& lengths) const {
  std::vector<SourceReport> reports(sources.size());
  if (sources.empty()) return reports;
  const Planner& planner = *epoch_->planned().planner;
  const auto source_of = source_finder(sources);
  const auto labels_of = [&]<class Objective>(const Objective& objective, u32 piece) -> u32 {
    if (pieces_.labels.size() == 0) return 1;
    const u32 counted = pieces_.labels.data()[piece];
    if constexpr (DrawsLabels<Objective>)
      return objective.drawn_labels(piece_key(epoch_->plan().arrangement.key, table()[piece]), counted);
    return counted;
  };
  epoch_->for_each_batch([&](const BatchRef& batch) {
    for (const u32 piece : pieces_of(batch)) {
      SourceReport& own = reports[source_of(table()[piece].example)];
      own.examples += table()[piece].skip == 0 ? 1 : 0;
      for (u32 i = 0; i < planner.setup.sequences; ++i)
        own.tokens += lengths ? lengths->real_length(table()[piece], i) : pieces_.lengths_of(i)[piece];
      own.labels +=
          std::visit([&](const auto& objective) { return labels_of(objective, piece); }, planner.objective);
    }
  });
  return reports;
}

PieceList list_unseen(const Epoch& epoch, const PlanOptions& before, const HostLengths& lengths,
                      const PlanOptions& options, Runtime& home) {
  const PlannedEpoch& planned = epoch.planned();
  const HeldPieces held(epoch, home);
  const std::vector<u8> unseen = held.pieces_outside(epoch.used());
  const PieceTable pieces = held.table();
  PieceLister lister(lengths, options, static_cast<std::size_t>(std::ranges::count(unseen, 1)));
  const std::vector<OverlongExample> overlong =
      planned.listed ? planned.overlong : list_overlong(*planned.planner, before, lengths);
  auto dropped = overlong.begin();
  std::vector<u32> lap_ends = planned.plan.laps.piece_ends;
  lap_ends.push_back(planned.plan.pieces.count);  // A last lap may have had only overlong examples.
  std::vector<Piece> lap;
  for (u32 number = 0, next = 0; number < lap_ends.size(); ++number) {
    const auto add_overlong = [&] {
      for (; dropped != overlong.end() && dropped->lap <= number && dropped->pieces_before <= next; ++dropped)
        lap.push_back(lengths.whole(dropped->example));
    };
    lister.end_lap();
    lap.clear();
    for (add_overlong(); next < lap_ends[number]; ++next, add_overlong()) {
      if (unseen[next] != 0) lap.push_back(lengths.new_tokens(pieces[next]));
    }
    // Neighbouring parts of an example are then joined, for the sake of a longer row.
    if (cuts_examples(options) && (options.shuffle || options.layout == Layout::packed))
      std::ranges::sort(lap, {},
                        [](Piece piece) { return std::tuple(piece.example, piece.skip, piece.length); });
    for (const Piece piece : lap) lister.add(piece);
  }
  return std::move(lister).finish();
}

std::vector<i64> count_by_source(const std::vector<NamedSource>& sources,
                                 const std::optional<std::vector<i64>>& indices) {
  std::vector<i64> counts(sources.size());
  const auto source_of = source_finder(sources);
  if (!indices) std::ranges::transform(sources, counts.begin(), &NamedSource::size);
  for (std::size_t i = 0; indices && !sources.empty() && i < indices->size(); ++i)
    ++counts[source_of((*indices)[i])];
  return counts;
}

}  // namespace snugbatch::detail

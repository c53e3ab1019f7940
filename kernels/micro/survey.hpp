// Learns all that planning needs of one step's data, with one wait: where each example's tokens lie, how many
// labels it has, and whether anything is wrong. The results are fields of one table, with an entry for each
// example.
#pragma once

#include <algorithm>
#include <optional>

#include "collate/collator.hpp"

namespace snugbatch::detail {

// On the host.
struct Survey {
  std::vector<TokenRanges> ranges{};  // Whole, unless some example has padding.
  const u32* labels = nullptr;        // Null if each example is one term of the loss.
  Buffer table{};
};

// Counts each example's values that are negative or above `greatest`.
struct CountOutside {
  Values values;
  const i64* offsets;  // Null for a per-example column.
  i64 entry_size;
  i64 greatest;
  u32* counts;

  struct Range {
    u32 size;
    i64 first;
  };

  [[nodiscard]] SNUG_HD Range range(i64 i) const {
    if (offsets == nullptr) return {static_cast<u32>(entry_size), i * entry_size};
    return {static_cast<u32>((offsets[i + 1] - offsets[i]) * entry_size), offsets[i] * entry_size};
  }
  [[nodiscard]] SNUG_HD Tally item(const Range& range, u32 k) const {
    return {0, static_cast<u64>(values[range.first + k]) > static_cast<u64>(greatest) ? 1U : 0U};
  }
  SNUG_HD void store(i64 i, const Range& /*range*/, Tally tally) const { counts[i] = tally.sum; }
};

// Finds the greatest label in each row's padding, plus 1. With `flip` set it finds the complement of the
// least. Negative labels are passed over, and 0 stands for none.
struct FindPadLabel {
  Values labels;
  TokenRanges ranges;
  u32 flip;
  u32* found;

  struct Range {
    u32 size;
    Span padding;
  };

  [[nodiscard]] SNUG_HD Range range(i64 i) const {
    const auto size = static_cast<i32>(ranges.padding(static_cast<u32>(i)));
    const auto before = static_cast<i32>(ranges.begins[i] - ranges.offsets[i]);
    return {static_cast<u32>(size), {ranges.offsets[i], size, before, ranges.length(static_cast<u32>(i))}};
  }
  [[nodiscard]] SNUG_HD Tally item(const Range& range, u32 k) const {
    const i64 label = labels[range.padding.source(static_cast<i32>(k))];
    return {label < 0 ? 0 : (static_cast<u32>(lesser<i64>(label, kNone - 2)) + 1) ^ flip, 0};
  }
  SNUG_HD void store(i64 i, const Range& /*range*/, Tally tally) const { found[i] = tally.greatest; }
};

template <class Exec>
class Surveyor {
 public:
  Surveyor(Exec& exec, Collator& collator)
      : exec_(exec), collator_(collator), corpus_(*collator.corpus), examples_(corpus_.size) {}

  std::optional<Survey> run(const PlanOptions& plan, bool may_trim_target) {
    table_ = allocate<u32>(exec_, most_words());
    collator_.storage.keep(table_);
    std::vector<TokenRanges> ranges;
    ranges.reserve(collator_.schema.size());
    for (const SequenceSchema& sequence : collator_.schema.sequences)
      ranges.push_back(
          locate(sequence, may_trim_target && std::ranges::any_of(ranges, &TokenRanges::padded)));
    collator_.sources.sequences = make_sequences(collator_.schema, ranges, plan);
    add_sources(exec_, collator_, /*streamed=*/!corpus_.device.cuda);
    const u32* labels = nullptr;
    if (const LabelRules& rules = collator_.contents->labels; !rules.empty()) {
      const Array<u32> counts{{{}, claim<u32>(), bytes_of(examples_, DType::uint32)}};
      const i64 tokens = collator_.schema.sequences.front().ids->entries();
      labels = count_labels(exec_, collator_.sources, rules, {}, counts, tokens).data();
    }
    if (corpus_.device.cuda) check_assumed_ranges();

    if (used_ > 0) fetched_ = exec_.fetch(table_.first(used_).buffer);
    for (std::size_t i = 0; i < ranges.size(); ++i) {
      const i64* offsets = offsets_of(*collator_.schema.sequences[i].ids);
      const TokenRanges found = ranges[i].padded()
                                    ? TokenRanges{offsets, on_host(ranges[i].begins), on_host(ranges[i].ends)}
                                    : TokenRanges::whole(offsets);
      u32 row = 0;
      while (found.padded() && row < examples_ && found.padding(row) == 0) ++row;
      ranges[i] = row < examples_ ? found : TokenRanges::whole(offsets);
    }
    if (has_fault()) return std::nullopt;
    return Survey{std::move(ranges), labels != nullptr ? on_host(labels) : nullptr, fetched_};
  }

 private:
  struct Mask {
    const i64* begins;
    const i64* ends;
    const u32* ones;
  };

  // Fields are whole int64s long, so that each is aligned.
  [[nodiscard]] i64 field_words() const { return round_up<i64>(examples_, 2); }

  // A sequence takes up to five words an example, any other column three, and the count of labels one.
  [[nodiscard]] i64 most_words() const {
    return field_words() * ((i64{5} * collator_.schema.size()) + (3 * std::ssize(corpus_.columns)) + 1);
  }

  template <class T>
  T* claim() {
    const i64 words = field_words() * i64{sizeof(T)} / i64{sizeof(u32)};
    return reinterpret_cast<T*>(table_.data() + std::exchange(used_, used_ + words));
  }

  template <class T>
  const T* on_host(const T* field) const {
    const std::ptrdiff_t words = reinterpret_cast<const u32*>(field) - table_.data();
    return reinterpret_cast<const T*>(static_cast<const u32*>(fetched_.data) + words);
  }

  [[nodiscard]] std::span<const u32> entries(const u32* field) const {
    return {on_host(field), static_cast<std::size_t>(examples_)};
  }

  [[nodiscard]] i64 typical_size(const ColumnData& column) const {
    return column.count / greater<i64>(examples_, 1);
  }

  // Where the kernels find a column's offsets. Null if it has none.
  const i64* offsets_for(const ColumnData& column) {
    if (!corpus_.device.cuda || !column.ragged) return offsets_of(column);
    const i64*& sent = sent_[column.offsets.data];
    if (sent == nullptr)
      sent = collator_.storage.keep(Array<i64>{exec_.send(column.offsets.data, column.offsets.bytes)});
    return sent;
  }

  TokenRanges locate(const SequenceSchema& sequence, bool inputs_are_padded) {
    const i64* offsets = offsets_for(*sequence.ids);
    const ColumnData* marker = padding_marker(collator_.schema, sequence, inputs_are_padded);
    if (marker == nullptr) return TokenRanges::whole(offsets);
    const bool is_mask = marker != sequence.ids;
    const FindEdge edge{
        values_of(*marker), is_mask,     bits_of(1, marker->dtype(), "a mask"), offsets, claim<i64>(),
        claim<i64>(),       claim<u32>()};
    find_edges(exec_, edge, examples_, typical_size(*marker));
    const TokenRanges ranges{offsets, edge.begins, edge.ends};
    if (!is_mask) return ranges;
    masks_.push_back({edge.begins, edge.ends, edge.ones});
    for (const ColumnData* labels : labels_under_mask(sequence)) {
      for (const u32 flip : {0U, kNone}) {
        const FindPadLabel find{values_of(*labels), ranges, flip, claim<u32>()};
        exec_.tally_ranges(examples_, typical_size(*labels), find);
        pad_labels_.push_back(find.found);
      }
    }
    return ranges;
  }

  void check_assumed_ranges() {
    for (const ColumnData& column : corpus_.columns) {
      const auto counts_tokens = [&](const ColumnUse& use) {
        return use.column == &column && use.meaning == Meaning::leading_tokens;
      };
      const bool is_multi_hot = column.greatest == 1;
      const bool is_predicted = std::holds_alternative<Causal>(collator_.objective) ||
                                std::holds_alternative<Masked>(collator_.objective);
      const bool holds_ids =
          is_named_as_ids(column) || (is_sequence(column) && !has_frames(column) && is_predicted);
      if (!holds_ids && !is_multi_hot && column.dtype() != DType::uint64 &&
          std::ranges::none_of(collator_.contents->columns, counts_tokens))
        continue;
      const CountOutside count{values_of(column), offsets_for(column), column.entry_size(), column.greatest,
                               claim<u32>()};
      exec_.tally_ranges(examples_, typical_size(column), count);
      outside_.push_back(count.counts);
    }
  }

  // The faults are those that a corpus and a loader refuse.
  [[nodiscard]] bool has_fault() const {
    if (examples_ == 0) return false;
    const auto greatest = [&](const u32* field) { return std::ranges::max(entries(field)); };
    for (const Mask& mask : masks_) {
      const TokenRanges ranges{nullptr, on_host(mask.begins), on_host(mask.ends)};
      for (u32 i = 0; i < examples_; ++i) {
        if (i64{on_host(mask.ones)[i]} != ranges.length(i)) return true;
      }
      if (greatest(mask.ones) == 0) return true;
    }
    for (std::size_t i = 0; i < pad_labels_.size(); i += 2) {
      if (greatest(pad_labels_[i]) > 0 && greatest(pad_labels_[i]) != ~greatest(pad_labels_[i + 1]))
        return true;
    }
    return std::ranges::any_of(outside_, greatest);
  }

  Exec& exec_;
  Collator& collator_;
  const CorpusData& corpus_;
  i64 examples_;
  std::map<const void*, const i64*> sent_;

  Array<u32> table_;
  i64 used_ = 0;
  Buffer fetched_;
  std::vector<Mask> masks_;
  std::vector<const u32*> pad_labels_;  // In pairs.
  std::vector<const u32*> outside_;
};

// Completes the sources of a collator from `outline_step`. Returns nothing if the data has a fault.
template <class Exec>
std::optional<Survey> survey_step(Exec& exec, Collator& collator, const PlanOptions& plan) {
  const auto stage = exec.stage("snugbatch survey");
  std::optional<Survey> survey = Surveyor<Exec>(exec, collator).run(plan, /*may_trim_target=*/true);
  // If the inputs' masks turn out to be all ones, a target keeps its negative ends, as in a loader.
  const SequenceSchema& last = collator.schema.sequences.back();
  if (survey && survey->ranges.back().padded() &&
      std::ranges::count_if(survey->ranges, &TokenRanges::padded) == 1 &&
      padding_marker(collator.schema, last, /*inputs_are_padded=*/true) == last.ids)
    return Surveyor<Exec>(exec, collator).run(plan, /*may_trim_target=*/false);
  return survey;
}

}  // namespace snugbatch::detail

// Works out, on the host, what the batches of one step's data hold. The data is borrowed, not copied.
#pragma once

#include <array>
#include <functional>
#include <limits>
#include <numeric>

#include "collate/collator.hpp"

namespace snugbatch::detail {

// Reading values on a GPU would take a wait. So each column gets a range under which the batches are right
// whatever it holds, or which the survey checks.
inline void assume_ranges(CorpusData& corpus, const Objective& objective) {
  const auto* masked = std::get_if<MaskedLM>(&objective);
  for (ColumnData& column : corpus.columns) {
    if (!is_integer(column.dtype())) continue;
    column.greatest = std::numeric_limits<i64>::max();
    if (masked != nullptr && is_sequence(column)) column.greatest = std::max<i64>(masked->vocab_size, 1) - 1;
    if (!is_labels(corpus, column)) continue;
    const auto has_its_lengths = [&](const ColumnData& each) {
      return is_sequence(each) && each.offsets.data == column.offsets.data;
    };
    // Lists of labels with lengths of their own are targets, or else must be multi-hot.
    if (column.ragged && !std::holds_alternative<Seq2Seq>(objective) &&
        std::ranges::none_of(corpus.columns, has_its_lengths)) {
      column.greatest = 1;
    } else {
      column.least = std::numeric_limits<i64>::min();
    }
  }
}

// All of a column's values, joined by OR. If none is negative that bounds them, and is several times as quick
// to find as their range.
inline i64 all_bits(const ColumnData& column) {
  return with_element_type(column.dtype(), [&]<class T>(T /*zero*/) -> i64 {
    constexpr i64 kLanes = 64 / sizeof(T);
    const T* values = values_of(column).as<T>();
    std::array<T, kLanes> lanes{};
    i64 done = 0;
    for (; done + kLanes <= column.count; done += kLanes) {
      for (i64 i = 0; i < kLanes; ++i) lanes[static_cast<std::size_t>(i)] |= values[done + i];
    }
    return std::reduce(values + done, values + column.count,
                       std::reduce(lanes.begin(), lanes.end(), T{}, std::bit_or<T>()), std::bit_or<T>());
  });
}

// Every range takes in 0, so that a mask of ones is searched for padding, as it must be on a GPU.
template <class Exec>
void bound_on_host(Exec& exec, const RawColumn& raw, const CorpusData& corpus, ColumnData& column,
                   bool exactly) {
  if (!is_integer(column.dtype())) return;
  if (!exactly) column.greatest = all_bits(column);
  if (exactly || column.greatest < 0) scan_column(exec, raw, corpus, column);
  column.least = std::min<i64>(column.least, 0);
}

// The values of `columns` are on `home`, and their offsets on the host, which is `exec`.
template <class Exec>
Collator outline_step(Exec& exec, const std::vector<RawColumn>& columns, Device home, const PlanOptions& plan,
                      const CollateOptions& options) {
  const auto* masked = std::get_if<MaskedLM>(&options.objective);
  if (std::holds_alternative<SpanCorruption>(options.objective) ||
      (masked != nullptr && !masked->word_starts.empty()))
    refuse(
        "micro_batches has no SpanCorruption or word_starts, whose draws need an epoch's plan; use a Loader");
  CorpusData corpus{.device = home, .size = check_shapes(columns)};
  corpus.columns.reserve(columns.size());
  for (const RawColumn& raw : columns) {
    ColumnData column = borrow_column(exec, raw, corpus);
    if (!home.cuda)
      bound_on_host(exec, raw, corpus, column, std::holds_alternative<MaskedLM>(options.objective));
    corpus.columns.push_back(std::move(column));
  }
  corpus = declare_roles(exec, std::move(corpus), {});
  if (home.cuda) assume_ranges(corpus, options.objective);
  return outline_collator(exec, std::move(corpus), plan, options, choice_of(options.objective));
}

}  // namespace snugbatch::detail

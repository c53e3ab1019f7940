#include "mix/piece_list.hpp"

#include <functional>
#include <numeric>

#include "common/huge_pages.hpp"
#include "common/vectorised.hpp"

namespace snugbatch::detail {

void check_piece_count(u128 pieces) {
  if (pieces <= kMaxExamples) return;
  refuse("an epoch would have more than ", kMaxExamples, " examples or parts of examples; lower epoch_size");
}

PieceLister::PieceLister(const HostLengths& lengths, const PlanOptions& options, std::size_t expected)
    : lengths_(&lengths), cuts_(cuts_examples(options)), multiple_(piece_multiple(options)) {
  reserve_huge(list_.examples, expected);
  reserve_huge(list_.lengths, expected * lengths.sequences().size());
  if (cuts_) reserve_huge(list_.skips, expected);
}

void PieceLister::add(std::span<const u32> examples, std::span<const u32> skips,
                      std::span<const u32> lengths) {
  u32 longest = 0;
  i64 tokens = 0;
  u32 skipped = 0;
  run_vectorised([&] {
    longest = std::accumulate(lengths.begin(), lengths.end(), 0U, greater<u32>);
    tokens = std::accumulate(lengths.begin(), lengths.end(), i64{0});
    skipped = std::accumulate(skips.begin(), skips.end(), 0U, std::bit_or<>());
  });
  // Whole examples that fit are copied together. The last stays open, since the next range may go on from it.
  std::size_t whole = 0;
  if (longest <= lengths_->limit() && skipped == 0 && lengths_->sequences().size() == 1 &&
      !examples.empty()) {
    add_parts();
    whole = examples.size() - 1;
    list_.examples.insert(list_.examples.end(), examples.begin(), examples.end() - 1);
    list_.lengths.insert(list_.lengths.end(), lengths.begin(), lengths.end() - 1);
    if (cuts_) list_.skips.resize(list_.size());
    list_.totals.examples += static_cast<i64>(whole);
    list_.totals.tokens += tokens - lengths.back();
  }
  for (std::size_t i = whole; i < examples.size(); ++i)
    add({examples[i], skips.empty() ? 0 : skips[i], lengths[i]});
}

void PieceLister::add_parts() {
  if (!open_) return;
  const Piece range = *std::exchange(open_, std::nullopt);
  Piece rest = lengths_->with_repeats(range);
  const u32 step = lengths_->repeats().step(range.example, lengths_->limit());
  list_.totals.examples += rest.skip == 0 ? 1 : 0;
  list_.totals.tokens += range.length;
  if (rest.length > lengths_->limit()) check_piece_count(u64{list_.size()} + (rest.length / step) + 1);
  i64 repeated = -i64{range.length};
  for (bool is_last = false; !is_last; rest = {rest.example, rest.skip + step, rest.length - step}) {
    is_last = rest.length <= lengths_->limit();
    list_.examples.push_back(rest.example);
    list_.skips.push_back(rest.skip);
    repeated += list_.lengths.emplace_back(lesser(rest.length, lengths_->limit()));
  }
  list_.totals.tokens += repeated;
  list_.totals.repeated_tokens += repeated;
}

void PieceLister::end_lap() {
  add_parts();
  if (list_.size() > (list_.lap_ends.empty() ? 0 : list_.lap_ends.back()))
    list_.lap_ends.push_back(list_.size());
}

void PieceLister::add_sequence(u32 sequence) {
  for (const OverlongExample& each : list_.overlong)
    list_.totals.tokens += lengths_->stored(each.example, sequence);
  for (const u32 example : list_.examples) {
    const u32 stored = lengths_->stored(example, sequence);
    list_.lengths.push_back(lesser(stored, lengths_->limit(sequence)));
    list_.totals.tokens += stored;
    list_.totals.truncated_tokens += stored - list_.lengths.back();
  }
}

void PieceLister::corrupt() {
  std::vector<u32> stored = std::exchange(list_.lengths, {});
  for (const u32 sequence : {0, 1}) {
    for (const u32 tokens : stored)
      list_.totals.tokens += list_.lengths.emplace_back(lengths_->corruption().length(sequence, tokens));
  }
  list_.totals.tokens -= std::accumulate(stored.begin(), stored.end(), i64{0});
  if (cuts_) list_.stored = std::move(stored);
}

PieceList PieceLister::finish() && {
  end_lap();
  check_piece_count(list_.examples.size());
  for (u32 i = 1; i < lengths_->sequences().size(); ++i) add_sequence(i);
  for (const Sequence& sequence : lengths_->sequences()) {
    if (!sequence.ranges.padded()) continue;
    i64& padding = list_.totals.removed_padding;
    for (const OverlongExample& each : list_.overlong) padding += sequence.ranges.padding(each.example);
    for (u32 i = 0; i < list_.size(); ++i)
      padding += !cuts_ || list_.skips[i] == 0 ? sequence.ranges.padding(list_.examples[i]) : 0;
  }
  if (lengths_->corruption().any()) corrupt();
  if (multiple_ > 1)
    std::ranges::transform(list_.lengths, list_.lengths.begin(),
                           [&](u32 length) { return with_gap(length, multiple_); });
  return std::move(list_);
}

}  // namespace snugbatch::detail

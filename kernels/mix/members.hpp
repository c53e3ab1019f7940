// Which examples each source of a mix has, and what they count for.
#pragma once

#include <string>
#include <vector>

#include "mix/host_lengths.hpp"

namespace snugbatch::detail {

// A corpus with no named sources is one source.
class Members {
 public:
  Members(const Collator& collator, const PlanOptions& options, Runtime& home);

  [[nodiscard]] const HostLengths& lengths() const { return lengths_; }
  [[nodiscard]] u32 sources() const { return static_cast<u32>(starts_.size() - 1); }
  [[nodiscard]] u32 count(u32 source) const { return starts_[source + 1] - starts_[source]; }
  [[nodiscard]] u32 example(u32 source, u32 index) const {
    return chosen_.empty() ? starts_[source] + index : chosen_[starts_[source] + index];
  }

  // In the unit of `weigh_by`. An example's labels count as spread evenly over its tokens, and the example
  // itself counts with its end.
  [[nodiscard]] i64 amount(Piece range) const {
    if (lengths_.is_dropped(range)) return 0;
    if (unit_ == WeighBy::tokens) return lengths_.kept_tokens(range);
    const i64 whole = unit_ == WeighBy::labels ? labels_[range.example] : 1;
    const i64 stored = lengths_.stored(range.example);
    if (range.length == stored) return whole;
    return (whole * (i64{range.skip} + range.length) / stored) - (whole * range.skip / stored);
  }

  // Turns indices in a source into its examples, and writes their stored lengths and their amounts.
  void look_up(u32 source, std::span<u32> examples, u32* lengths, u32* amounts) const {
    const u32 start = starts_[source];
    for (u32& each : examples) each += start;
    for (std::size_t i = 0; !chosen_.empty() && i < examples.size(); ++i) examples[i] = chosen_[examples[i]];
    const TokenRanges ranges = lengths_.sequences().front().ranges;
    std::ranges::transform(examples, lengths,
                           [ranges](u32 example) { return static_cast<u32>(ranges.length(example)); });
    if (unit_ == WeighBy::tokens && lengths_.keeps_every_token()) {
      std::copy_n(lengths, examples.size(), amounts);
      return;
    }
    for (std::size_t i = 0; i < examples.size(); ++i)
      amounts[i] = static_cast<u32>(amount({examples[i], 0, lengths[i]}));
  }

 private:
  HostLengths lengths_;
  WeighBy unit_;
  std::vector<u32> starts_;  // Of each source, and then the end.
  std::vector<u32> chosen_;  // `indices`, source after source.
  std::vector<u32> labels_;  // By example.
};

// All that a mix needs from a pass over the corpus's lengths. The corpus's cache keeps it.
struct Census {
  std::vector<i64> totals{};     // Each source's amount.
  std::vector<i64> specimens{};  // An example for each size, or combination of sizes, that pieces have.
  KnownSizes sizes{};
  u32 shortest = kNone;    // Of the pieces' sizes.
  i64 largest_amount = 0;  // Of an example.
};

Census take_census(const Members& members, const Collator& collator, const PlanOptions& options);

}  // namespace snugbatch::detail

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

  // In the unit of `weigh_by`, for a range that runs to its example's end. An example's labels, or the
  // example itself, count when its end is drawn.
  [[nodiscard]] i64 amount(Piece rest) const {
    if (lengths_.is_dropped(rest)) return 0;
    if (unit_ == WeighBy::tokens) return lengths_.kept_tokens(rest);
    return unit_ == WeighBy::labels ? labels_[rest.example] : 1;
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
  std::vector<i64> widths{};     // For `num_buckets`.
  u32 shortest = kNone;          // Of the pieces' sizes.
};

Census take_census(const Members& members, const Collator& collator, const PlanOptions& options);

}  // namespace snugbatch::detail

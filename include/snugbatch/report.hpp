#pragma once

#include <cstdint>
#include <iosfwd>
#include <map>
#include <string>

namespace snugbatch {

/// What one source gives to an epoch.
struct SourceReport {
  std::int64_t examples = 0;
  std::int64_t tokens = 0;
  std::int64_t labels = 0;
  double passes = 0;        ///< Examples drawn, as a multiple of the source's examples.
  double total_passes = 0;  ///< Likewise, from the start of training to the end of this epoch.

  friend bool operator==(const SourceReport&, const SourceReport&) = default;
};

/// How well one of several sequences is batched.
struct SequenceReport {
  std::int64_t tokens = 0;
  std::int64_t cells = 0;
  double efficiency = 1;

  friend bool operator==(const SequenceReport&, const SequenceReport&) = default;
};

/// What one epoch holds, over all ranks, and what it leaves out.
struct Report {
  std::int64_t examples = 0;  ///< A split example counts once, with its first part.
  std::int64_t batches = 0;
  std::int64_t tokens = 0;  ///< Real tokens, over all sequences.
  std::int64_t cells = 0;   ///< Real tokens and padding.
  double efficiency = 1;    ///< `tokens / cells`.
  std::int64_t shapes = 0;  ///< Distinct combinations of rows and widths.

  std::int64_t dropped_examples = 0;     ///< By `Overlong::drop` or `drop_last`.
  std::int64_t dropped_tokens = 0;       ///< Likewise. With the truncated ones and `tokens`, all there are.
  std::int64_t truncated_tokens = 0;     ///< Cut off by `Overlong::truncate`.
  std::int64_t unlabelled_examples = 0;  ///< Examples without one label, where there are labels.
  std::int64_t removed_padding = 0;      ///< Stored pad tokens, which are in no batch and in no other count.
  std::int64_t cut_positions = 0;  ///< Positions that are not negative, and whose token is not in their row.

  std::int64_t repeated_tokens = 0;               ///< What overlapping parts add to the examples' own tokens.
  std::map<std::string, SourceReport> sources{};  ///< Empty unless the corpus has named sources.
  std::map<std::string, SequenceReport> sequences{};  ///< Empty unless there are several.

  friend bool operator==(const Report&, const Report&) = default;
};

/// Writes one line, such as "872 examples in 28 batches of 24 shapes, 96.1% real tokens".
std::ostream& operator<<(std::ostream& out, const Report& report);

}  // namespace snugbatch

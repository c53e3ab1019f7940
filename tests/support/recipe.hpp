// A loader's whole input, and what the docs say follows from it before anything is planned.
#pragma once

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "snugbatch/options.hpp"
#include "support/table.hpp"

namespace snugbatch::test {

struct Recipe {
  Table table;
  PlanOptions plan{};
  CollateOptions collate{};
};

/// The columns and options, for a failure message.
std::string describe(const Recipe& recipe);

/// An example, or one part of a split example.
struct Piece {
  Int example = 0;
  Int part = 0;
  Int start = 0;  ///< These two give its tokens, if they are not those of `part`.
  Int length = -1;
  Int crop = 0;  ///< The tokens that a random crop skips.

  friend auto operator<=>(const Piece&, const Piece&) = default;
};

struct Sequence {
  std::string name;
  std::string prefix;
  const TableColumn* column = nullptr;
  std::optional<Int> limit{};
  bool alone = false;  ///< Whether it is the only sequence.
  bool pad_left = false;
  const TableColumn* prefixes = nullptr;       ///< If `split_prefix` names a column.
  const SpanCorruption* corruption = nullptr;  ///< Both of its sequences have the column of ids.

  /// Whether the objective makes this sequence from another's tokens.
  [[nodiscard]] bool is_made() const { return corruption != nullptr && name == "labels"; }

  /// Stored tokens of the piece that reach a batch.
  [[nodiscard]] Int kept(const PlanOptions& plan, Piece piece) const;

  /// The piece's length in a batch.
  [[nodiscard]] Int length(const PlanOptions& plan, Piece piece) const;

  /// From the start of one part of a split example to the next.
  [[nodiscard]] Int step(const PlanOptions& plan, Int example) const;

  /// Whether the piece is the one that has the label of its token number `rank`.
  [[nodiscard]] bool is_new(const PlanOptions& plan, Piece piece, Int rank) const;

  /// Those tokens' places in the example.
  [[nodiscard]] Ints new_tokens(const PlanOptions& plan, Piece piece) const;

  /// Where in the stored example the piece's token number `rank` comes from.
  [[nodiscard]] Int source(const PlanOptions& plan, Piece piece, Int rank) const;

  /// The piece's token number that an index into the example comes to name, unless the piece lacks it.
  [[nodiscard]] std::optional<Int> rank_of(const PlanOptions& plan, Piece piece, Int index) const;
};

std::vector<Sequence> sequences_of(const Recipe& recipe);

/// As `Sequence::rank_of`, for a value of a column of positions. An answer's start and end are cut together.
std::optional<Int> rank_of_position(const Recipe& recipe, const Sequence& sequence, const TableColumn& column,
                                    Piece piece, Int index);

/// The tokens of noise that `SpanCorruption` makes of this many, and their spans.
std::pair<Int, Int> noise_and_spans(const SpanCorruption& corruption, Int tokens);

/// The options with this sequence's own budget and multiple as plain numbers.
PlanOptions plan_for(PlanOptions plan, const Sequence& sequence);

/// Which of the sequences a ragged column, or one of positions, goes with.
/// @throws Violation if none does.
std::size_t sequence_of(const std::vector<Sequence>& sequences, const std::string& column);

/// The length that sorting and buckets go by.
Int longest_of(const PlanOptions& plan, const std::vector<Sequence>& sequences, Piece piece);

/// The entries of `indices`, or else every example.
Ints chosen_examples(const Recipe& recipe);

/// What an epoch holds before `drop_last`, in input order.
std::vector<Piece> pieces_of(const Recipe& recipe);

/// The cells of a piece of this length. Context parallelism rounds them up, unless the layout is padded.
Int with_gap(const PlanOptions& plan, Int length);

/// Whether the layout is packed or concatenated.
bool has_full_rows(const PlanOptions& plan);
bool repeats_tokens(const PlanOptions& plan);
bool has_budget(const PlanOptions& plan);
bool is_grouped(const PlanOptions& plan);
bool has_buckets(const PlanOptions& plan);

/// The index of the given bucket that holds this length: 0 if none are given, their number if beyond the
/// last.
Int bucket_of(const PlanOptions& plan, Int length);

/// The width of a row that holds `length` tokens.
Int rounded_width(const PlanOptions& plan, Int length);

/// The width that a sequence is padded to in a given bucket.
Int bucket_width(const PlanOptions& plan, const Sequence& sequence, Int bucket);

/// How many rows of these widths, one for each sequence, fit `max_tokens`.
Int rows_within_budget(const PlanOptions& plan, const Ints& widths);

}  // namespace snugbatch::test

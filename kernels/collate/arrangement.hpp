// Which piece goes where in a batch. This is all that collating knows of a plan.
//
// A matrix's cells, row after row, fall into consecutive *segments*. A segment is a padded row, an example of
// a flat or packed row, or a tail of padding. Two packed rows of 6, with the pieces a, b and c:
//
//     a a a b b .        segment_pieces  a  b  kNone  c  kNone
//     c c c c . .        segment_starts  0  3  5      6  10
#pragma once

#include <span>

#include "pieces/piece.hpp"
#include "snugbatch/detail/run.hpp"

namespace snugbatch::detail {

inline constexpr u32 kMaxMatrices = 32;  // In one launch.

// A matrix starts at a multiple of this many entries, so that even one-byte outputs fill whole sectors.
inline constexpr u32 kMatrixAlignment = 32;

// The cells of each segment after those that the arrangement lists. The last may have fewer.
SNUG_HD u32 tail_step(const Matrix& matrix) { return matrix.tail_step > 0 ? matrix.tail_step : matrix.width; }

struct Arrangement {
  PieceTable pieces{};
  PieceTable origins{};  // In an excerpt each piece is an example. These are the corpus's own pieces.
  const u32* origin_starts = nullptr;  // And these are their starts.
  const u32* order = nullptr;          // The piece in each slot.
  u64 key = 0;                         // For the objective's random draws.

  // If rows are not shared, each is one segment, and the next four are not used.
  bool shares_rows = false;
  i32 last_position = 0;                // Positions in a tail stop rising here.
  const u32* segment_pieces = nullptr;  // kNone for a tail.
  const u32* segment_starts = nullptr;  // In cells, modulo 2^32. Sequence after sequence.
  i64 segment_stride = 0;

  // With context parallelism: running sums of the segments' gaps, modulo 2^32. Sequence after sequence.
  const u32* gaps_before = nullptr;
  i64 gap_stride = 0;

  u32 matrix_count = 0;
  Matrix matrices[kMaxMatrices] = {};

  [[nodiscard]] std::span<const Matrix> all_matrices() const {
    return std::span(matrices).first(matrix_count);
  }

  [[nodiscard]] SNUG_HD Piece origin(Piece piece) const {
    return origins.examples != nullptr ? origins[piece.example] : piece;
  }

  [[nodiscard]] SNUG_HD const u32* starts_of(const Matrix& matrix) const {
    return segment_starts + (matrix.sequence * segment_stride) + matrix.first_segment;
  }

  // Takes any index: segments past the last one are empty, and start at the matrix's end.
  [[nodiscard]] SNUG_HD u32 segment_start(const Matrix& matrix, u32 index) const {
    if (index < matrix.segments) return starts_of(matrix)[index] - starts_of(matrix)[0];
    const u64 start = matrix.covered + (u64{index - matrix.segments} * tail_step(matrix));
    return static_cast<u32>(lesser<u64>(start, matrix.cells));
  }

  [[nodiscard]] SNUG_HD u32 start_without_gaps(const Matrix& matrix, u32 index) const {
    if (matrix.segments == 0) return segment_start(matrix, index);
    const u32* gaps = gaps_before + (matrix.sequence * gap_stride) + matrix.first_segment;
    return segment_start(matrix, index) - (gaps[lesser(index, matrix.segments)] - gaps[0]);
  }

  [[nodiscard]] SNUG_HD u32 segment_holding(const Matrix& matrix, u32 cell) const {
    if (cell >= matrix.covered) return matrix.segments + ((cell - matrix.covered) / tail_step(matrix));
    return last_starting_by(starts_of(matrix), matrix.segments, cell, /*origin=*/starts_of(matrix)[0]);
  }

  // These two give kNone for a filler or a tail.
  [[nodiscard]] SNUG_HD u32 piece_of_example(const Matrix& matrix, u32 index) const {
    return index < matrix.examples ? order[matrix.first_slot + index] : kNone;
  }
  [[nodiscard]] SNUG_HD u32 piece_in_segment(const Matrix& matrix, u32 index) const {
    if (!shares_rows) return piece_of_example(matrix, index);
    return index < matrix.segments ? segment_pieces[matrix.first_segment + index] : kNone;
  }

  // For a real example. Only tails come between its number and its segment's, so the search is short.
  [[nodiscard]] SNUG_HD u32 segment_of_example(const Matrix& matrix, u32 index) const {
    const u32 piece = piece_of_example(matrix, index);
    while (piece_in_segment(matrix, index) != piece) ++index;
    return index;
  }
};

}  // namespace snugbatch::detail

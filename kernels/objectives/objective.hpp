// An *objective* decides what a model is to predict. It is one struct in a header of this folder, with
//
//   using Options = ...;                       what the user chooses
//   Name(const Options&, OutputList&)          checks the options, and says what it reads, writes and counts
//   SNUG_HD i64 cell(const Output&, const Cell&)   what one cell of one of its outputs holds
//
// and, if an epoch uses only some of the labels that were counted,
//
//   SNUG_HD u32 drawn_labels(u64 key, u32 counted)   how many it uses of one piece's
//
// or, if that depends on the tokens,
//
//   bool counts_each_epoch()
//   SNUG_HD u32 count_labels(const Tokens&, u64 key)
//
// The struct is passed to kernels by value. docs/architecture.md adds an objective as an example.
#pragma once

#include "common/errors.hpp"
#include "common/random.hpp"
#include "objectives/outputs.hpp"

namespace snugbatch::detail {

// One cell of a batch. A row [pad pad 101 7 102] has the positions -2 -1 0 1 2.
struct Cell {
  Tokens tokens;  // Empty in a filler row or a tail.
  i32 position = 0;
  i32 length = 0;  // The piece's real cells. Under span corruption they are not its tokens.
  u32 origin = 0;  // The index of the piece's first token: in its row, or in the matrix if rows are shared.
  bool starts_segment = false;
  bool shares_row = false;
  u64 key = 0;  // For random draws. It differs from piece to piece and from epoch to epoch.
};

SNUG_HD u64 piece_key(u64 epoch_key, Piece piece) {
  return draw(epoch_key, (u64{piece.skip} << 32) | piece.example);
}

template <class Objective>
concept DrawsLabels = requires(const Objective& objective) { objective.drawn_labels(u64{}, u32{}); };

template <class Objective>
concept CountsEachEpoch = requires(const Objective& objective) { objective.counts_each_epoch(); };

struct ObjectiveDefaults {
  static constexpr bool kLabelsAreTarget = false;  // Whether `labels` is a sequence with its own lengths.
  static constexpr bool kMakesTarget = false;      // Whether that target is made from the inputs.
  static constexpr bool kHasFastPath = false;      // Whether the backends' tuned collators know it.
};

}  // namespace snugbatch::detail

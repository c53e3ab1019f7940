// What all epochs of a loader have in common, and what one epoch adds.
#pragma once

#include <algorithm>
#include <numeric>

#include <vector>

#include "collate/arrangement.hpp"
#include "pieces/select.hpp"
#include "plan/batch_sizes.hpp"
#include "plan/keys.hpp"

namespace snugbatch::detail {

// An epoch's table has a *field* for each of these facts, with an entry for each batch and one more. These
// are the fields' numbers, or kNone. Padded batches of the lengths {2, 3} and {5} give
//
//     first_row  0 2 3
//     longest    3 5 0
//     tokens     5 5 0
struct Fields {
  u32 first_row = 0;
  u32 first_slot = 0;  // These two are `first_row` too, unless a row holds several slots.
  u32 first_segment = 0;
  u32 longest = 0;  // These two are each followed by the other sequences' fields.
  u32 tokens = 0;
  u32 labels = kNone;
  u32 examples = kNone;   // The first parts of examples, when splitting.
  u32 attention = kNone;  // The sum of L²/q over the segments of shared rows, with `attention_break_even`.
  u32 gaps = kNone;       // Cells that `tokens` counts, though they are gaps. One for each sequence.
  u32 count = 0;

  // A table that is sorted by cost also lists the batches in that order, and their costs in two halves.
  u32 by_cost = 0;
  u32 low_costs = 0;
  u32 high_costs = kNone;  // Only a quadratic cost needs more than 32 bits.
  u32 count_when_sorted = 0;
};

struct Table {
  Array<u32> entries{};
  i64 stride = 0;
  bool paired = false;  // The batches are not adjacent, so each has two entries: its start, and its end.

  [[nodiscard]] u32* field(u32 index) const { return entries.data() + (index * stride); }
  // How many batches greedy cutting made, before any were split.
  [[nodiscard]] u32* greedy_count() const { return entries.data() + entries.size() - 1; }
};

// What a mix knows of its whole corpus, of which the set-up sees only specimens.
struct KnownSizes {
  std::vector<i64> widths{};  // Those that `num_buckets` chooses.
  u32 mean = 0;               // In the source whose pieces are shortest.
};

struct PlanSetup {
  PlanOptions options{};  // From `resolve_options`, and without `indices`.
  u32 sequences = 1;
  Budget budget{};
  Totals totals{};
  std::string_view overlong_choices{};
  KnownSizes known{};
  // Frames far outnumber a transcript's tokens. To tell a short transcript from a long one, grouping
  // multiplies the other sequences' lengths by this, which makes them as long as the first on average. 0 for
  // token ids alone.
  double others_scale = 0;

  // Pieces are sorted by size, which keeps each epoch's reads within the cache, since its order stays close
  // to this one. With `input_order` they are sorted only by bucket. Either way a bucket is a range of pieces.
  Pieces pieces{};
  bool input_order = false;
  i32 last_position = 0;

  std::vector<Bucket> buckets{};
  const Bucket* device_buckets = nullptr;
  Fields fields{};

  u32 batches = 0;                      // As cut, before `drop_last` takes any to fill the steps.
  u32 rows = 0;                         // In those batches.
  std::span<const EvenBatches> even{};  // One of these two is empty. Both lie on the device.
  std::span<const Tile> tiles{};
  u64 fallback_key = 0;  // Gives an order that the tiles cut into no more than `batches`.

  Storage storage{};

  template <class Exec, class T>
  std::span<const T> keep(Exec& exec, const std::vector<T>& values) {
    return {storage.keep(upload(exec, values)), values.size()};
  }

  template <class Exec>
  void upload_batch_sizes(Exec& exec, const BatchSizes& sizes) {
    batches = sizes.batches;
    rows = sizes.rows;
    device_buckets = keep(exec, buckets).data();
    even = keep(exec, sizes.even);
    tiles = keep(exec, sizes.tiles);
  }

  [[nodiscard]] LengthTable lengths() const { return {pieces.lengths.data(), pieces.count, sequences}; }
};

// An epoch that was drawn as a list consists of *laps*: see mix/laps.hpp.
struct Laps {
  std::vector<u32> piece_ends{};  // Of each lap.
  std::vector<u32> batch_ends{};  // Of each range of batches that may come in any order.
};

struct EpochPlan {
  u64 key = 0;
  Pieces pieces{};
  Arrangement arrangement{};       // Without matrices, which come from the table.
  const u32* row_slots = nullptr;  // If a row holds several slots: the first slot and segment of each row.
  const u32* row_segments = nullptr;
  u32 segments = 0;  // That the arrangement lists, if rows are shared.
  Table table{};     // On the host.
  Storage storage{};
  Laps laps{};  // Empty if the epoch has each of the loader's pieces once.
};

// Upper bounds on one batch.
struct BatchBound {
  i64 pieces = 0;
  i64 segments = 0;                // Those that the arrangement lists.
  i64 tokens = 0;                  // Over all sequences.
  std::vector<i64> by_sequence{};  // Their tokens. It matters if they differ in bytes, and may be left empty.

  void add(std::span<const Matrix> matrices) {
    pieces += matrices.front().examples;
    segments += matrices.front().segments;
    by_sequence.resize(matrices.size());
    for (const Matrix& matrix : matrices) by_sequence[matrix.sequence] += matrix.tokens;
    tokens = std::reduce(by_sequence.begin(), by_sequence.end());
  }

  void widen(const BatchBound& other) {
    pieces = std::max(pieces, other.pieces);
    segments = std::max(segments, other.segments);
    tokens = std::max(tokens, other.tokens);
    by_sequence.resize(other.by_sequence.size());
    std::ranges::transform(by_sequence, other.by_sequence, by_sequence.begin(), greater<i64>);
  }
};

}  // namespace snugbatch::detail

// What a loader's epochs have in common, and what one epoch adds.
#pragma once

#include <array>
#include <string>
#include <vector>

#include "collate/recipe.hpp"
#include "common/executor.hpp"
#include "common/lookup.hpp"
#include "plan/cutting.hpp"
#include "plan/keys.hpp"
#include "plan/packing.hpp"

namespace snugbatch::detail {

// Sorted by size, unless the input order is wanted; then by bucket. Either way a bucket is a range of pieces.
// Sorting once also keeps each epoch's gathers within the cache, since its order stays close to this one.
struct Pieces {
  u32 count = 0;
  Array<u32> examples{};
  Array<u32> skips{};    // Absent unless splitting.
  Array<u32> lengths{};  // Sequence after sequence.
  Array<u32> labels{};   // Absent unless tokens have labels. Under MaskedLM, the maskable tokens.

  // On the CPU only. Of each sequence's lengths, and then of the labels.
  std::array<std::vector<u32>, kMaxSequences + 1> digests{};

  [[nodiscard]] PieceTable table() const { return {examples.data(), skips.data()}; }
  [[nodiscard]] Lookup lengths_of(u32 sequence) const {
    return look_up(lengths.data() + (i64{sequence} * count), digests[sequence]);
  }
  [[nodiscard]] Lookup label_counts() const { return look_up(labels.data(), digests.back()); }
};

// Over the entries of `indices`.
struct Census {
  i64 examples = 0;
  i64 tokens = 0;
  i64 truncated_tokens = 0;
  i64 unlabelled_examples = 0;
};

// Where each fact lies in an epoch's table, which has `batches + 1` entries for each. Absent ones are kNone.
struct Fields {
  u32 first_row = 0;
  u32 first_slot = 0;
  u32 first_segment = 0;
  u32 longest = 0;  // These two are followed by the other sequences'.
  u32 tokens = 0;
  u32 labels = kNone;
  u32 examples = kNone;  // First parts, when splitting.
  u32 count = 0;

  // These follow only in a table that is sorted by cost: the batches in that order, and their costs' halves.
  u32 by_cost = 0;
  u32 low_costs = 0;
  u32 high_costs = kNone;  // Only a quadratic cost needs more than 32 bits.
  u32 count_when_sorted = 0;
};

struct Blueprint {
  PlanOptions options{};  // Without `indices`.
  u32 sequences = 1;
  Labels labels = Labels::per_example;
  Budget budget{};
  Census census{};
  Pieces pieces{};
  std::vector<Bucket> buckets{};
  Array<Bucket> device_buckets{};
  Fields fields{};

  u32 batches = 0;  // As cut, before `drop_last` takes any to fill the steps.
  u32 rows = 0;     // In those batches.
  Array<EvenBatches> even{};
  Array<Tile> tiles{};
  u64 proven_key = 0;  // Gives an order that the tiles cut into no more than `batches`.

  KeyRule keys{};
  Array<BucketKeys> bucket_keys{};
  Array<u32> key_table{};

  Array<Pattern> patterns{};
  Array<Share> shares{};
  u32 packed_rows = 0;
  u32 packed_segments = 0;

  u32 most_examples = 0;  // In a batch. These two when packed, or flat with a budget.
  u32 most_bounds = 0;
  u32 longest_position = 0;

  bool masked = false;
  Masking masking{};
  Array<u32> maskable_bits{};
  Array<u32> maskable_counts{};

  [[nodiscard]] bool packed() const { return options.layout == Layout::packed; }
  [[nodiscard]] bool flat() const { return options.layout == Layout::flat; }
  [[nodiscard]] LengthTable lengths() const { return {pieces.lengths.data(), pieces.count, sequences}; }

  void share_with_stream(Runtime& runtime) const {
    for (const Buffer* buffer :
         {&pieces.examples.buffer, &pieces.skips.buffer, &pieces.lengths.buffer, &pieces.labels.buffer,
          &device_buckets.buffer, &even.buffer, &tiles.buffer, &bucket_keys.buffer, &key_table.buffer,
          &patterns.buffer, &shares.buffer, &maskable_bits.buffer, &maskable_counts.buffer}) {
      runtime.share_with_stream(*buffer);
    }
  }
};

struct Table {
  Array<u32> entries{};
  i64 stride = 0;
  bool paired = false;  // Batches are not adjacent, so each has two entries: its start, and its end.

  [[nodiscard]] u32* field(u32 index) const { return entries.data() + (index * stride); }
  // How many batches greedy cutting made, before any were split.
  [[nodiscard]] u32* greedy_count() const { return entries.data() + entries.size() - 1; }
};

struct EpochPlan {
  u64 key = 0;
  Array<u32> order{};           // The piece in each slot.
  Array<u32> segment_pieces{};  // These two for flat and packed layouts.
  Array<u32> segment_starts{};
  Array<u32> row_slots{};  // These two for the packed layout: the first of each row.
  Array<u32> row_segments{};
  Table table{};  // On the host.

  [[nodiscard]] auto device_arrays() const {
    return std::array{&order, &segment_pieces, &segment_starts, &row_slots, &row_segments};
  }

  void share_with_stream(Runtime& runtime) const {
    for (const Array<u32>* array : device_arrays()) runtime.share_with_stream(array->buffer);
  }
};

}  // namespace snugbatch::detail

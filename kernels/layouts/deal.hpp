// One packed epoch: shuffles the rows, and deals the pieces of each size into them anew. Both are bijections
// that need no memory, so nothing is sorted.
#pragma once

#include "common/random.hpp"
#include "layouts/packing.hpp"

namespace snugbatch::detail {

struct RowSource {
  u32 pattern;
  u32 row;  // Within the pattern.
};

// Leaves zeros after the last row, for the scans to turn into totals.
struct ChooseRow {
  const Pattern* patterns;
  u32 pattern_count;
  u32 rows;
  u32 width;
  bool shuffle;
  Permutation permutation;
  RowSource* sources;
  u32* slots;
  u32* segments;

  SNUG_HD void operator()(i64 i) const {
    if (i == rows) {
      slots[i] = segments[i] = 0;
      return;
    }
    const u32 row = shuffle ? permutation(static_cast<u32>(i)) : static_cast<u32>(i);
    const u32 index = last_starting_by(patterns, pattern_count, row);
    const Pattern& pattern = patterns[index];
    sources[i] = {index, row - pattern.start};
    slots[i] = pattern.slots;
    segments[i] = pattern.segments(width);
  }
};

struct DealSegment {
  const Pattern* patterns;
  const PatternEntry* entries;
  const RowSource* sources;
  const u32* first_slots;
  const u32* first_segments;
  u32 segments;
  u32 width;
  u64 key;
  u32* order;
  u32* segment_pieces;
  u32* segment_starts;

  struct Range {
    u32 row;
    u32 row_in_pattern;
    u32 first_slot;
    u32 first_segment;
    Pattern pattern;
  };

  [[nodiscard]] SNUG_HD Range range(u32 row) const {
    return {row, sources[row].row, first_slots[row], first_segments[row], patterns[sources[row].pattern]};
  }

  [[nodiscard]] SNUG_HD Permutation shuffle_of(const PatternEntry& entry) const {
    return {entry.size_class.count, draw(key, entry.size_class.start)};
  }

  SNUG_HD void item(const Range& range, u32 slot) const {
    const Pattern& pattern = range.pattern;
    u32 piece = kNone;
    u32 cell = pattern.tokens;
    if (slot < pattern.slots) {
      const PatternEntry entry = entries[pattern.first_entry + last_starting_by(entries + pattern.first_entry,
                                                                                pattern.entries, slot)];
      const u32 index = entry.first_index + (range.row_in_pattern * entry.per_row) + (slot - entry.start);
      piece = entry.size_class.start + shuffle_of(entry)(index);
      cell = entry.first_cell + ((slot - entry.start) * entry.size_class.size);
      order[range.first_slot + slot] = piece;
    }
    const u32 segment = range.first_segment + slot;
    segment_pieces[segment] = piece;
    segment_starts[segment] = (range.row * width) + cell;
    if (segment + 1 == segments) segment_starts[segments] = (range.row + 1) * width;
  }
};

// The CPU has a faster overload with the same result.
template <class Exec>
void deal_segments(Exec& exec, u32 rows, const DealSegment& deal) {
  exec.for_each_in_ranges(deal.first_segments, rows, deal.segments, deal);
}

}  // namespace snugbatch::detail

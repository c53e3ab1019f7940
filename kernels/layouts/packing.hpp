// Best-fit decreasing on the histogram: which sizes share a row. Which pieces do is decided each epoch.
#pragma once

#include <vector>

#include "plan/histogram.hpp"

namespace snugbatch::detail {

// Consecutive rows that hold the same sizes. If rows 0 and 1 each hold the sizes 5 2 2, in 10 cells:
//
//     pattern  {start 0, first_entry 0, entries 2, slots 3, tokens 9}
//     entries  {start 0, first_cell 0, per_row 1, size 5}  {start 1, first_cell 5, per_row 2, size 2}
struct Pattern {
  u32 start = 0;  // Its first row.
  u32 first_entry = 0;
  u32 entries = 0;
  u32 slots = 0;   // In each row.
  u32 tokens = 0;  // Likewise.

  [[nodiscard]] SNUG_HD u32 segments(u32 width) const { return slots + (tokens < width ? 1 : 0); }
};

// The pieces of one size in each row of a pattern.
struct PatternEntry {
  u32 start = 0;  // Its first slot within the row.
  u32 first_cell = 0;
  u32 per_row = 0;
  u32 first_index = 0;  // Among the pieces of this size, for the pattern's first row.
  SizeClass size_class{};
};

struct Packing {
  std::vector<Pattern> patterns{};
  std::vector<PatternEntry> entries{};
  u32 rows = 0;
};

// No size is above `capacity`. `most_slots` is kNone for no limit.
Packing pack(const Histogram& histogram, u32 capacity, u32 most_slots);

}  // namespace snugbatch::detail

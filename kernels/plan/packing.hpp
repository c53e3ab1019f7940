// Best-fit decreasing on the histogram: which sizes share a row. Which pieces do is decided each epoch.
#pragma once

#include <vector>

#include "plan/histogram.hpp"

namespace snugbatch::detail {

// Consecutive rows that hold the same sizes.
struct Pattern {
  u32 start = 0;  // Its first row.
  u32 first_share = 0;
  u32 shares = 0;
  u32 slots = 0;   // In each row.
  u32 tokens = 0;  // Likewise.
};

// The pieces of one size in each row of a pattern.
struct Share {
  u32 start = 0;  // Its first slot within the row.
  u32 first_cell = 0;
  u32 per_row = 0;
  u32 first_rank = 0;  // Within the class, for the pattern's first row.
  SizeClass size_class{};
};

struct Packing {
  std::vector<Pattern> patterns{};
  std::vector<Share> shares{};
  u32 rows = 0;
};

// No size is above `capacity`. `most_slots` is kNone for no limit.
Packing pack(const Histogram& histogram, u32 capacity, u32 most_slots);

}  // namespace snugbatch::detail

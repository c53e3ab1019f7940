// Draws from each source of a mix what it is owed.
//
// A source is walked in *passes*, each a keyed permutation of its examples. Where it stands is a few numbers,
// so a draw costs what it takes, however large the source is.
#pragma once

#include <memory_resource>
#include <span>
#include <vector>

#include "mix/members.hpp"

namespace snugbatch::detail {

inline constexpr int kShareBits = 48;     // A source's share is a fraction of 2^48.
inline constexpr int kFractionBits = 16;  // What it is owed is counted in 2^-16 of the unit.

struct Cursor {
  i64 drawn = 0;  // Whole examples, over all passes.
  i64 skip = 0;   // Tokens of the next one.
  i64 owed = 0;   // Its share of all so far, less what it gave. Within one example of 0.

  friend bool operator==(const Cursor&, const Cursor&) = default;
};

// An *entry* is a range of an example, with its exact length before truncation.
struct SourceDraw {
  explicit SourceDraw(std::pmr::memory_resource* memory)
      : examples(memory), skips(memory), lengths(memory), amounts(memory) {}

  [[nodiscard]] u32 size() const { return static_cast<u32>(examples.size()); }

  std::pmr::vector<u32> examples;
  std::pmr::vector<u32> skips;  // Empty unless examples are cut.
  std::pmr::vector<u32> lengths;
  std::pmr::vector<u32> amounts;
  // Where each pass after the first begins: the entry, and the amount so far.
  std::vector<std::pair<u32, i64>> pass_starts;
  i64 amount = 0;
};

struct Draw {
  std::shared_ptr<std::pmr::memory_resource> memory{};  // One block, since many small ones get no huge pages.
  std::vector<SourceDraw> sources{};
  std::vector<Cursor> end{};
  i64 cells = 0;  // The tokens of the first sequence, with an empty example as 1.
};

struct WalkRules {
  const Members* members;
  std::span<const i64> totals;
  const PlanOptions* options;
};

// Draws `size` in all, in the unit of `weigh_by`, to within half an example. It stops early rather than pass
// `most_cells`, but always takes something that it is owed.
Draw draw_sources(const WalkRules& rules, std::span<const u64> shares, std::vector<Cursor> cursors, i64 size,
                  i64 most_cells);

// The whole example that a source's cursor stands in.
Piece example_at(const WalkRules& rules, u32 source, const Cursor& cursor);

// Whether a part could end after the cursor's `skip`. It allows any `max_length`, since a resize changes
// that.
bool may_stand_at(const WalkRules& rules, u32 source, const Cursor& cursor);

}  // namespace snugbatch::detail

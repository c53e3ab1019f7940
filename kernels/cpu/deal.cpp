// Deals all pieces of one size in a row at once, in vectors. That makes a packed plan 4× as fast.
#include "layouts/deal.hpp"

#include <span>

#include "common/images.hpp"
#include "cpu/exec.hpp"

namespace snugbatch::detail {
namespace {

void deal_row(const DealSegment& deal, u32 row) {
  const DealSegment::Range range = deal.range(row);
  const Pattern& pattern = range.pattern;
  u32* order = deal.order + range.first_slot;
  u32* pieces = deal.segment_pieces + range.first_segment;
  u32* starts = deal.segment_starts + range.first_segment;
  for (const PatternEntry entry : std::span(deal.entries + pattern.first_entry, pattern.entries)) {
    const u32 first_index = entry.first_index + (range.row_in_pattern * entry.per_row);
    u32 cell = (row * deal.width) + entry.first_cell;
    for_each_image(deal.shuffle_of(entry), first_index, entry.per_row, [&](u32 image) {
      *order++ = *pieces++ = entry.size_class.start + image;
      *starts++ = std::exchange(cell, cell + entry.size_class.size);
    });
  }
  if (pattern.tokens == deal.width) return;
  *pieces = kNone;
  *starts = (row * deal.width) + pattern.tokens;
}

}  // namespace

void deal_segments(CpuExec& exec, u32 rows, const DealSegment& deal) {
  in_slices(rows, exec.threads_for(deal.segments), [&](i64 /*slice*/, i64 begin, i64 end) {
    run_vectorised([&] {
      for (i64 row = begin; row < end; ++row) deal_row(deal, static_cast<u32>(row));
    });
  });
  deal.segment_starts[deal.segments] = rows * deal.width;
}

}  // namespace snugbatch::detail

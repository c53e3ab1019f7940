#include "plan/bucket.hpp"

#include <algorithm>

#include "pieces/limits.hpp"

namespace snugbatch::detail {

std::vector<Bucket> make_buckets(const Histogram& histogram, const PlanOptions& options,
                                 std::vector<i64> widths) {
  if (widths.empty()) widths = options.buckets;
  if (widths.empty() && options.num_buckets) {
    widths = optimal_widths(histogram, *options.num_buckets, greatest_multiple(options));
  }
  if (widths.empty()) widths = {kMaxStoredLength};

  std::vector<Bucket> buckets;
  u32 next = 0;
  for (std::size_t i = 0; i < widths.size(); ++i) {
    Bucket bucket{.number = static_cast<u32>(buckets.size()), .first_class = next};
    for (; next < histogram.size() && histogram[next].size <= widths[i]; ++next)
      bucket.count += histogram[next].count;
    if (bucket.count == 0) continue;
    bucket.classes = next - bucket.first_class;
    bucket.first_piece = bucket.start = histogram[bucket.first_class].start;
    bucket.kept = bucket.count;
    bucket.least_size = histogram[bucket.first_class].size;
    bucket.longest[0] = histogram[next - 1].size;
    if (!options.buckets.empty()) bucket.given_width = static_cast<u32>(widths[i]);
    if (options.batch_size) bucket.rows = static_cast<u32>(*options.batch_size);
    if (const auto& sizes = options.bucket_batch_sizes; !sizes.empty()) {
      bucket.rows = std::min(bucket.rows, static_cast<u32>(sizes[sizes.size() - widths.size() + i]));
    }
    for (u32 index = next, left = bucket.rows; left > 0 && index-- > bucket.first_class;) {
      const u32 taken = std::min(left, histogram[index].count);
      bucket.largest_sizes += u64{taken} * histogram[index].size;
      left -= taken;
    }
    buckets.push_back(bucket);
  }
  return buckets;
}

void set_widths(Bucket& bucket, const Sequences& sequences, const Budget& budget,
                const PlanOptions& options) {
  for (u32 i = 0; i < sequences.count; ++i) {
    const auto limit = static_cast<u32>(sequences.each[i].limit);
    u32 width = bucket.longest[i];
    if (options.pad_to_bucket && bucket.given_width > 0) {
      width =
          sequences.count == 1 ? bucket.given_width : std::max(width, std::min(bucket.given_width, limit));
    }
    bucket.widths[i] = budget.width(width, i);
  }
}

u64 Bucket::rows_within(const Budget& budget) const {
  u64 most = budget.scaled_cells() / std::max<u64>(row_cost(budget), 1);
  for (u32 i = 0; budget.by_sequence && i < kMaxSequences && widths[i] > 0; ++i)
    most = std::min(most, budget.scaled_cells_of(i) / budget.row_cost(widths[i]));
  return most;
}

u64 Bucket::row_cost(const Budget& budget) const {
  u128 cost = 0;
  for (const u32 width : widths) cost += budget.row_cost(width);
  return static_cast<u64>(std::min<u128>(cost, ~u64{0}));
}

}  // namespace snugbatch::detail

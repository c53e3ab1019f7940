#include "plan/bucket.hpp"

#include <algorithm>

#include "common/errors.hpp"
#include "plan/check_options.hpp"

namespace snugbatch::detail {

std::vector<Bucket> make_buckets(const Histogram& histogram, const PlanOptions& options) {
  std::vector<i64> widths = options.buckets;
  if (options.num_buckets) {
    widths = optimal_widths(histogram, *options.num_buckets, static_cast<u32>(options.pad_to_multiple_of));
  }
  if (widths.empty()) widths = {kMaxStoredLength};

  std::vector<Bucket> buckets;
  u32 next = 0;
  for (std::size_t i = 0; i < widths.size(); ++i) {
    Bucket bucket{.first_class = next};
    for (; next < histogram.size() && histogram[next].size <= widths[i]; ++next)
      bucket.count += histogram[next].count;
    if (bucket.count == 0) continue;
    bucket.classes = next - bucket.first_class;
    bucket.first_piece = bucket.start = histogram[bucket.first_class].start;
    bucket.kept = bucket.count;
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
    if (options.layout == Layout::packed) width = limit;
    if (pads_to_bucket(options) && bucket.given_width > 0) {
      width = sequences.count == 1 ? bucket.given_width : std::min(bucket.given_width, limit);
    }
    bucket.widths[i] = budget.width(width);
  }
}

Budget make_budget(const PlanOptions& options, u32 sequences) {
  Budget budget{.cells = static_cast<u32>(options.max_tokens.value_or(0)),
                .quadratic = static_cast<u32>(options.quadratic_length.value_or(0)),
                .width_multiple = static_cast<u32>(options.pad_to_multiple_of),
                .row_multiple = static_cast<u32>(options.batch_size_multiple_of)};
  if (options.layout != Layout::flat || budget.cells == 0) return budget;
  if (budget.cells < u64{sequences} * budget.width_multiple) {
    refuse("max_tokens is ", budget.cells, " but the narrowest flat batch has ",
           u64{sequences} * budget.width_multiple, " cells, with pad_to_multiple_of ", budget.width_multiple);
  }
  budget.cells -= sequences == 1 && budget.quadratic == 0 ? budget.cells % budget.width_multiple
                                                          : sequences * (budget.width_multiple - 1);
  return budget;
}

}  // namespace snugbatch::detail

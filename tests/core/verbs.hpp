// Runs each of an executor's verbs once. verbs_test.cpp judges the results.
#pragma once

#include <vector>

#include "common/executor.hpp"

namespace snugbatch::detail {

struct VerbResults {
  std::vector<u32> sorted_keys;
  std::vector<u32> sorted_order;
  std::vector<u32> scanned;
  std::vector<u32> gathered;
  std::vector<u32> range_of_item;
  std::vector<u32> range_sums;
  Summary summary;
};

struct NameRange {
  const u32* starts;
  u32* out;
  [[nodiscard]] SNUG_HD static u32 range(u32 index) { return index; }
  SNUG_HD void item(u32 range, u32 k) const { out[starts[range] + k] = range; }
};

struct SumLowBytes {
  const u32* starts;
  const u32* values;
  u32* sums;

  struct Range {
    u32 size;
    u32 first;
  };

  [[nodiscard]] SNUG_HD Range range(i64 i) const { return {starts[i + 1] - starts[i], starts[i]}; }
  [[nodiscard]] SNUG_HD Tally item(const Range& range, u32 k) const {
    return {0, values[range.first + k] % 256};
  }
  SNUG_HD void store(i64 i, const Range& /*range*/, Tally tally) const { sums[i] = tally.sum; }
};

struct ReadKey {
  const u32* keys;
  SNUG_HD i64 operator()(i64 i) const { return keys[i]; }
};

// `starts` divides the keys into ranges, and ends with their number.
template <Executor Exec>
VerbResults run_verbs(Exec exec, const std::vector<u32>& keys, int bits, const std::vector<u32>& starts) {
  const auto fetch = [&](const Array<u32>& array) { return download(exec, array.data(), array.size()); };
  const i64 count = std::ssize(keys);
  const i64 ranges = std::ssize(starts) - 1;
  const Array<u32> stored = upload(exec, keys);
  const Array<u32> bounds = upload(exec, starts);

  Array<u32> sorted = upload(exec, keys);
  Array<u32> order = count_up(exec, count);
  exec.sort_pairs(sorted, order, bits);
  const Array<u32> scanned = upload(exec, keys);
  exec.scan(scanned);
  const Array<u32> gathered = allocate<u32>(exec, count);
  const typename Exec::Lookup lookup = exec.look_up(sorted.data(), count, count);
  exec.for_each(count, Gather<typename Exec::Lookup>{lookup, order.data(), gathered.data()});
  const Array<u32> range_of_item = allocate<u32>(exec, count);
  exec.for_each_in_ranges(bounds.data(), static_cast<u32>(ranges), starts.back(),
                          NameRange{bounds.data(), range_of_item.data()});
  const Array<u32> sums = allocate<u32>(exec, ranges);
  exec.tally_ranges(ranges, count / ranges, SumLowBytes{bounds.data(), stored.data(), sums.data()});
  return {fetch(sorted),
          fetch(order),
          fetch(scanned),
          fetch(gathered),
          fetch(range_of_item),
          fetch(sums),
          exec.summarise(count, ReadKey{stored.data()})};
}

VerbResults run_verbs_on_cuda(const std::vector<u32>& keys, int bits, const std::vector<u32>& starts);

}  // namespace snugbatch::detail

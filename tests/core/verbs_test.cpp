// Each executor's verbs against the standard library.
#include "verbs.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <cstdlib>
#include <numeric>
#include <random>

#include "cpu/exec.hpp"
#include "host_runtime.hpp"

namespace snugbatch::detail {
namespace {

using Words = std::vector<u32>;

void check_ranges(const VerbResults& results, const Words& keys, const Words& starts) {
  Words range_of_item;
  Words sums;
  for (u32 range = 0; range + 1 < starts.size(); ++range) {
    range_of_item.resize(starts[range + 1], range);
    sums.push_back(0);
    for (u32 i = starts[range]; i < starts[range + 1]; ++i) sums.back() += keys[i] % 256;
  }
  EXPECT_EQ(results.range_of_item, range_of_item);
  EXPECT_EQ(results.range_sums, sums);
}

void check_sort(const VerbResults& results, const Words& keys) {
  Words order(keys.size());
  std::iota(order.begin(), order.end(), 0U);
  std::ranges::stable_sort(order, {}, [&](u32 i) { return keys[i]; });
  Words sorted;
  Words gathered;
  for (const u32 i : order) sorted.push_back(keys[i]);
  for (const u32 i : order) gathered.push_back(sorted[i]);
  EXPECT_EQ(results.sorted_order, order);
  EXPECT_EQ(results.sorted_keys, sorted);
  EXPECT_EQ(results.gathered, gathered);
}

template <class Run>
void check_verbs(const Run& run, std::initializer_list<u32> counts) {
  std::mt19937 random(1);
  for (const u32 count : counts) {
    for (const int bits : {3, 13, 32}) {
      SCOPED_TRACE(testing::Message() << count << " keys of " << bits << " bits");
      Words keys(count);
      for (u32& key : keys) key = static_cast<u32>(random()) >> (32 - bits);
      Words starts{0};  // Some ranges are empty.
      while (starts.back() < count || starts.size() < 2)
        starts.push_back(
            std::min(count, starts.back() + (static_cast<u32>(random()) % static_cast<u32>(bits * 7))));
      const VerbResults results = run(keys, bits, starts);

      check_sort(results, keys);
      check_ranges(results, keys, starts);
      Words scanned(count);
      std::exclusive_scan(keys.begin(), keys.end(), scanned.begin(), 0U);
      EXPECT_EQ(results.scanned, scanned);
      EXPECT_EQ(results.summary.sum, std::accumulate(keys.begin(), keys.end(), u64{0}));
      if (count == 0) continue;
      EXPECT_EQ(results.summary.least, std::ranges::min(keys));
      EXPECT_EQ(results.summary.greatest, std::ranges::max(keys));
    }
  }
}

// The largest count is enough for threads, and for CpuLookup's table.
TEST(Verbs, OnTheCpu) {
  for (const int threads : {1, 3}) {
    HostRuntime runtime(threads);
    check_verbs([&](const auto&... input) { return run_verbs(CpuExec(runtime), input...); },
                {0, 1, 31, 33, 5000, 400'001});
  }
}

#if SNUGBATCH_TEST_CUDA
TEST(Verbs, On_cuda) {
  try {
    require_device({.cuda = true});
  } catch (const std::runtime_error& error) {
    ASSERT_EQ(std::getenv("SNUGBATCH_REQUIRE_CUDA"), nullptr) << error.what();
    GTEST_SKIP() << "no usable GPU: " << error.what();
  }
  check_verbs(run_verbs_on_cuda, {0, 1, 31, 33, 5000, 20'001});
}
#endif

}  // namespace
}  // namespace snugbatch::detail

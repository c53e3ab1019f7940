// A damaged state must not make a loader believe a size that it only claims.
#include <gtest/gtest.h>

#include "host_runtime.hpp"
#include "snugbatch/detail/batcher.hpp"

namespace snugbatch::detail {
namespace {

TEST(State, AMixDrawsNoMoreThanItsSourcesCanBeOwed) {
  constexpr Int kToken = 1 << 16;
  constexpr Int kEpochSize = 100;
  constexpr Int kLongest = 9;
  HostRuntime runtime(1);
  const CorpusData corpus = with_sources(corpus_of(40, 100, runtime), {{"a", 10}, {"b", 30}});
  const PlanOptions options{.weights = {{"a", 1}, {"b", 1}}, .epoch_size = kEpochSize, .batch_size = 4};
  const auto end_if_owed = [&](Int tokens) {
    Batcher loader(corpus, options, {}, {}, {}, host_runtimes());
    LoaderState state = loader.state();
    state.walk[3] = state.walk[6] = tokens * kToken;
    loader.load(state);
    loader.skip_pass();
    return loader.state().walk;
  };
  for (const Int sign : {1, -1}) {
    const Int most = sign * ((2 * kEpochSize) + kLongest);
    EXPECT_NE(end_if_owed(most - sign), end_if_owed(most));
    EXPECT_EQ(end_if_owed(sign * (Int{1} << 40)), end_if_owed(most));
  }
}

}  // namespace
}  // namespace snugbatch::detail

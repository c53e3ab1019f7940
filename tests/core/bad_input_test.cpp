// Bad input of the kinds that tests/fuzz makes.
#include <gtest/gtest.h>

#include "host_runtime.hpp"
#include "snugbatch/detail/batcher.hpp"

namespace snugbatch::detail {
namespace {

TEST(BadInput, AMixDrawsNoMoreThanItsSourcesCanBeOwed) {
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

TEST(BadInput, SpanCorruptionRefusesAColumnThatIsNamedAfterItsLabels) {
  HostRuntime runtime(1);
  const auto ragged = [](const std::string& name) { return RawColumn{name, raw({1, 1, 1}), raw({0, 1, 3})}; };
  for (const std::string name : {"decoder_attention_mask", "labels_attention_mask", "decoder_weights"}) {
    const CorpusData corpus = make_corpus({ragged("input_ids"), ragged(name)}, runtime);
    try {
      const Batcher loader(corpus, {.batch_size = 2},
                           {.objective = SpanCorruption{.first_sentinel_id = 999, .eos_id = 2}}, {}, {},
                           host_runtimes());
      ADD_FAILURE() << name << " was accepted";
    } catch (const std::invalid_argument& refusal) {
      EXPECT_PRED_FORMAT2(testing::IsSubstring, "moves the tokens that '" + name + "' refers to",
                          refusal.what());
    }
  }
}

}  // namespace
}  // namespace snugbatch::detail

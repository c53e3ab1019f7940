// Most tests lean on the oracle and the invariants, so this shows that they notice what is wrong.
#include "support/invariants.hpp"

#include <utility>

#include "support/backend.hpp"
#include "support/oracle.hpp"

namespace snugbatch::test {
namespace {

Epoch epoch_of(const Recipe& recipe) {
  Loader loader(make_corpus(recipe.table), recipe.plan, recipe.collate);
  return read_epoch(loader);
}

TEST(Invariants, NoticeAnyWrongCell) {
  const Table table = {tokens({3, 7, 0, 2}), per_example("score", counting(4))};
  for (const Layout layout : {Layout::padded, Layout::flat, Layout::packed}) {
    const Recipe recipe = with_token_numbers({table,
                                              {.max_tokens = 20,
                                               .max_length = 5,
                                               .overlong = Overlong::split,
                                               .fixed_shapes = true,
                                               .layout = layout},
                                              {.position_ids = true, .objective = CausalLM{.shift = true}}});
    std::vector<Epoch> epochs = {epoch_of(recipe)};
    ASSERT_TRUE(follow_the_docs(recipe, epochs));
    for (auto& [name, array] : epochs[0].batches[0].tensors) {
      for (Int& value : array.values) {
        ++value;
        EXPECT_FALSE(follow_the_docs(recipe, epochs)) << name << " cell " << &value - array.values.data();
        --value;
      }
    }
  }
}

TEST(Invariants, NoticeAnEpochMadeUnderOtherOptions) {
  const Table table = {tokens(skewed_lengths(60, 20))};
  const std::vector<std::pair<PlanOptions, PlanOptions>> asked_and_made = {
      {{.max_tokens = 40}, {.max_tokens = 48}},
      {{.max_tokens = 40, .quadratic_length = 50}, {.max_tokens = 40}},
      {{.max_tokens = 40, .batch_size_multiple_of = 4}, {.max_tokens = 40}},
      {{.batch_size = 8}, {.batch_size = 7}},
      {{.batch_size = 8}, {.batch_size = 8, .drop_last = true}},
      {{.batch_size = 8, .drop_last = true}, {.batch_size = 8}},
      {{.batch_size = 8}, {.indices = joined({counting(59), {0}}), .batch_size = 8}},
      {{.batch_size = 8, .shuffle = false}, {.batch_size = 8, .noise = 0.5, .shuffle = false}},
      {{.batch_size = 8, .largest_first = true}, {.batch_size = 8, .shuffle = false}},
      {{.max_tokens = 60, .buckets = {5, 20}}, {.max_tokens = 60, .group_by_length = false}},
      {{.batch_size = 8, .num_buckets = 2, .pad_to_bucket = true},
       {.batch_size = 8, .num_buckets = 3, .pad_to_bucket = true}},
      {{.batch_size = 8, .pad_to_multiple_of = 8}, {.batch_size = 8}},
      {{.batch_size = 8, .accumulation = 2}, {.batch_size = 8}},
  };
  for (const auto& [asked, made] : asked_and_made) {
    EXPECT_FALSE(follow_the_docs({table, asked}, {epoch_of({table, made})})) << describe({{}, asked});
  }
}

}  // namespace
}  // namespace snugbatch::test

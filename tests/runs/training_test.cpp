// Whole trainings under the random recipes: mixed or not, in every layout, with or without context ranks.
#include "runs/training.hpp"

#include <algorithm>
#include <numeric>
#include <set>

#include "runs/jobs.hpp"
#include "support/feature_recipe.hpp"
#include "support/oracle.hpp"

namespace snugbatch::test {
namespace {

SNUG_BACKEND_SUITE(Trainings);

void concatenate(Recipe& recipe) {
  PlanOptions& plan = recipe.plan;
  if (repeats_tokens(plan) || sequences_of(recipe).size() > 1) return;
  Recipe changed = recipe;
  changed.plan = {.indices = plan.indices,
                  .batch_size = plan.batch_size,
                  .max_tokens = plan.max_tokens,
                  .batch_size_multiple_of = plan.batch_size_multiple_of,
                  .shuffle = plan.shuffle,
                  .seed = plan.seed,
                  .drop_last = plan.drop_last,
                  .max_length = sequences_of(recipe).front().limit.value_or(7),
                  .fixed_shapes = plan.fixed_shapes,
                  .layout = Layout::concatenated,
                  .accumulation = plan.accumulation};
  if (!is_accepted(changed) || std::ranges::count(recipe.table, Role::position, &TableColumn::role) > 0)
    return;
  recipe = find_column(recipe.table, "token_numbers") != nullptr ? changed : with_token_numbers(changed);
}

/// Makes the options suit the size, and leaves the recipe as it was if its examples would not fit.
void share_context(Recipe& recipe, Int size) {
  Recipe changed = recipe;
  PlanOptions& plan = changed.plan;
  if (std::holds_alternative<SpanCorruption>(recipe.collate.objective)) return;
  if (plan.layout != Layout::padded && repeats_tokens(plan)) return;
  if (plan.layout != Layout::padded) changed.collate.host_lengths = false;
  plan.pad_to_multiple_of = std::lcm(plan.pad_to_multiple_of, 2 * size);
  for (auto& [name, multiple] : plan.pad_to_multiple_of_by_sequence) multiple = std::lcm(multiple, 2 * size);
  if (has_full_rows(plan) || cuts(plan))
    plan.max_length = round_up(*sequences_of(recipe).front().limit, plan.pad_to_multiple_of);
  plan.context_size = size;
  const bool has_positions = std::ranges::count(recipe.table, Role::position, &TableColumn::role) > 0;
  const auto* seq2seq = std::get_if<Seq2Seq>(&recipe.collate.objective);
  if (has_positions || (seq2seq != nullptr && !seq2seq->decoder_start_id) || !is_accepted(changed)) return;
  if (fits(changed)) recipe = std::move(changed);  // The gaps count against the limits.
}

Recipe prepared(Recipe recipe, Random& random) {
  if (random.chance(0.25)) concatenate(recipe);
  PlanOptions& plan = recipe.plan;
  plan.short_segments = plan.layout == Layout::flat && plan.fixed_shapes && random.chance(0.7);
  if (plan.shuffle && !plan.sort_window && random.chance(0.4))
    plan.attention_break_even = random.pick<Int>({1, 8, 500});
  if (random.chance(0.3)) share_context(recipe, random.between(2, 3));
  plan.world_size = std::min<Int>(plan.world_size, 4);
  plan.same_every_epoch = false;
  if (plan.indices) {  // A repeated index would make "once" mean several times.
    std::set<Int> seen;
    std::erase_if(*plan.indices, [&](Int index) { return !seen.insert(index).second; });
  }
  return recipe;
}

TEST_P(Trainings, LoseAndRepeatNothingAcrossWeightsRanksAndSizes) {
  for_random_jobs(on_gpu() ? 60 : 500, 1, [](const Recipe& given, Random& random) {
    Recipe recipe = prepared(given, random);
    const bool mixed = random.chance(0.75);
    if (mixed && random.chance(1.0 / 3)) recipe.plan.weigh_by = WeighBy::examples;
    train(std::move(recipe), random, device(), mixed);
  });
}

}  // namespace
}  // namespace snugbatch::test

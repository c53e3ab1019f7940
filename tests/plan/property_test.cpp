// Random corpora under random options, against the oracle and the invariants.
#include <algorithm>
#include <cstdlib>
#include <stdexcept>
#include <string>

#include "support/backend.hpp"
#include "support/random_recipe.hpp"
#include "support/refusals.hpp"

namespace snugbatch::test {
namespace {

class Property : public BackendTest {
 protected:
  static void check_recipes(Int count, Int scale);
};

SNUG_RUN_ON(Property, "cpu", "cuda");

/// SNUGBATCH_TEST_ROUNDS multiplies the number of recipes, for a soak.
Int rounds() {
  const char* text = std::getenv("SNUGBATCH_TEST_ROUNDS");
  return text == nullptr ? 1 : std::stoll(text);
}

void Property::check_recipes(Int count, Int scale) {
  Int accepted = 0;
  Int failures = 0;
  for (Int seed = 0; seed < count && failures < 10; ++seed) {
    const Recipe recipe = random_recipe(seed, scale);
    const std::string reason = reason_to_refuse(recipe);
    testing::AssertionResult result = testing::AssertionSuccess();
    try {
      if (reason.empty()) {
        result = works(recipe, /*epochs=*/2, /*from_device_tensors=*/seed % 4 == 0);
        ++accepted;
      } else {
        result = refuses([&] { make_loader(recipe).set_epoch(0); }, {}) << ": " << reason << describe(recipe);
      }
    } catch (const std::invalid_argument& error) {
      // Only the constructor may refuse, so that nothing fails in the middle of training.
      if (!may_be_refused(recipe) || !refuses([&] { make_loader(recipe).set_epoch(0); }, {"max_tokens"})) {
        result = testing::AssertionFailure() << "refused: " << error.what() << describe(recipe);
      }
    } catch (const std::exception& error) {
      result = testing::AssertionFailure() << "threw: " << error.what() << describe(recipe);
    }
    EXPECT_TRUE(result) << "recipe " << seed;
    failures += result ? 0 : 1;
  }
  record_figure("recipes_accepted", ratio(accepted, 1));
  EXPECT_GT(accepted, count * 2 / 3);
}

TEST_P(Property, EveryRecipeWorksOrIsRefusedAsDocumented) {
  check_recipes((on_gpu() ? 500 : 5000) * rounds(), 1);
}

// These cross the tiles, windows and blocks that the kernels divide their work into.
TEST_P(Property, LargerRecipesToo) { check_recipes((on_gpu() ? 60 : 200) * rounds(), 30); }

}  // namespace
}  // namespace snugbatch::test

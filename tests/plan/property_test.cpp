// Random corpora under random options, against the oracle and the invariants.
#include <algorithm>
#include <functional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "support/backend.hpp"
#include "support/feature_recipe.hpp"
#include "support/refusals.hpp"
#include "support/varied_recipe.hpp"

namespace snugbatch::test {
namespace {

class Property : public BackendTest {
 protected:
  static void check_recipes(Int count, Int scale);
  static void check_feature_recipes(Int count, Int scale);
};

SNUG_RUN_ON(Property, "cpu", "cuda");

/// Whether `action` is refused with a message that gives one of the reasons.
testing::AssertionResult refuses_for(const std::function<void()>& action, const Recipe& recipe,
                                     std::vector<std::string> reasons) {
  if (may_be_refused(recipe)) reasons.insert(reasons.end(), {"max_tokens is", "cuts some short"});
  try {
    action();
  } catch (const std::invalid_argument& error) {
    const std::string_view message = error.what();
    const auto given = [message](const std::string& reason) {
      return message.find(reason) != std::string_view::npos;
    };
    if (std::ranges::any_of(reasons, given)) return testing::AssertionSuccess();
    return testing::AssertionFailure() << "refused with \"" << message << "\", but the reasons are "
                                       << testing::PrintToString(reasons) << describe(recipe);
  }
  return testing::AssertionFailure() << "accepted in spite of " << testing::PrintToString(reasons)
                                     << describe(recipe);
}

void Property::check_recipes(Int count, Int scale) {
  Int accepted = 0;
  Int failures = 0;
  for (Int seed = 0; seed < count && failures < 10; ++seed) {
    const Recipe recipe = varied_recipe(seed, scale);
    const std::vector<std::string> reasons = reasons_to_refuse(recipe);
    const auto construct = [&] { make_loader(recipe).set_epoch(0); };
    testing::AssertionResult result = testing::AssertionSuccess();
    try {
      if (reasons.empty()) {
        result = works(recipe, /*epochs=*/2, /*from_device_tensors=*/seed % 4 == 0);
        ++accepted;
      } else {
        result = refuses_for(construct, recipe, reasons);
      }
    } catch (const std::invalid_argument& error) {
      // Only the constructor may refuse, so that nothing fails in the middle of training.
      if (!may_be_refused(recipe) || !refuses(construct, {"max_tokens"})) {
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

testing::AssertionResult collators_agree(Loader tuned, Loader plain) {
  detail::use_plain_collator(plain);
  return same(read_epoch(tuned), read_epoch(plain)) << ", against the plain collator";
}

void Property::check_feature_recipes(Int count, Int scale) {
  Int accepted = 0;
  Int failures = 0;
  for (Int seed = 0; seed < count && failures < 10; ++seed) {
    Recipe recipe = varied_recipe(seed, scale);
    if (!reason_to_refuse(recipe).empty()) continue;
    recipe = feature_recipe(std::move(recipe), seed);
    testing::AssertionResult result = testing::AssertionSuccess();
    try {
      if (!fits(recipe)) continue;
      ++accepted;
      result = works(recipe, /*epochs=*/2, /*from_device_tensors=*/seed % 4 == 0);
      if (result) result = collators_agree(make_loader(recipe), make_loader(recipe)) << describe(recipe);
    } catch (const std::exception& error) {
      result = testing::AssertionFailure() << "threw: " << error.what() << describe(recipe);
    }
    EXPECT_TRUE(result) << "feature recipe " << seed;
    failures += result ? 0 : 1;
  }
  record_figure("feature_recipes_accepted", ratio(accepted, 1));
  EXPECT_GT(accepted, count / 2);
}

TEST_P(Property, FramesPartsCropsWordsAndSpansFollowTheDocs) {
  check_feature_recipes((on_gpu() ? 300 : 2000) * rounds(), 1);
}

TEST_P(Property, EveryRecipeWorksOrIsRefusedAsDocumented) {
  check_recipes((on_gpu() ? 500 : 5000) * rounds(), 1);
}

// These cross the tiles, windows and blocks that the kernels divide their work into.
TEST_P(Property, LargerRecipesToo) { check_recipes((on_gpu() ? 60 : 200) * rounds(), 30); }
TEST_P(Property, LargerFeatureRecipesToo) { check_feature_recipes((on_gpu() ? 20 : 40) * rounds(), 30); }

}  // namespace
}  // namespace snugbatch::test

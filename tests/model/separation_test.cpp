// check_separation refuses exactly the models in which an example's outputs depend on another example.
#include "snugbatch/separation.hpp"

#include <ATen/ATen.h>
#include <gtest/gtest.h>

#include <cstdint>
#include <functional>
#include <limits>
#include <stdexcept>
#include <string>
#include <vector>

#include "common/transformer.hpp"
#include "snugbatch/snugbatch.hpp"

namespace snugbatch {
namespace {

constexpr std::int64_t kVocabulary = 16;
constexpr std::int64_t kRow = 8;
constexpr const char* kLeak = "snugbatch: the examples of a batch see each other";

/// Packed, these give the rows [5 + 2 + a tail of 1] and [4 + 4].
Batch first_batch(Layout layout, const std::vector<std::vector<int>>& rows = {
                                     {1, 2, 3, 4, 5}, {6, 7, 8, 9}, {10, 11, 12, 13}, {14, 15}}) {
  Loader loader(Corpus({{"input_ids", rows}}),
                {.batch_size = 4, .shuffle = false, .max_length = kRow, .layout = layout});
  return *loader.begin();
}

TEST(Separation, FindsALeakInADeclaredSequence) {
  const std::vector<std::vector<int>> rows = {{1, 2, 3}, {4, 5}};
  Loader loader(Corpus({{"tokens", rows}}, {{"tokens", Role::sequence}}),
                {.batch_size = 2, .layout = Layout::flat});
  const Batch batch = loader.next();
  const at::Tensor table = at::randn({kVocabulary, 4}).requires_grad_();
  EXPECT_TRUE(check_separation([&] { return at::embedding(table, batch["tokens"]); }, batch));
  EXPECT_THROW(static_cast<void>(
                   check_separation([&] { return at::embedding(table, batch["tokens"]).cumsum(1); }, batch)),
               std::invalid_argument);
}

/// The error, or "passes", or "nothing could show".
std::string verdict(const std::function<at::Tensor()>& model, const Batch& batch) {
  try {
    return check_separation(model, batch) ? "passes" : "nothing could show";
  } catch (const std::invalid_argument& error) {
    return error.what();
  }
}

testing::AssertionResult says(const std::string& found, const std::string& expected) {
  if (found.find(expected) != std::string::npos) return testing::AssertionSuccess();
  return testing::AssertionFailure() << found;
}

class CheckSeparation : public testing::Test {
 protected:
  CheckSeparation() {
    at::manual_seed(0);
    table_ = at::randn({kVocabulary, 4}).requires_grad_();
  }

  /// The verdict on a model that is a table and then `layers`.
  std::string verdict_on(const std::function<at::Tensor(const at::Tensor&)>& layers) const {
    return verdict([&] { return layers(at::embedding(table_, batch_["input_ids"])); }, batch_);
  }

  Batch batch_ = first_batch(Layout::packed);
  at::Tensor table_;
};

TEST_F(CheckSeparation, ATransformerNeedsItsSegmentMask) {
  for (const at::ScalarType dtype : {at::kFloat, at::kBFloat16, at::kHalf}) {
    examples::Transformer model(
        {.vocabulary = kVocabulary, .positions = kRow, .outputs = 2, .width = 32, .layers = 2});
    model.to(dtype);
    for (const Layout layout : {Layout::flat, Layout::packed}) {
      SCOPED_TRACE(c10::str(dtype, layout == Layout::flat ? ", flat" : ", packed"));
      const Batch batch = first_batch(layout);
      const auto with = [&](const at::Tensor& mask) {
        return verdict([&] { return model.forward(batch["input_ids"], batch["position_ids"], mask); }, batch);
      };
      const std::int64_t width = batch["input_ids"].size(1);
      EXPECT_EQ(with(segment_mask(batch, /*causal=*/true, dtype)), "passes");
      EXPECT_EQ(with(segment_mask(batch, /*causal=*/false, at::kBool)), "passes");
      EXPECT_TRUE(says(with(at::ones({width, width}, at::kBool).tril()), kLeak));
    }
  }
}

TEST_F(CheckSeparation, FindsALeakInEveryDirection) {
  const auto from_cell = [&](std::int64_t source, std::int64_t target) {
    return verdict_on([&](const at::Tensor& x) {
      const at::Tensor mixing = at::eye(2 * kRow);
      mixing[target][source] = 1;
      return mixing.matmul(x.flatten(0, 1)).view_as(x);
    });
  };
  EXPECT_EQ(from_cell(0, 4), "passes");  // Within an example.
  EXPECT_EQ(from_cell(6, 7), "passes");  // Into the tail, which has no label.
  EXPECT_TRUE(says(from_cell(4, 5), "cell 4 of row 0"));
  EXPECT_TRUE(says(from_cell(12, 11), "cell 4 of row 1"));
  EXPECT_TRUE(says(from_cell(7, 6), "cell 7 of row 0"));  // From the tail.
  EXPECT_TRUE(says(from_cell(0, 8), "cell 0 of row 0"));  // From the row above.
}

TEST_F(CheckSeparation, FindsALeakThatHalfPrecisionRoundsAway) {
  const auto faint = [](const at::Tensor& x) {
    const at::Tensor half = x.to(at::kHalf);
    return half + half.roll(1, 1) * 1e-5 * 1e-4;
  };
  ASSERT_TRUE(faint(table_.unsqueeze(0)).equal(table_.unsqueeze(0).to(at::kHalf)));
  EXPECT_TRUE(says(verdict_on(faint), kLeak));
}

TEST_F(CheckSeparation, AnOverflowIsNoLeak) {
  const at::Tensor mask = segment_mask(batch_, /*causal=*/true, at::kBool).squeeze(1).to(at::kHalf);
  EXPECT_EQ(verdict_on([&](const at::Tensor& x) { return mask.matmul(x.to(at::kHalf)) * 1000; }), "passes");
}

TEST_F(CheckSeparation, FindsALeakBehindAClosedGateAndClosesItAgain) {
  const at::Tensor gate = at::zeros({4}).requires_grad_();
  EXPECT_TRUE(says(verdict_on([&](const at::Tensor& x) { return x + gate.tanh() * x.cumsum(1); }), kLeak));
  EXPECT_FALSE(gate.any().item<bool>());
}

TEST_F(CheckSeparation, LeavesGradientsGraphsAndRandomStateAlone) {
  const at::Tensor shift = at::zeros({4}).requires_grad_();
  const at::Tensor pending = (shift * shift + shift).sum();
  table_.mutable_grad() = at::ones_like(table_);
  at::manual_seed(1);
  const at::Tensor expected = at::rand({3});
  at::manual_seed(1);
  {
    const at::NoGradGuard no_gradients;
    EXPECT_EQ(verdict_on([&](const at::Tensor& x) { return at::dropout(x + shift, 0.5, true); }), "passes");
    EXPECT_FALSE(at::GradMode::is_enabled());
  }
  EXPECT_TRUE(at::rand({3}).equal(expected));
  EXPECT_TRUE(table_.grad().equal(at::ones_like(table_)));
  EXPECT_FALSE(shift.grad().defined());
  pending.backward();
  EXPECT_TRUE(shift.grad().equal(at::ones({4})));
}

TEST_F(CheckSeparation, FollowsTokensThatAreLookedUpByColumn) {
  const auto by_column = [&] { return at::embedding(table_, batch_["input_ids"].t()); };
  EXPECT_EQ(verdict([&] { return by_column().transpose(0, 1); }, batch_), "passes");
  EXPECT_TRUE(says(verdict([&] { return by_column().cumsum(0).transpose(0, 1); }, batch_), kLeak));
}

TEST_F(CheckSeparation, SaysWhenItCannotTell) {
  constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
  EXPECT_TRUE(says(verdict_on([](const at::Tensor& x) { return x.sum(); }), "shape [2, 8, ...]"));
  EXPECT_TRUE(says(verdict_on([](const at::Tensor& x) { return x * kNan; }), "NaN"));
  EXPECT_TRUE(says(verdict_on([](const at::Tensor& x) { return x.round(); }), "passes no gradient"));
  const auto routed = [](const at::Tensor& x) {
    const at::Tensor copy = x.clone();
    copy.register_hook([](const at::Tensor& gradient) { return gradient + 1; });
    return copy.clone();
  };
  EXPECT_TRUE(says(verdict_on(routed), "a gradient of its own"));
  table_.requires_grad_(false);
  EXPECT_TRUE(says(verdict_on([](const at::Tensor& x) { return x; }), "requires_grad_()"));
}

TEST_F(CheckSeparation, RunsNoModelOnABatchWithoutNeighbours) {
  const auto never = []() -> at::Tensor { throw std::logic_error("the model ran"); };
  EXPECT_EQ(verdict(never, first_batch(Layout::padded)), "passes");
  EXPECT_EQ(verdict(never, first_batch(Layout::packed, {{1, 2, 3, 4, 5}, {6, 7, 8, 9, 10, 11}})),
            "nothing could show");
}

}  // namespace
}  // namespace snugbatch

// A model's loss and gradients do not depend on how its examples were batched.
#include <gtest/gtest.h>
#include <torch/cuda.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstdlib>
#include <random>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "common/transformer.hpp"
#include "snugbatch/snugbatch.hpp"

namespace snugbatch {
namespace {

using Ints = std::vector<std::int64_t>;

constexpr std::int64_t kVocabulary = 24;
constexpr std::int64_t kIgnored = -100;
constexpr std::int64_t kRow = 24;
constexpr std::int64_t kPadId = 2;  // Also a real token, as when pad is eos.

// The model computes in doubles, which leaves a wide gap between rounding and the smallest real mistake.
constexpr double kRounding = 1e-10;
constexpr double kMistake = 1e-4;

struct Examples {
  std::vector<Ints> ids;
  std::vector<Ints> tags;  // A label for about two tokens in three.
  Ints prompt_lengths;
};

/// With an empty example, one of a single token, one that fills a row, and some that are all prompt.
Examples make_examples() {
  std::mt19937_64 engine(7);
  const auto below = [&](std::int64_t limit) { return static_cast<std::int64_t>(engine() >> 1U) % limit; };
  Examples made;
  for (const std::int64_t length : Ints{5, 1, 12, 0, 7, 3, kRow, 2, 9, 7, 17, 4, 6, 11, 3, 8, 14, 5, 10}) {
    Ints& ids = made.ids.emplace_back();
    Ints& tags = made.tags.emplace_back();
    for (std::int64_t i = 0; i < length; ++i) {
      ids.push_back(below(kVocabulary));
      tags.push_back(below(3) == 0 ? kIgnored : below(kVocabulary));
    }
    made.prompt_lengths.push_back(length == 3 ? length : below(length / 2 + 1));
  }
  return made;
}

struct Form {
  std::string name;
  PlanOptions plan;
  Side padding_side = Side::right;
};

std::vector<Form> padded_forms() {
  return {
      {"right", {.batch_size = 5}},
      {"left", {.batch_size = 5, .group_by_length = false}, Side::left},
      {"fixed", {.max_tokens = 72, .buckets = {8, kRow}, .pad_to_bucket = true, .fixed_shapes = true}},
      {"fixed, left", {.batch_size = 7, .fixed_shapes = true}, Side::left},
      {"accumulated", {.batch_size = 2, .sort_window = 6, .pad_to_multiple_of = 4, .accumulation = 3}},
  };
}

std::vector<Form> unpadded_forms() {
  constexpr Layout kFlat = Layout::flat;
  constexpr Layout kPacked = Layout::packed;
  return {
      {"flat", {.batch_size = 5, .layout = kFlat}},
      {"flat, fixed", {.max_tokens = 48, .fixed_shapes = true, .layout = kFlat}},
      {"flat, accumulated", {.max_tokens = 32, .pad_to_multiple_of = 8, .layout = kFlat, .accumulation = 2}},
      {"packed", {.batch_size = 3, .max_length = kRow, .layout = kPacked}},
      {"packed, fixed", {.batch_size = 4, .max_length = 32, .fixed_shapes = true, .layout = kPacked}},
      {"packed, accumulated", {.batch_size = 1, .max_length = kRow, .layout = kPacked, .accumulation = 3}},
  };
}

/// How attention keeps the examples of a row apart.
enum class Separation : std::uint8_t { boolean_mask, additive_mask, cu_seq_lens, none };

/// A summed loss, its gradient as one vector on the host, and the number of its terms.
struct Sums {
  double loss = 0;
  at::Tensor gradient = at::zeros({1}, at::kDouble);
  std::int64_t labels = 0;

  void add(const Sums& other, double weight = 1) {
    loss += other.loss * weight;
    gradient = gradient + other.gradient * weight;
    labels += other.labels;
  }
};

/// The largest differences from the examples run alone, over the steps of an epoch.
struct Gap {
  double loss = 0;
  double gradient = 0;
};

/// Unlike std::max, lets a NaN through.
void raise_to(double& worst, double value) {
  if (std::isnan(value) || value > worst) worst = value;
}

class Equivalence : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    if (GetParam() == "cuda") {
      if (std::getenv("CUDASIM") != nullptr) GTEST_SKIP() << "needs cuBLAS, which the simulator lacks";
      if (SNUGBATCH_TEST_CUDA == 0 || !torch::cuda::is_available()) {
        const char* required = std::getenv("SNUGBATCH_REQUIRE_CUDA");
        ASSERT_FALSE(required != nullptr && std::string_view(required) == "1") << "no usable GPU";
        GTEST_SKIP() << "no usable GPU";
      }
    }
    model_.to(device(), at::kDouble);
  }

  static at::Device device() { return at::Device(GetParam()); }
  static at::Tensor row_of(const Ints& values) {
    return at::tensor(values, at::kLong).unsqueeze(0).to(device());
  }

  /// Next-token prediction after the prompt. The reference uses nothing from the library.
  void use_causal_lm(bool shift) {
    use({{"input_ids", data_.ids}, {"prompt", data_.prompt_lengths}},
        CausalLM{.shift = shift, .prompt_length = "prompt"}, /*causal=*/true);
    for (std::size_t i = 0; i < data_.ids.size(); ++i) {
      const Ints& ids = data_.ids[i];
      Ints targets(ids.size(), kIgnored);
      for (std::int64_t next = std::max<std::int64_t>(data_.prompt_lengths[i], 1); next < std::ssize(ids);
           ++next) {
        targets[next - 1] = ids[next];
      }
      alone_.push_back(run_alone(row_of(ids), row_of(targets)));
    }
  }

  /// An encoder that tags tokens. The reference uses nothing from the library.
  void use_token_labels() {
    use({{"input_ids", data_.ids}, {"labels", data_.tags}}, {}, /*causal=*/false);
    for (std::size_t i = 0; i < data_.ids.size(); ++i) {
      alone_.push_back(run_alone(row_of(data_.ids[i]), row_of(data_.tags[i])));
    }
  }

  /// Only the library knows which tokens it masks, so the reference takes them from batches of one.
  void use_masked_lm() {
    use({{"input_ids", data_.ids}},
        MaskedLM{.mask_id = 1, .vocab_size = kVocabulary, .special_ids = {0, 1}, .probability = 0.3},
        /*causal=*/false);
    Loader loader(corpus(), {.batch_size = 1, .group_by_length = false, .shuffle = false},
                  {.objective = objective_});
    for (const Batch& batch : loader) {
      const std::int64_t length = std::ssize(data_.ids.at(alone_.size()));
      alone_.push_back(
          run_alone(batch["input_ids"].narrow(1, 0, length), batch["labels"].narrow(1, 0, length)));
    }
  }

  void expect_all_forms_agree() {
    const auto expect_agreement = [&](const Form& form, Separation separation) {
      SCOPED_TRACE(form.name + ", separation " + std::to_string(static_cast<int>(separation)));
      const Gap gap = run_epoch(form, separation);
      EXPECT_LT(gap.loss, kRounding);
      EXPECT_LT(gap.gradient, kRounding);
    };
    for (const Form& form : padded_forms()) expect_agreement(form, Separation::none);
    for (const Form& form : unpadded_forms()) {
      expect_agreement(form, Separation::boolean_mask);
      expect_agreement(form, Separation::additive_mask);
      expect_agreement(form, Separation::cu_seq_lens);
    }
  }

  void expect_leaks_without_a_mask() {
    for (const Form& form : unpadded_forms()) {
      const Gap gap = run_epoch(form, Separation::none);
      EXPECT_GT(gap.loss, kMistake) << form.name;
      EXPECT_GT(gap.gradient, kMistake) << form.name;
    }
  }

 private:
  void use(std::vector<Column> columns, Objective objective, bool causal) {
    columns_ = std::move(columns);
    objective_ = std::move(objective);
    causal_ = causal;
  }

  Corpus corpus() const { return Corpus(columns_).to(device()); }

  /// [width, width]: what a query may see in a row that holds a single example.
  at::Tensor open_mask(std::int64_t width) const {
    const at::Tensor all = at::ones({width, width}, at::device(device()).dtype(at::kBool));
    return causal_ ? all.tril() : all;
  }

  Sums differentiate(const at::Tensor& hidden, const at::Tensor& targets) {
    const at::Tensor logits = model_.logits(hidden).flatten(0, 1);
    const at::Tensor loss = at::cross_entropy_loss(logits, targets.flatten(), {}, at::Reduction::Sum);
    model_.zero_grad();
    loss.backward();
    std::vector<at::Tensor> gradients;
    for (const at::Tensor& parameter : model_.parameters()) gradients.push_back(parameter.grad().flatten());
    return {.loss = loss.item<double>(),
            .gradient = at::cat(gradients).cpu(),
            .labels = targets.ne(kIgnored).sum().item<std::int64_t>()};
  }

  Sums run_alone(const at::Tensor& ids, const at::Tensor& targets) {
    const std::int64_t length = ids.size(1);
    if (length == 0) return {};
    return differentiate(model_.forward(ids, at::arange(length, ids.options()), open_mask(length)), targets);
  }

  /// What varlen attention computes: each stretch between two bounds is a sequence of its own.
  at::Tensor forward_by_segment(const Batch& batch) {
    const at::Tensor ids = batch["input_ids"].view({1, -1});
    const at::Tensor positions = batch["position_ids"].view({1, -1});
    const at::Tensor bounds = batch["cu_seq_lens_q"].cpu();
    std::vector<at::Tensor> hidden;
    for (std::int64_t i = 0; i + 1 < bounds.numel(); ++i) {
      const auto start = bounds[i].item<std::int64_t>();
      const std::int64_t length = bounds[i + 1].item<std::int64_t>() - start;
      EXPECT_LE(length, batch.max_length_q());
      if (length == 0) continue;
      hidden.push_back(model_.forward(ids.narrow(1, start, length), positions.narrow(1, start, length),
                                      open_mask(length)));
    }
    return at::cat(hidden, 1);
  }

  at::Tensor mask_for(const Batch& batch, Separation separation) const {
    if (separation == Separation::boolean_mask) return segment_mask(batch, causal_, at::kBool);
    if (separation == Separation::additive_mask) return segment_mask(batch, causal_, at::kDouble);
    at::Tensor open = open_mask(batch["input_ids"].size(1));
    if (!batch.contains("attention_mask")) return open;
    return open.logical_and(batch["attention_mask"].unsqueeze(1).unsqueeze(1));
  }

  /// As transformers does it: `shift_labels` if given, and otherwise a causal model shifts `labels` itself.
  at::Tensor targets_of(const Batch& batch) const {
    if (batch.contains("shift_labels")) return batch["shift_labels"];
    return causal_ ? at::constant_pad_nd(batch["labels"], {-1, 1}, kIgnored) : batch["labels"];
  }

  Sums run_batch(const Batch& batch, Separation separation) {
    const at::Tensor hidden =
        separation == Separation::cu_seq_lens
            ? forward_by_segment(batch)
            : model_.forward(batch["input_ids"], batch["position_ids"], mask_for(batch, separation));
    return differentiate(hidden, targets_of(batch));
  }

  /// Each step's loss, weighted as the docs advise, against the mean over the labels of its examples run
  /// alone.
  Gap run_epoch(const Form& form, Separation separation) {
    Loader loader(
        corpus(), form.plan,
        {.pad_id = kPadId, .padding_side = form.padding_side, .position_ids = true, .objective = objective_});
    Gap gap;
    Sums batched;
    Sums alone;
    std::int64_t examples = 0;
    for (const Batch& batch : loader) {
      const Sums sums = run_batch(batch, separation);
      EXPECT_EQ(batch.num_labels(), sums.labels);
      batched.add(sums, 1 / std::max(static_cast<double>(batch.labels_in_step()), 1.0));
      const at::Tensor ids = batch.example_ids().cpu();
      for (std::int64_t i = 0; i < batch.num_examples(); ++i)
        alone.add(alone_.at(ids[i].item<std::int64_t>()));
      examples += batch.num_examples();
      if (!batch.ends_step()) continue;

      const double labels = std::max(static_cast<double>(alone.labels), 1.0);
      raise_to(gap.loss, std::abs(batched.loss - alone.loss / labels));
      raise_to(gap.gradient, (batched.gradient - alone.gradient / labels).abs().max().item<double>());
      batched = {};
      alone = {};
    }
    EXPECT_EQ(examples, std::ssize(data_.ids));
    EXPECT_EQ(alone.labels, 0) << "the last batch did not end a step";
    return gap;
  }

  Examples data_ = make_examples();
  examples::Transformer model_{
      {.vocabulary = kVocabulary, .positions = 32, .outputs = kVocabulary, .width = 64, .layers = 2}};
  std::vector<Column> columns_;
  Objective objective_;
  bool causal_ = false;
  std::vector<Sums> alone_;  // By example.
};

TEST_P(Equivalence, CausalLabelsThatTheModelShifts) {
  use_causal_lm(/*shift=*/false);
  expect_all_forms_agree();
}

TEST_P(Equivalence, CausalShiftLabels) {
  use_causal_lm(/*shift=*/true);
  expect_all_forms_agree();
}

TEST_P(Equivalence, MaskedLanguageModel) {
  use_masked_lm();
  expect_all_forms_agree();
}

TEST_P(Equivalence, TokenLabels) {
  use_token_labels();
  expect_all_forms_agree();
}

TEST_P(Equivalence, ADecoderDiffersWithoutTheSegmentMask) {
  use_causal_lm(/*shift=*/true);
  expect_leaks_without_a_mask();
}

TEST_P(Equivalence, AnEncoderDiffersWithoutTheSegmentMask) {
  use_token_labels();
  expect_leaks_without_a_mask();
}

INSTANTIATE_TEST_SUITE_P(, Equivalence, testing::Values("cpu", "cuda"),
                         [](const auto& backend) { return backend.param; });

}  // namespace
}  // namespace snugbatch

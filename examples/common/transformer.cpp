#include "common/transformer.hpp"

#include <ATen/CPUGeneratorImpl.h>

#include <stdexcept>
#include <string>

namespace examples {

namespace nn = torch::nn;

class Transformer::Block : public nn::Module {
 public:
  explicit Block(std::int64_t width)
      : head_width_(width > 256 && width % 64 == 0 ? 64 : 32),
        attention_norm_(register_module("attention_norm", nn::LayerNorm(nn::LayerNormOptions({width})))),
        qkv_(register_module("qkv", nn::Linear(width, 3 * width))),
        merge_(register_module("merge", nn::Linear(width, width))),
        feed_norm_(register_module("feed_norm", nn::LayerNorm(nn::LayerNormOptions({width})))),
        expand_(register_module("expand", nn::Linear(width, 2 * width))),
        contract_(register_module("contract", nn::Linear(2 * width, width))) {}

  at::Tensor forward(const at::Tensor& input, const at::Tensor& mask) {
    const at::Tensor x = input + attend(attention_norm_(input), mask);
    return x + contract_(expand_(feed_norm_(x)).relu());
  }

 private:
  at::Tensor attend(const at::Tensor& x, const at::Tensor& mask) {
    // Three tensors of [rows, heads, cells, head width].
    const auto qkv = qkv_(x).unflatten(2, {-1, head_width_}).transpose(1, 2).chunk(3, /*dim=*/1);
    return merge_(at::scaled_dot_product_attention(qkv[0], qkv[1], qkv[2], mask).transpose(1, 2).flatten(2));
  }

  std::int64_t head_width_;
  nn::LayerNorm attention_norm_;
  nn::Linear qkv_;
  nn::Linear merge_;
  nn::LayerNorm feed_norm_;
  nn::Linear expand_;
  nn::Linear contract_;
};

Transformer::Transformer(const TransformerOptions& options) {
  const std::int64_t width = options.width;
  if (width % 32 != 0) {
    throw std::invalid_argument("the model's width must be a multiple of 32, not " + std::to_string(width));
  }
  // Weights are drawn on the host, so they are the same whichever device the model then moves to.
  at::Generator generator = at::detail::getDefaultCPUGenerator();
  generator.set_current_seed(options.seed);

  const auto table = [width](std::int64_t rows, bool sparse) {
    return nn::Embedding(
        nn::EmbeddingOptions(rows, width).sparse(sparse)._weight(at::randn({rows, width}) * 0.02));
  };
  tokens_ = register_module("tokens", table(options.vocabulary, options.sparse_tokens));
  positions_ = register_module("positions", table(options.positions, /*sparse=*/false));
  for (std::int64_t i = 0; i < options.layers; ++i) {
    blocks_.push_back(register_module("block" + std::to_string(i), std::make_shared<Block>(width)));
  }
  norm_ = register_module("norm", nn::LayerNorm(nn::LayerNormOptions({width})));
  head_ = register_module("head", nn::Linear(width, options.outputs));
}

at::Tensor Transformer::forward(const at::Tensor& ids, const at::Tensor& positions, const at::Tensor& mask) {
  at::Tensor x = tokens_(ids) + positions_(positions);
  for (const auto& block : blocks_) x = block->forward(x, mask);
  return norm_(x);
}

std::vector<ParameterGroup> Transformer::parameter_groups() const {
  std::vector<at::Tensor> rest = parameters();
  std::erase_if(rest, [this](const at::Tensor& parameter) { return parameter.is_same(tokens_->weight); });
  // A word is seen in few steps, so it moves further in each. Wider matrices need smaller steps.
  const auto width = static_cast<double>(tokens_->weight.size(1));
  return {{.parameters = {tokens_->weight}, .peak_rate = 5e-3},
          {.parameters = rest, .peak_rate = 0.128 / width}};
}

}  // namespace examples

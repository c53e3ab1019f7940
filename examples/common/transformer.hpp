// A small pre-norm transformer. The mask that it is given makes it an encoder or a decoder.
#pragma once

#include <torch/nn/module.h>
#include <torch/nn/modules/embedding.h>
#include <torch/nn/modules/linear.h>
#include <torch/nn/modules/normalization.h>

#include <cstdint>
#include <memory>
#include <vector>

#include "common/optimizer.hpp"

namespace examples {

struct TransformerOptions {
  std::int64_t vocabulary = 0;
  std::int64_t positions = 0;
  std::int64_t outputs = 0;  ///< Classes, or the vocabulary again.
  std::int64_t width = 0;    ///< A multiple of 32.
  std::int64_t layers = 0;
  bool sparse_tokens = false;  ///< Whether the token table has a sparse gradient.
  std::uint64_t seed = 0;      ///< The same seed gives the same initial weights.
};

class Transformer : public torch::nn::Module {
 public:
  explicit Transformer(const TransformerOptions& options);

  /// Hidden states, [rows, cells, width], of `ids`, [rows, cells].
  /// `positions` broadcasts to `ids`. `mask` broadcasts to [rows, heads, queries, keys], and is boolean or
  /// additive.
  at::Tensor forward(const at::Tensor& ids, const at::Tensor& positions, const at::Tensor& mask);

  /// Scores each output, for hidden states of any leading shape.
  at::Tensor logits(const at::Tensor& hidden) { return head_(hidden); }

  /// The parameters, with learning rates that suit training from scratch.
  [[nodiscard]] std::vector<ParameterGroup> parameter_groups() const;

 private:
  class Block;

  torch::nn::Embedding tokens_{nullptr};
  torch::nn::Embedding positions_{nullptr};
  std::vector<std::shared_ptr<Block>> blocks_;
  torch::nn::LayerNorm norm_{nullptr};
  torch::nn::Linear head_{nullptr};
};

}  // namespace examples

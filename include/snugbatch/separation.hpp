// An exact test of whether a model keeps the examples of a flat or packed batch apart.
#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <string_view>

#include "snugbatch/batch.hpp"

namespace snugbatch {

/// Throws if the examples of a flat or packed batch can see each other in a model.
///
///     const auto run = [&] { return model.forward(batch["input_ids"], segment_mask(batch, true)); };
///     if (!checked) checked = check_separation(run, batch);
///
/// `model` runs on the batch, and returns outputs of shape [rows, width, ...]. It must look the tokens of
/// `sequence`, the first by default, up in an embedding table that requires a gradient. The gradient of an
/// example's outputs must be exactly zero at the embeddings of its neighbours. That takes up to two forward
/// passes and about three backward passes, and waits for the GPU.
///
/// Weights that are exactly zero, such as a closed gate, get other values during the test. Afterwards the
/// weights, their gradients and Torch's random state are as they were. Call `eval()` first if the model has a
/// batch norm, whose statistics would change, and mix examples in any layout.
///
/// @returns false if no row has two examples, so that no leak could show: call it again with the next batch.
///          A padded batch gives true at once.
/// @throws std::invalid_argument if examples see each other, or if the model cannot be tested.
[[nodiscard]] bool check_separation(const std::function<at::Tensor()>& model, const Batch& batch,
                                    std::string_view sequence = {});

}  // namespace snugbatch

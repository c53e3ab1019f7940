#pragma once

#include <ATen/core/Tensor.h>
#include <c10/util/SmallVector.h>

#include <cstdint>
#include <memory>
#include <string_view>
#include <utility>

#include "snugbatch/options.hpp"

namespace snugbatch {

namespace detail {
struct Run;
struct Access;
}  // namespace detail

/// Rows of unequal length: row i is `values[offsets[i] : offsets[i + 1]]`.
struct Jagged {
  at::Tensor values;
  at::Tensor offsets;  ///< int64.
};

/// Named tensors, under transformers' names and with `input_ids` first. They are yours: they stay valid while
/// you hold them, and their values may be changed in place. Clone one before you resize it, since small
/// batches lie side by side. No member waits for the GPU.
class Batch {
 public:
  /// A name and its tensor. The name lives as long as the batch.
  using Item = std::pair<std::string_view, at::Tensor>;

  /// @throws std::out_of_range, listing the names that there are.
  [[nodiscard]] const at::Tensor& operator[](std::string_view name) const;
  [[nodiscard]] bool contains(std::string_view name) const;
  [[nodiscard]] const Item* begin() const { return items_.begin(); }
  [[nodiscard]] const Item* end() const { return items_.end(); }

  /// Each example's number in the corpus: int64. Fillers come last, as -1.
  [[nodiscard]] at::Tensor example_ids() const;

  /// Where in its example each row or segment begins, in tokens of the first sequence: int64.
  [[nodiscard]] at::Tensor starts() const;

  /// Each example's tokens in this batch: int64, 0 for fillers. Of the first sequence unless one is named.
  [[nodiscard]] at::Tensor lengths(std::string_view sequence = {}) const;

  /// For varlen attention: the longest segment of a flat or packed batch. The width of a padded one.
  [[nodiscard]] std::int64_t max_length_q(std::string_view sequence = {}) const;
  [[nodiscard]] std::int64_t max_length_k(std::string_view sequence = {}) const {
    return max_length_q(sequence);
  }

  [[nodiscard]] std::int64_t num_examples() const;  ///< Without fillers. Each part of a split example counts.
  [[nodiscard]] std::int64_t num_tokens() const;    ///< Real tokens, over all sequences.
  [[nodiscard]] std::int64_t num_labels() const;    ///< Terms in this batch's loss.
  [[nodiscard]] std::int64_t labels_in_step() const;    ///< Terms in the optimizer step, over all ranks.
  [[nodiscard]] std::int64_t examples_in_step() const;  ///< The sum of `num_examples` over that step.
  [[nodiscard]] bool ends_step() const;                 ///< Whether the optimizer steps after this batch.

  /// Takes an output of shape [rows, width, ...], and returns its entries for real tokens: a row for each of
  /// the first `num_examples` of `example_ids`. Any dtype. It carries gradients.
  /// @throws std::invalid_argument for another shape or device.
  [[nodiscard]] Jagged unpad(const at::Tensor& tensor, std::string_view sequence = {}) const;

 private:
  friend struct detail::Access;

  c10::SmallVector<Item, 6> items_;
  std::shared_ptr<const detail::Run> run_;
  std::size_t index_ = 0;  // Within the run.
};

/// A mask of shape [rows, 1, width, width] that keeps the examples of a flat or packed batch apart, for
/// attention without varlen support. With a floating dtype it is additive: 0 where a query may see a key, and
/// the dtype's lowest value elsewhere. With `at::kBool` it is true where a query may see a key.
[[nodiscard]] at::Tensor segment_mask(const Batch& batch, bool causal, at::ScalarType dtype = at::kFloat,
                                      std::string_view sequence = {});

/// What FlexAttention's `BlockMask` consists of, under its names. All are int32. The counts have the shape
/// [rows, 1, blocks], and the indices [rows, 1, blocks, blocks].
struct BlockMask {
  at::Tensor kv_num_blocks;
  at::Tensor kv_indices;
  at::Tensor full_kv_num_blocks;
  at::Tensor full_kv_indices;
  at::Tensor q_num_blocks;
  at::Tensor q_indices;
  at::Tensor full_q_num_blocks;
  at::Tensor full_q_indices;
  /// [rows, width]. Within a block that is not full, only cells of equal segments attend.
  at::Tensor segments;
};

/// For a batch of any layout. Padding is a segment of its own. One launch, and no wait.
/// @throws std::invalid_argument for a size that is not positive, and under context parallelism.
[[nodiscard]] BlockMask block_mask(const Batch& batch, const BlockMaskOptions& options,
                                   std::string_view sequence = {});

}  // namespace snugbatch

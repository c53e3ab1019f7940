// Collating that needs no loader.
#pragma once

#include <array>

#include "snugbatch/detail/corpus_data.hpp"
#include "snugbatch/detail/run.hpp"
#include "snugbatch/options.hpp"

namespace snugbatch::detail {

/// See `snugbatch::pad_examples`.
BatchOfRun pad_chosen_examples(const CorpusData& corpus, const RawArray& example_ids,
                               const CollateOptions& options, std::optional<std::int64_t> width,
                               Runtime& runtime);

/// A flat or packed batch's `cu_seq_lens`, and the shape that they divide.
struct SegmentBounds {
  const void* bounds = nullptr;  ///< int32.
  std::int64_t bound_count = 0;
  std::int64_t rows = 0;
  std::int64_t width = 0;
  /// For `make_block_mask`, these two describe a padded batch instead.
  const std::int64_t* lengths = nullptr;
  bool pad_left = false;
};

/// Writes [rows, 1, width, width] of `dtype`, which is boolean or floating: see `snugbatch::segment_mask`.
Buffer make_segment_mask(const SegmentBounds& segments, bool causal, DType dtype, Runtime& runtime);

/// The int32 tensors of `snugbatch::BlockMask`, in its order, each with its shape.
inline constexpr std::size_t kBlockMaskTensors = 9;
using BlockMaskData = std::array<std::pair<Buffer, std::vector<std::int64_t>>, kBlockMaskTensors>;

BlockMaskData make_block_mask(const SegmentBounds& segments, const BlockMaskOptions& options,
                              Runtime& runtime);

}  // namespace snugbatch::detail

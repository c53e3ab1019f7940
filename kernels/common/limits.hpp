// docs/formats.md lists these. Each is checked on the way in, and the kernels rely on it.
#pragma once

#include "common/portable.hpp"

namespace snugbatch::detail {

inline constexpr i64 kMaxExamples = 0x7FFFFFFF;      // Also of `indices`, and of parts after splitting.
inline constexpr i64 kMaxStoredLength = 0x7FFFFFFF;  // Before truncating or splitting.
inline constexpr i64 kMaxCells = i64{1} << 30;       // In a batch. Two such counts add up within 32 bits.
inline constexpr i64 kMaxQuadraticLength = i64{1} << 20;
inline constexpr i64 kMaxEpochSize = i64{1} << 44;  // Of a mix, which counts in fractions of a token.
inline constexpr i64 kMaxBuckets = 256;
inline constexpr i64 kMaxWorldSize = i64{1} << 20;
inline constexpr i64 kMaxContextSize = 1024;
inline constexpr i64 kMaxFrameValues = i64{1} << 20;
inline constexpr u32 kMaxSequences = 8;
inline constexpr u32 kMaxLossMasks = 4;  // For each sequence.
// A batch's tensors are kernel arguments, so that a step copies nothing.
inline constexpr u32 kMaxTensors = 48;
// The tensors, a list for `unpad` in each sequence, and `starts`.
inline constexpr u32 kMaxOutputs = kMaxTensors + kMaxSequences + 1;
inline constexpr u32 kMaxColumns = 64;  // That a batch reads.

inline constexpr i64 kNoLabel = -100;  // PyTorch's default ignore_index.

}  // namespace snugbatch::detail

// Reads NumPy's .npy files, versions 1 to 3, without Torch.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <vector>

#include "snugbatch/detail/dtype.hpp"

namespace snugbatch::detail {

struct NpyArray {
  DType dtype;
  std::vector<std::int64_t> shape;
  std::shared_ptr<const void> data;  ///< The first element: C order, native bytes, aligned. Null if empty.
  bool mapped;                       ///< Whether `data` is a read-only map of the file, or else a copy.
};

/// Maps the file, or copies it if it is byte-swapped, in Fortran order or misaligned.
/// @throws std::invalid_argument naming the file and the cause.
NpyArray read_npy(const std::filesystem::path& path);

}  // namespace snugbatch::detail

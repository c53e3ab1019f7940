// Reads NumPy's .npy files, versions 1 to 3, without Torch.
#pragma once

#include <filesystem>

#include "snugbatch/detail/corpus_data.hpp"

namespace snugbatch::detail {

/// Maps the file, or copies it if it is byte-swapped, in Fortran order or misaligned.
/// @throws std::invalid_argument naming the file and the cause.
RawArray read_npy(const std::filesystem::path& path);

}  // namespace snugbatch::detail

// Other projects' file formats. A reader throws std::invalid_argument, naming the file and the cause.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "snugbatch/detail/corpus_data.hpp"

namespace snugbatch::detail {

/// Maps a NumPy .npy file of version 1 to 3. One that is big-endian, in Fortran order or misaligned is
/// copied.
RawArray read_npy(const std::filesystem::path& path);

/// The bytes that come before the elements in a .npy file of version 1.
std::string npy_header(DType dtype, const std::vector<std::int64_t>& shape);

/// Maps a Megatron or fairseq dataset as `input_ids`, with an example for each of its sequences. `path` names
/// the .bin file, the .idx file or their common stem. Returns nothing if `path` names no such dataset.
std::optional<RawColumn> read_megatron(const std::filesystem::path& path);

}  // namespace snugbatch::detail

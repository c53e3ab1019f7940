// Other projects' file formats. A reader throws std::invalid_argument, naming the file and the cause.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "files/mapped_file.hpp"
#include "snugbatch/detail/corpus_data.hpp"

namespace snugbatch::detail {

/// Whether its name or its first bytes say that it is a NumPy .npy file.
bool is_npy(const MappedFile& file);

/// Maps a NumPy .npy file of version 1 to 3. One that is big-endian, in Fortran order or misaligned is
/// copied.
RawArray read_npy(const MappedFile& file);

/// The bytes that come before the elements in a .npy file of version 1.
std::string npy_header(DType dtype, const std::vector<std::int64_t>& shape);

/// Maps a Megatron or fairseq dataset as `input_ids`, with an example for each of its sequences. `path` names
/// the .bin file, the .idx file or their common stem. Returns nothing if `path` names no such dataset.
std::optional<RawColumn> read_megatron(const std::filesystem::path& path, const ScanCache* cache = nullptr);

/// The tokens after the header of an llm.c data file. Returns nothing if the file has no such header.
std::optional<RawArray> read_llm_c(const MappedFile& file);

/// Throws if the file is in a well-known format that holds more than bare tokens.
void refuse_other_formats(const MappedFile& file);

}  // namespace snugbatch::detail

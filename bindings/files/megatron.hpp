#pragma once

#include <filesystem>
#include <optional>

#include "snugbatch/detail/corpus_data.hpp"

namespace snugbatch::detail {

/// The path without .bin or .idx, if it names such a pair or their stem.
std::optional<std::filesystem::path> indexed_stem(const std::filesystem::path& path);

/// Maps a Megatron or fairseq dataset as `input_ids`, with an example for each of its sequences.
RawColumn read_indexed(const std::filesystem::path& stem);

}  // namespace snugbatch::detail

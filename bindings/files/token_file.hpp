#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>

#include "snugbatch/detail/corpus_data.hpp"

namespace snugbatch::detail {

/// Maps a file of bare tokens, a 1-D .npy or an llm.c data file as `input_ids`. An example ends after each
/// `end_id`, if there is one, and at the end of the file. `cache` may be null.
RawColumn read_token_file(const std::filesystem::path& path, std::optional<std::int64_t> end_id,
                          std::optional<DType> dtype, const ScanCache* cache);

}  // namespace snugbatch::detail

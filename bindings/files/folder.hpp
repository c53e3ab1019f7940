#pragma once

#include <filesystem>
#include <vector>

#include "snugbatch/detail/corpus_data.hpp"

namespace snugbatch::detail {

// Maps the columns of a corpus folder: sequences first, then by name. Files that do not end in .npy are
// ignored.
std::vector<RawColumn> read_folder(const std::filesystem::path& folder);

// Atomically. The corpus is on the host, and not sharded.
void write_folder(const CorpusData& corpus, const std::filesystem::path& folder);

}  // namespace snugbatch::detail

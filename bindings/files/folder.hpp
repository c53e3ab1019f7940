// The two kinds of folder that we write: corpora, and caches of scans.
#pragma once

#include <filesystem>
#include <memory>
#include <string_view>

#include "snugbatch/detail/corpus_data.hpp"
#include "snugbatch/detail/scan_cache.hpp"

namespace snugbatch::detail {

/// The file in a corpus folder that names the labels: a JSON list, which only the Python package parses.
inline constexpr std::string_view kLabelNamesFile = "label_names.json";

/// Throws if `folder` exists and is neither empty nor a corpus folder.
void check_destination(const std::filesystem::path& folder);

/// The folder appears whole or not at all. The corpus must be on the host, and not sharded.
void write_folder(const CorpusData& corpus, const std::filesystem::path& folder);

/// Keeps each result in a file. Many processes may share the folder, and a damaged file counts as missing.
std::shared_ptr<const ScanCache> open_folder_cache(const std::filesystem::path& folder);

}  // namespace snugbatch::detail

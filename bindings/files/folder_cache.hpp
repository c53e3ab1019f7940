#pragma once

#include <filesystem>
#include <memory>

#include "snugbatch/detail/scan_cache.hpp"

namespace snugbatch::detail {

/// Keeps each result in a file. Many processes may share the folder, and a damaged file counts as missing.
std::shared_ptr<const ScanCache> open_folder_cache(const std::filesystem::path& folder);

}  // namespace snugbatch::detail

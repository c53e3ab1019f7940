// Writing a corpus folder.
#pragma once

#include <filesystem>
#include <string_view>

#include "snugbatch/detail/corpus_data.hpp"

namespace snugbatch::detail {

/// The file in a corpus folder that names the labels: a JSON list, which only the Python package parses.
inline constexpr std::string_view kLabelNamesFile = "label_names.json";

/// `<column>.role` holds the name of the column's declared role.
inline constexpr std::string_view kRoleExtension = ".role";

/// Throws if `folder` exists and is neither empty nor a corpus folder.
void check_destination(const std::filesystem::path& folder);

/// The folder appears whole or not at all. The corpus must be on the host, and not sharded.
void write_folder(const CorpusData& corpus, const std::filesystem::path& folder);

}  // namespace snugbatch::detail

#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>

#include "snugbatch/detail/corpus_data.hpp"

namespace snugbatch::detail {

/// Does the work of `snugbatch::load`. If `cache` is empty, nothing is cached.
CorpusData load_corpus(const std::filesystem::path& path, std::optional<std::int64_t> end_of_text_id,
                       std::optional<DType> dtype, const std::filesystem::path& cache, Runtime& host);

}  // namespace snugbatch::detail

// Corpora on disk. docs/formats.md describes the formats.
#pragma once

#include <c10/core/ScalarType.h>

#include <cstdint>
#include <filesystem>
#include <optional>

#include "snugbatch/corpus.hpp"

namespace snugbatch {

struct LoadOptions {
  /// For a file of bare tokens: the id that ends each example, and stays part of it. Unset: the file is
  /// one example, for `Overlong::split` to cut.
  std::optional<std::int64_t> end_of_text_id{};
  /// For such a file, unless it is a .npy or from llm.c: the tokens' type, little-endian.
  std::optional<at::ScalarType> dtype{};
  /// A folder that keeps what scans of the tokens found, so that later runs and other ranks need none.
  std::filesystem::path cache{};
};

/// Maps a corpus without copying its tokens: a folder of `<column>.npy` and `<column>.offsets.npy` files, a
/// Megatron or fairseq `.bin` and `.idx` pair (by either name or their stem), or a file of bare tokens.
/// Join shards with `concat`. The files may be replaced, as by `save`, but never overwritten while in use.
/// @throws std::invalid_argument naming the file and the cause.
[[nodiscard]] Corpus load(const std::filesystem::path& path, const LoadOptions& options = {});

/// Writes a corpus folder, which appears whole or not at all. It replaces an earlier corpus folder, and
/// refuses one that holds anything else. It also removes what a killed save to this folder left behind.
/// @throws std::invalid_argument for such a folder, or a column that NumPy cannot store; std::system_error.
void save(const Corpus& corpus, const std::filesystem::path& folder);

}  // namespace snugbatch

#pragma once

#include <cstring>
#include <filesystem>
#include <functional>
#include <memory>
#include <sstream>
#include <stdexcept>
#include <string>
#include <string_view>

#include "snugbatch/detail/corpus_data.hpp"

namespace snugbatch::detail {

/// Throws std::invalid_argument. The message is the path, followed by the parts of the cause.
template <class... Parts>
[[noreturn]] void refuse_path(const std::filesystem::path& path, const Parts&... cause) {
  std::ostringstream message;
  (message << ... << cause);
  throw std::invalid_argument("snugbatch: " + path.string() + " " + message.str());
}

/// A whole file, mapped read-only.
struct MappedFile {
  std::filesystem::path path;
  std::shared_ptr<const void> mapping;  ///< Keeps `bytes` valid.
  std::string_view bytes;
  std::string identity;  ///< The file's full path, inode number, size and time of last change.
};

/// @throws std::invalid_argument naming the file and the cause.
MappedFile map_file(const std::filesystem::path& path);

/// As `map_file`, for the file `name` of an open folder. `path` is what to call it.
MappedFile map_file_at(int folder, const std::filesystem::path& name, const std::filesystem::path& path);

/// The number that starts at this byte, which need not be aligned.
template <class T>
T read_at(std::string_view bytes, std::size_t offset) {
  T value{};
  std::memcpy(&value, bytes.data() + offset, sizeof(T));
  return value;
}

/// An array over memory that nobody will write to. `data` keeps that memory alive.
RawArray immutable_array(DType dtype, std::vector<std::int64_t> shape, std::shared_ptr<const void> data,
                         std::string identity = {});

/// The little-endian values that fill a file after its first `header` bytes.
RawArray bare_values(const MappedFile& file, DType dtype, std::size_t header = 0);

/// An `input_ids` column whose example i is the tokens from offsets[i] up to offsets[i + 1].
/// `find_offsets` is called unless the cache has the offsets of this `identity`.
RawColumn token_column(const std::filesystem::path& path, RawArray tokens, const ScanCache* cache,
                       std::string identity, const std::function<std::vector<std::int64_t>()>& find_offsets);

}  // namespace snugbatch::detail

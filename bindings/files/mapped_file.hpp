#pragma once

#include <filesystem>
#include <memory>
#include <stdexcept>
#include <string>
#include <string_view>

#include "snugbatch/detail/corpus_data.hpp"

namespace snugbatch::detail {

/// A whole file, mapped read-only.
class MappedFile {
 public:
  /// @throws std::invalid_argument with a cause that `reading` completes.
  explicit MappedFile(const std::filesystem::path& path);
  MappedFile(const MappedFile&) = delete;
  MappedFile(MappedFile&&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  MappedFile& operator=(MappedFile&&) = delete;
  ~MappedFile();

  [[nodiscard]] std::string_view bytes() const { return {static_cast<const char*>(start_), size_}; }

  /// Its full path, size and time of change.
  [[nodiscard]] const std::string& identity() const { return identity_; }

 private:
  void* start_ = nullptr;
  std::size_t size_ = 0;
  std::string identity_;
};

/// Runs `read`, and puts the file's name before the cause of any std::invalid_argument.
template <class Read>
auto reading(const std::filesystem::path& path, const Read& read) {
  try {
    return read();
  } catch (const std::invalid_argument& cause) {
    throw std::invalid_argument("snugbatch: " + path.string() + " " + cause.what());
  }
}

[[noreturn]] inline void refuse_path(const std::filesystem::path& path, const std::string& cause) {
  throw std::invalid_argument("snugbatch: " + path.string() + " " + cause);
}

/// Memory that nobody will write to, which `data` keeps alive.
RawArray immutable_array(DType dtype, std::vector<std::int64_t> shape, std::shared_ptr<const void> data,
                         std::string identity = {});

/// A file of nothing but little-endian values.
RawArray map_bare_values(const std::filesystem::path& path, DType dtype);

}  // namespace snugbatch::detail

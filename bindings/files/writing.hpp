// What atomic writing is made of: write under a spare name, flush, then rename.
#pragma once

#include <filesystem>
#include <initializer_list>
#include <string_view>

namespace snugbatch::detail {

/// A hidden name beside `target` that no other process will choose. Whatever has that name is removed with
/// this.
class SparePath {
 public:
  explicit SparePath(const std::filesystem::path& target);
  SparePath(const SparePath&) = delete;
  SparePath(SparePath&&) = delete;
  SparePath& operator=(const SparePath&) = delete;
  SparePath& operator=(SparePath&&) = delete;
  ~SparePath();

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_;
};

/// Returns once the file is on the disk. @throws std::system_error naming it.
void write_file(const std::filesystem::path& path, std::initializer_list<std::string_view> parts);

/// Likewise for a file that is there already, or the names in a folder.
void flush_to_disk(const std::filesystem::path& path);

}  // namespace snugbatch::detail

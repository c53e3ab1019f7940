// Reading one version of a folder that another process may replace at any time.
#pragma once

#include <filesystem>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "files/descriptor.hpp"
#include "files/mapped_file.hpp"

namespace snugbatch::detail {

/// The folder that was at a path when this was made, wherever it is moved later. Failures throw
/// std::invalid_argument, naming the file and the cause.
class OpenFolder {
 public:
  explicit OpenFolder(std::filesystem::path path);

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }
  /// Of all entries, in no order.
  [[nodiscard]] std::vector<std::string> names() const;
  [[nodiscard]] MappedFile map(std::string_view name) const;
  /// A small file's text, without the white space at its end. Nothing if there is no such file.
  [[nodiscard]] std::optional<std::string> read_text(std::string_view name) const;
  /// Whether the path no longer leads to this folder.
  [[nodiscard]] bool was_replaced() const;

 private:
  std::filesystem::path path_;
  Descriptor descriptor_;
};

/// Returns `read(folder)`, for a folder that stayed at `path` from start to end. A folder is deleted after it
/// is replaced, so `read` may have missed some of its files, with or without an error. It then runs again.
template <class Read>
auto read_one_version(const std::filesystem::path& path, const Read& read) {
  constexpr int kAttempts = 100;
  for (int attempt = 0; attempt < kAttempts; ++attempt) {
    const OpenFolder folder(path);
    try {
      auto result = read(folder);
      if (!folder.was_replaced()) return result;
    } catch (const std::invalid_argument&) {
      if (!folder.was_replaced()) throw;
    }
  }
  refuse_path(path, "was replaced during each of ", kAttempts, " attempts to read it; save it less often");
}

}  // namespace snugbatch::detail

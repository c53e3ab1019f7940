// Everything is written in a hidden folder, flushed to disk, and then renamed into its place.
// Failures throw std::system_error. Callers name the destination, which says more than a hidden path.
#pragma once

#include <filesystem>
#include <initializer_list>
#include <string>
#include <string_view>

#include "files/descriptor.hpp"
#include "files/sigterm.hpp"

namespace snugbatch::detail {

/// A fresh folder in `parent`, named `prefix` and a number, which the destructor removes. It holds a file
/// that is locked while this process lives, so the next one can tell what a killed process left, and removes
/// that.
class Staging {
 public:
  Staging(const std::filesystem::path& parent, const std::string& prefix);

  /// Where to write a file or a folder. Nothing is there yet.
  [[nodiscard]] std::filesystem::path draft() const;

 private:
  struct OwnedFolder {
    explicit OwnedFolder(std::filesystem::path folder);
    OwnedFolder(const OwnedFolder&) = delete;
    OwnedFolder& operator=(const OwnedFolder&) = delete;
    OwnedFolder(OwnedFolder&&) = delete;
    OwnedFolder& operator=(OwnedFolder&&) = delete;
    ~OwnedFolder();

    std::filesystem::path path;
  };

  // Members go in reverse order: the contents under the lock, then the lock, the folder, and the delay.
  SigtermDelay delay_;
  OwnedFolder folder_;
  Descriptor lock_;
  OwnedFolder contents_;
};

/// Writes a new file, and flushes it to disk.
void write_file(const std::filesystem::path& path, std::initializer_list<std::string_view> parts);

/// Flushes a folder's list of files to disk.
void flush_folder(const std::filesystem::path& path);

}  // namespace snugbatch::detail

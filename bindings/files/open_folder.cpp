#include "files/open_folder.hpp"

#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>

#include <cerrno>
#include <memory>
#include <system_error>
#include <utility>

namespace snugbatch::detail {
namespace {

constexpr int kOpenFlags = O_RDONLY | O_DIRECTORY | O_CLOEXEC;

[[noreturn]] void refuse_with_errno(const std::filesystem::path& path) {
  refuse_path(path, "cannot be read as a corpus folder: ", std::generic_category().message(errno));
}

}  // namespace

OpenFolder::OpenFolder(std::filesystem::path path)
    : path_(std::move(path)), descriptor_(::open(path_.c_str(), kOpenFlags)) {
  if (!descriptor_.is_open()) refuse_with_errno(path_);
}

std::vector<std::string> OpenFolder::names() const {
  const int own = ::openat(descriptor_.number(), ".", kOpenFlags);  // The listing closes it.
  if (own < 0) refuse_with_errno(path_);
  const std::unique_ptr<DIR, int (*)(DIR*)> listing(::fdopendir(own), ::closedir);
  if (!listing) {
    const Descriptor unused(own);
    refuse_with_errno(path_);
  }
  std::vector<std::string> names;
  while (true) {
    errno = 0;  // Tells an error from the end.
    const dirent* entry = ::readdir(listing.get());
    if (entry == nullptr) break;
    const std::string_view name = static_cast<const char*>(entry->d_name);
    if (name != "." && name != "..") names.emplace_back(name);
  }
  if (errno != 0) refuse_with_errno(path_);
  return names;
}

MappedFile OpenFolder::map(std::string_view name) const {
  return map_file_at(descriptor_.number(), name, path_ / name);
}

std::optional<std::string> OpenFolder::read_text(std::string_view name) const {
  struct stat status{};
  if (::fstatat(descriptor_.number(), std::string(name).c_str(), &status, 0) != 0 && errno == ENOENT)
    return std::nullopt;
  const MappedFile file = map(name);
  return std::string(file.bytes.substr(0, file.bytes.find_last_not_of(" \t\r\n") + 1));
}

bool OpenFolder::was_replaced() const {
  // While this folder is open, no other can be given its inode number.
  struct stat ours{};
  struct stat current{};
  return ::fstat(descriptor_.number(), &ours) != 0 || ::stat(path_.c_str(), &current) != 0 ||
         ours.st_dev != current.st_dev || ours.st_ino != current.st_ino;
}

}  // namespace snugbatch::detail

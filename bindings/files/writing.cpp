#include "files/writing.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <fstream>
#include <random>
#include <string>
#include <system_error>

namespace snugbatch::detail {
namespace {

[[noreturn]] void fail_to_write(const std::filesystem::path& path, int error) {
  throw std::system_error(error, std::generic_category(), "snugbatch: cannot write " + path.string());
}

}  // namespace

SparePath::SparePath(const std::filesystem::path& target) {
  std::random_device random;
  path_ = target.parent_path() / ("." + target.filename().string() + ".partial-" + std::to_string(random()) +
                                  std::to_string(random()));
}

SparePath::~SparePath() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

void write_file(const std::filesystem::path& path, std::initializer_list<std::string_view> parts) {
  std::ofstream file(path, std::ios::binary);
  for (const std::string_view part : parts) file << part;
  file.close();
  if (!file) fail_to_write(path, errno);
  flush_to_disk(path);
}

void flush_to_disk(const std::filesystem::path& path) {
  const int descriptor = ::open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) fail_to_write(path, errno);
  const int error = ::fsync(descriptor) == 0 ? 0 : errno;
  ::close(descriptor);
  if (error != 0 && error != EINVAL) fail_to_write(path, error);  // Some file systems cannot flush a folder.
}

}  // namespace snugbatch::detail

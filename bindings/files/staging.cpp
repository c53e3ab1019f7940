#include "files/staging.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <chrono>
#include <random>
#include <system_error>
#include <tuple>
#include <utility>

namespace snugbatch::detail {
namespace {

namespace fs = std::filesystem;

// A file, since NFS shares no lock on a folder between hosts. Once it is locked, it holds the host's name.
constexpr std::string_view kLockFile = "lock";
constexpr std::size_t kMaxHostName = 256;

[[noreturn]] void fail(int error) { throw std::system_error(error, std::generic_category()); }

std::string random_number() {
  std::random_device random;
  return std::to_string(random()) + std::to_string(random());
}

std::string host_name() {
  std::array<char, kMaxHostName> name{};
  ::gethostname(name.data(), name.size() - 1);
  return std::string(name.data()) + "\n";
}

int create_file(const fs::path& path) {
  const int descriptor = ::open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  if (descriptor < 0) fail(errno);
  return descriptor;
}

void write_all(const Descriptor& file, std::string_view bytes) {
  constexpr std::size_t kBytesAtOnce = 16 << 20;
  while (!bytes.empty()) {
    if (sigterm_is_waiting()) fail(EINTR);
    const std::string_view part = bytes.substr(0, kBytesAtOnce);
    const ssize_t written = ::write(file.number(), part.data(), part.size());
    if (written < 0 && errno != EINTR) fail(errno);
    if (written > 0) bytes.remove_prefix(static_cast<std::size_t>(written));
  }
}

void flush(const Descriptor& file) {
  if (::fsync(file.number()) != 0 && errno != EINVAL)
    fail(errno);  // Some file systems cannot flush a folder.
}

bool is_abandoned(const fs::path& folder) {
  const Descriptor lock(::open((folder / kLockFile).c_str(), O_RDWR | O_CLOEXEC | O_NOFOLLOW));
  if (lock.is_open()) {
    if (::flock(lock.number(), LOCK_EX | LOCK_NB) == 0) {
      std::array<char, kMaxHostName + 1> host{};
      if (::read(lock.number(), host.data(), kMaxHostName) > 0 && host.data() == host_name()) return true;
    } else if (errno == EWOULDBLOCK) {
      return false;
    }
  }
  // Its writer may be about to take the lock, or be on a host whose locks this one does not see.
  std::error_code error;
  const fs::file_time_type changed = fs::last_write_time(folder, error);
  return !error && fs::file_time_type::clock::now() - changed > std::chrono::days(1);
}

// What cannot be removed, such as another user's folder, is no reason to fail.
void remove_abandoned(const fs::path& parent, const std::string& prefix, const fs::path& bin) {
  std::error_code error;
  for (fs::directory_iterator entry(parent, error), end; entry != end; entry.increment(error)) {
    const std::string name = entry->path().filename();
    const bool staged = name.starts_with(prefix) && name.size() > prefix.size() &&
                        name.find_first_not_of("0123456789", prefix.size()) == std::string::npos;
    if (!staged || entry->path() == bin.parent_path() || !is_abandoned(entry->path())) continue;
    // It is moved first. If its writer lives after all, that one then fails, and never publishes half a
    // draft.
    std::error_code ignored;
    fs::rename(entry->path(), bin / name, ignored);
    fs::remove_all(bin / name, ignored);
  }
}

}  // namespace

Staging::OwnedFolder::OwnedFolder(fs::path folder) : path(std::move(folder)) { fs::create_directories(path); }

Staging::OwnedFolder::~OwnedFolder() {
  std::error_code ignored;
  fs::remove_all(path, ignored);
}

Staging::Staging(const fs::path& parent, const std::string& prefix)
    : folder_(parent / (prefix + random_number())),
      lock_(create_file(folder_.path / kLockFile)),
      contents_(folder_.path / "contents") {
  if (::flock(lock_.number(), LOCK_EX) == 0) {
    // If the disk is full, this fails. Removing what was abandoned may then make room for the draft.
    const std::string host = host_name();
    std::ignore = ::write(lock_.number(), host.data(), host.size());
  }
  remove_abandoned(parent, prefix, contents_.path);
}

fs::path Staging::draft() const { return contents_.path / "draft"; }

void write_file(const fs::path& path, std::initializer_list<std::string_view> parts) {
  Descriptor file(create_file(path));
  for (const std::string_view part : parts) write_all(file, part);
  flush(file);
  if (!file.close()) fail(errno);
}

void flush_folder(const fs::path& path) {
  const Descriptor folder(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!folder.is_open()) fail(errno);
  flush(folder);
}

}  // namespace snugbatch::detail

#include "files/folder_cache.hpp"

#include <unistd.h>

#include <functional>
#include <system_error>
#include <utility>

#include "files/mapped_file.hpp"
#include "files/staging.hpp"

namespace snugbatch::detail {
namespace {

namespace fs = std::filesystem;

// Another build may hash differently. That build then finds no result, and scans again.
std::string hash_of(std::string_view bytes) { return std::to_string(std::hash<std::string_view>{}(bytes)); }

// Each file holds the whole key, then the result's hash on a line of its own, and the result.
class FolderCache final : public ScanCache {
 public:
  explicit FolderCache(fs::path folder) : folder_(std::move(folder)) {}

  [[nodiscard]] std::optional<std::vector<std::byte>> find(const std::string& key) const override {
    try {
      const MappedFile file = map_file(file_for(key));
      std::string_view rest = file.bytes;
      if (!rest.starts_with(heading(key))) return std::nullopt;
      rest.remove_prefix(heading(key).size());
      const std::size_t line = rest.find('\n');
      if (line == std::string_view::npos || rest.substr(0, line) != hash_of(rest.substr(line + 1)))
        return std::nullopt;
      const std::span result = std::as_bytes(std::span(rest.substr(line + 1)));
      return std::vector(result.begin(), result.end());
    } catch (const std::invalid_argument&) {
      return std::nullopt;  // The file is not there, or cannot be read.
    }
  }

  void store(const std::string& key, std::span<const std::byte> result) const override {
    const std::string_view bytes(reinterpret_cast<const char*>(result.data()), result.size());
    try {
      // Drafts have a folder of their own, which stays quick to search however many results there are. Each
      // user has one, since another user's may not be writable.
      const Staging staging(folder_ / (".partial-" + std::to_string(::geteuid())), "");
      write_file(staging.draft(), {heading(key), hash_of(bytes), "\n", bytes});
      fs::rename(staging.draft(), file_for(key));
    } catch (const std::system_error& error) {
      throw std::system_error(error.code(),
                              "snugbatch: cannot write to the cache folder " + folder_.string());
    }
  }

 private:
  static std::string heading(const std::string& key) { return "snugbatch scan 1\n" + key + "\n"; }
  [[nodiscard]] fs::path file_for(const std::string& key) const { return folder_ / (hash_of(key) + ".scan"); }

  fs::path folder_;
};

}  // namespace

std::shared_ptr<const ScanCache> open_folder_cache(const fs::path& folder) {
  std::error_code error;
  fs::create_directories(folder, error);
  if (error) refuse_path(folder, "cannot be the cache folder: ", error.message());
  return std::make_shared<const FolderCache>(fs::absolute(folder));
}

}  // namespace snugbatch::detail

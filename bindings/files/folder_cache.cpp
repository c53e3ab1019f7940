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
    write(file_for(key), {heading(key), hash_of(chars_of(result)), "\n", chars_of(result)});
  }

  // Here the result has a file to itself, so that it is aligned. The usual file has its hash. A third one
  // says that this very file had that hash, which spares later processes from reading all of it.
  [[nodiscard]] std::optional<Buffer> map(const std::string& key) const override {
    const auto hash = find("the hash of " + key);
    if (!hash) return std::nullopt;
    try {
      const MappedFile file = map_file(file_for(key));
      const std::string checked = "a check of " + file.identity + " against " + std::string(chars_of(*hash));
      if (!find(checked)) {
        if (hash_of(file.bytes) != chars_of(*hash)) return std::nullopt;
        try {
          store(checked, {});
        } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): a read-only cache is checked
                                              // each time.
        }
      }
      return bare_values(file, DType::uint8).memory;
    } catch (const std::invalid_argument&) {
      return std::nullopt;
    }
  }

  void store_to_map(const std::string& key, std::span<const std::byte> result) const override {
    if (map(key)) return;  // A network file system would take it away from the hosts that have mapped it.
    write(file_for(key), {chars_of(result)});
    const std::string hash = hash_of(chars_of(result));
    store("the hash of " + key, std::as_bytes(std::span(hash)));
    std::ignore = map(key);  // Leaves the check, so that later processes need not write to the folder.
  }

 private:
  static std::string_view chars_of(std::span<const std::byte> bytes) {
    return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
  }

  void write(const fs::path& file, std::initializer_list<std::string_view> parts) const {
    try {
      // Drafts have a folder of their own, which stays quick to search however many results there are. Each
      // user has one, since another user's may not be writable.
      const Staging staging(folder_ / (".partial-" + std::to_string(::geteuid())), "");
      write_file(staging.draft(), parts);
      fs::rename(staging.draft(), file);
    } catch (const std::system_error& error) {
      throw std::system_error(error.code(),
                              "snugbatch: cannot write to the cache folder " + folder_.string());
    }
  }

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

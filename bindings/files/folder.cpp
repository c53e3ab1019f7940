// Everything is written under a temporary name, flushed to disk, and then renamed.
#include "files/folder.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <fstream>
#include <functional>
#include <random>
#include <system_error>
#include <utility>

#include "files/formats.hpp"
#include "files/mapped_file.hpp"

namespace snugbatch::detail {
namespace {

namespace fs = std::filesystem;

// A hidden path beside `target` that no other process will choose. The destructor removes whatever is there.
struct TemporaryPath {
  explicit TemporaryPath(const fs::path& target) {
    std::random_device random;
    path = target.parent_path() / ("." + target.filename().string() + ".partial-" + std::to_string(random()) +
                                   std::to_string(random()));
  }
  TemporaryPath(TemporaryPath&&) = delete;
  ~TemporaryPath() {
    std::error_code ignored;
    fs::remove_all(path, ignored);
  }

  fs::path path;
};

[[noreturn]] void fail_to_write(const fs::path& path, int error) {
  throw std::system_error(error, std::generic_category(), "snugbatch: cannot write " + path.string());
}

void flush_to_disk(const fs::path& path) {
  const int descriptor = ::open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) fail_to_write(path, errno);
  const int error = ::fsync(descriptor) == 0 ? 0 : errno;
  ::close(descriptor);
  if (error != 0 && error != EINVAL) fail_to_write(path, error);  // Some file systems cannot flush a folder.
}

void write_file(const fs::path& path, std::initializer_list<std::string_view> parts) {
  std::ofstream file(path, std::ios::binary);
  for (const std::string_view part : parts) file << part;
  file.close();
  if (!file) fail_to_write(path, errno);
  flush_to_disk(path);
}

void write_npy(const fs::path& path, DType dtype, const std::vector<std::int64_t>& shape, const void* data) {
  std::size_t bytes = size_of(dtype);
  for (const std::int64_t size : shape) bytes *= static_cast<std::size_t>(size);
  write_file(path, {npy_header(dtype, shape), {static_cast<const char*>(data), bytes}});
}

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
    fs::create_directories(folder_);  // The folder may have been deleted since it was opened.
    const TemporaryPath temporary(file_for(key));
    write_file(temporary.path, {heading(key), hash_of(bytes), "\n", bytes});
    fs::rename(temporary.path, file_for(key));
  }

 private:
  static std::string heading(const std::string& key) { return "snugbatch scan 1\n" + key + "\n"; }
  [[nodiscard]] fs::path file_for(const std::string& key) const { return folder_ / (hash_of(key) + ".scan"); }

  fs::path folder_;
};

void check_savable(const CorpusData& corpus, const fs::path& folder) {
  for (const ColumnData& column : corpus.columns) {
    const std::string cannot = "cannot hold the column '" + column.name + "': ";
    if (column.dtype() == DType::bfloat16) refuse_path(folder, cannot, "NumPy has no bfloat16");
    if (column.name.find_first_of(std::string_view("/\0", 2)) != std::string::npos ||
        column.name.starts_with('.') || column.name.ends_with(".offsets")) {
      refuse_path(folder, cannot, "its name would not be read back from a file's");
    }
  }
}

}  // namespace

void check_destination(const fs::path& folder) {
  if (!fs::exists(folder)) return;
  if (!fs::is_directory(folder)) refuse_path(folder, "is there already, and is not a folder");
  bool has_offsets = fs::is_empty(folder);
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    const bool ours = entry.path().extension() == ".npy" || entry.path().filename() == kLabelNamesFile;
    if (!ours || entry.is_directory()) {
      refuse_path(folder, "would be replaced, but holds ", entry.path().filename().string(),
                  ", which is no part of a corpus");
    }
    has_offsets = has_offsets || entry.path().stem().extension() == ".offsets";
  }
  if (!has_offsets)
    refuse_path(folder, "would be replaced, but has no .offsets.npy file, so it is not a corpus");
}

void write_folder(const CorpusData& corpus, const fs::path& folder) {
  fs::path target = fs::weakly_canonical(fs::absolute(folder));
  if (!target.has_filename()) target = target.parent_path();
  check_savable(corpus, target);
  check_destination(target);
  const TemporaryPath temporary(target);
  fs::create_directories(temporary.path);
  for (const ColumnData& column : corpus.columns) {
    std::vector<std::int64_t> shape{column.ragged ? column.count : corpus.size};
    shape.insert(shape.end(), column.trailing_shape.begin(), column.trailing_shape.end());
    write_npy(temporary.path / (column.name + ".npy"), column.dtype(), shape,
              column.shards.front().values.data);
    if (column.ragged)
      write_npy(temporary.path / (column.name + ".offsets.npy"), DType::int64, {corpus.size + 1},
                column.offsets.data);
  }
  if (!corpus.label_names.empty()) write_file(temporary.path / kLabelNamesFile, {corpus.label_names, "\n"});
  flush_to_disk(temporary.path);
  // An earlier corpus moves to the temporary path and is removed there. Its mappings stay readable.
  const unsigned int how = fs::exists(target) && !fs::is_empty(target) ? RENAME_EXCHANGE : 0;
  if (::renameat2(AT_FDCWD, temporary.path.c_str(), AT_FDCWD, target.c_str(), how) != 0) {
    throw std::system_error(
        errno, std::generic_category(),
        "snugbatch: cannot replace " + target.string() + " in one step; save under a new name");
  }
  flush_to_disk(target.parent_path());
}

std::shared_ptr<const ScanCache> open_folder_cache(const fs::path& folder) {
  std::error_code error;
  fs::create_directories(folder, error);
  if (error) refuse_path(folder, "cannot be the cache folder: ", error.message());
  return std::make_shared<const FolderCache>(fs::absolute(folder));
}

}  // namespace snugbatch::detail

#include "files/load.hpp"

#include <algorithm>
#include <cstring>
#include <fstream>
#include <iterator>
#include <map>
#include <utility>

#include "files/folder.hpp"
#include "files/formats.hpp"
#include "files/mapped_file.hpp"

namespace snugbatch::detail {
namespace {

namespace fs = std::filesystem;
using Offsets = std::vector<std::int64_t>;

struct ColumnFiles {
  fs::path values;
  fs::path offsets;
};

std::map<std::string, ColumnFiles> list_files(const fs::path& folder) {
  std::error_code error;
  const fs::directory_iterator entries(folder, error);
  if (error) refuse_path(folder, "cannot be read as a corpus folder: ", error.message());
  std::map<std::string, ColumnFiles> columns;
  for (const fs::directory_entry& entry : entries) {
    const fs::path& file = entry.path();
    // Archives made on macOS have a hidden ._ companion beside each file.
    if (file.extension() != ".npy" || file.filename().string().starts_with('.')) continue;
    if (file.stem().extension() == ".offsets") {
      columns[file.stem().stem().string()].offsets = file;
    } else {
      columns[file.stem().string()].values = file;
    }
  }
  if (columns.empty())
    refuse_path(folder, "holds no .npy file; a corpus has input_ids.npy and input_ids.offsets.npy");
  return columns;
}

// Maps the .npy files of a corpus folder. Sequences come first, and then the other columns, by name.
std::vector<RawColumn> read_folder(const fs::path& folder) {
  std::vector<RawColumn> columns;
  for (const auto& [name, files] : list_files(folder)) {
    if (files.values.empty()) refuse_path(files.offsets, "has no ", name, ".npy beside it");
    RawColumn column{.name = name, .values = read_npy(files.values), .file = files.values.string()};
    if (!files.offsets.empty()) {
      column.bounds = read_npy(files.offsets);
      column.file += " and " + files.offsets.filename().string();
    }
    columns.push_back(std::move(column));
  }
  std::ranges::stable_partition(columns,
                                [](const RawColumn& column) { return column.name.ends_with("input_ids"); });
  return columns;
}

// The file's text, without the white space at its end. Empty if there is no such file.
std::string read_label_names(const fs::path& folder) {
  const fs::path path = folder / kLabelNamesFile;
  if (!fs::is_regular_file(path)) return {};
  std::ifstream file(path, std::ios::binary);
  if (!file) refuse_path(path, "cannot be read");
  std::string names(std::istreambuf_iterator<char>(file), {});
  names.erase(names.find_last_not_of(" \t\r\n") + 1);
  return names;
}

// 0, and then the position after each `end_id`. For example, 5 9 7 7 9 3 with end_id 9 gives {0, 2, 5}.
template <class T>
Offsets offsets_after(const RawArray& tokens, std::int64_t end_id) {
  Offsets offsets{0};
  if (!std::in_range<T>(end_id)) return offsets;
  const T* first = static_cast<const T*>(tokens.memory.data);
  const T* last = first + tokens.shape.front();
  const auto end = static_cast<T>(end_id);
  for (const T* at = std::find(first, last, end); at != last; at = std::find(at + 1, last, end))
    offsets.push_back(at + 1 - first);
  return offsets;
}

Offsets scan_for_ends(const RawArray& tokens, std::int64_t end_id) {
  const std::size_t width = size_of(tokens.dtype);  // Ids are not negative, so signedness does not matter.
  if (width == 1) return offsets_after<std::uint8_t>(tokens, end_id);
  if (width == 2) return offsets_after<std::uint16_t>(tokens, end_id);
  if (width == 4) return offsets_after<std::uint32_t>(tokens, end_id);
  return offsets_after<std::uint64_t>(tokens, end_id);
}

Offsets find_ends(const RawArray& tokens, std::int64_t end_id, const ScanCache* cache) {
  if (cache == nullptr) return scan_for_ends(tokens, end_id);
  const std::string key = "offsets after the id " + std::to_string(end_id) + " among " +
                          std::string(name_of(tokens.dtype)) + " in " + tokens.identity;
  if (const auto found = cache->find(key); found && found->size() >= sizeof(std::int64_t)) {
    Offsets offsets(found->size() / sizeof(std::int64_t));
    std::memcpy(offsets.data(), found->data(), offsets.size() * sizeof(std::int64_t));
    return offsets;
  }
  Offsets offsets = scan_for_ends(tokens, end_id);
  cache->store(key, std::as_bytes(std::span(offsets)));
  return offsets;
}

// Maps a file of bare tokens, or a 1-D .npy. An example ends after each `end_id`, and at the end of the file.
RawColumn read_token_file(const fs::path& path, std::int64_t end_id, std::optional<DType> dtype,
                          const ScanCache* cache) {
  const bool is_npy = path.extension() == ".npy";
  if (!is_npy && !dtype) refuse_path(path, "does not say what type its tokens have; set dtype");
  RawArray tokens = is_npy ? read_npy(path) : map_bare_values(path, *dtype);
  const std::string_view type = name_of(tokens.dtype);
  if (tokens.shape.size() != 1) refuse_path(path, "must have 1 dimension, not ", tokens.shape.size());
  if (dtype && *dtype != tokens.dtype) refuse_path(path, "holds ", type, ", but dtype is ", name_of(*dtype));
  if (!is_integer(tokens.dtype)) refuse_path(path, "is read as ", type, ", but token ids must be integers");

  Offsets offsets = find_ends(tokens, end_id, cache);
  const std::int64_t count = tokens.shape.front();
  if (offsets.size() == 1 && count > 0) {
    refuse_path(path, "never has the end_of_text_id ", end_id, " among its ", count, " ", type,
                " tokens; is the id or the dtype wrong?");
  }
  if (offsets.back() < count) offsets.push_back(count);
  return token_column(path, std::move(tokens), std::move(offsets));
}

std::vector<RawColumn> read_columns(const fs::path& path, std::optional<std::int64_t> end_of_text_id,
                                    std::optional<DType> dtype, const ScanCache* cache) {
  if (end_of_text_id) return {read_token_file(path, *end_of_text_id, dtype, cache)};
  if (dtype)
    refuse_path(path, "is given a dtype, which only a file of bare tokens takes, but no end_of_text_id");
  if (fs::is_directory(path)) return read_folder(path);
  if (const auto column = read_megatron(path)) return {*column};
  if (!fs::exists(path)) return read_folder(path);  // Throws, saying that nothing is there.
  refuse_path(path, "is not a corpus folder, and has no .idx file beside it; for bare tokens, set ",
              "end_of_text_id, or give --end-of-text-id to `snugbatch inspect`");
}

}  // namespace

CorpusData load_corpus(const fs::path& path, std::optional<std::int64_t> end_of_text_id,
                       std::optional<DType> dtype, const fs::path& cache, Runtime& host) {
  const auto scans = cache.empty() ? nullptr : open_folder_cache(cache);
  CorpusData corpus = make_corpus(read_columns(path, end_of_text_id, dtype, scans.get()), host, scans);
  corpus.label_names = read_label_names(path);
  return corpus;
}

}  // namespace snugbatch::detail

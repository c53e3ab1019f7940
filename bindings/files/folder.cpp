#include "files/folder.hpp"

#include <fcntl.h>

#include <cerrno>
#include <cstdio>
#include <system_error>

#include "files/formats.hpp"
#include "files/mapped_file.hpp"
#include "files/open_folder.hpp"
#include "files/staging.hpp"

namespace snugbatch::detail {
namespace {

namespace fs = std::filesystem;

void write_npy(const fs::path& path, DType dtype, const std::vector<std::int64_t>& shape, const void* data) {
  std::size_t bytes = size_of(dtype);
  for (const std::int64_t size : shape) bytes *= static_cast<std::size_t>(size);
  write_file(path, {npy_header(dtype, shape), {static_cast<const char*>(data), bytes}});
}

void check_savable(const CorpusData& corpus, const fs::path& folder) {
  for (const ColumnData& column : corpus.columns) {
    const std::string cannot = "cannot hold the column '" + column.name + "': ";
    if (column.dtype() == DType::bfloat16)
      refuse_path(folder, cannot, "NumPy has no bfloat16; convert it to float16 or float32 first");
    if (column.name.find_first_of(std::string_view("/\0", 2)) != std::string::npos ||
        column.name.starts_with('.') || column.name.ends_with(".offsets")) {
      refuse_path(folder, cannot, "its name would not be read back from a file's");
    }
  }
}

void write_draft(const CorpusData& corpus, const fs::path& draft) {
  fs::create_directory(draft);
  for (const ColumnData& column : corpus.columns) {
    std::vector<std::int64_t> shape{column.ragged ? column.entries() : corpus.size};
    shape.insert(shape.end(), column.trailing_shape.begin(), column.trailing_shape.end());
    write_npy(draft / (column.name + ".npy"), column.dtype(), shape, column.shards.front().values.data);
    if (column.ragged)
      write_npy(draft / (column.name + ".offsets.npy"), DType::int64, {corpus.size + 1}, column.offsets.data);
    if (column.declared && !column.role_is_inferred)
      write_file((draft / column.name) += kRoleExtension, {name_of(*column.declared), "\n"});
  }
  if (!corpus.label_names.empty()) write_file(draft / kLabelNamesFile, {corpus.label_names, "\n"});
  flush_folder(draft);
}

// An earlier corpus moves to the draft's path, and is removed there. Its mappings stay readable.
std::error_code move_into_place(const fs::path& draft, const fs::path& target) {
  if (std::rename(draft.c_str(), target.c_str()) == 0) return {};  // Nothing was there, or an empty folder.
  // Not std::errc: Torch 2.6 exports its own generic_category, so equal errors would compare unequal.
  if (errno != ENOTEMPTY && errno != EEXIST) return {errno, std::generic_category()};
  check_destination(target);  // It may have changed while the draft was written.
  if (::renameat2(AT_FDCWD, draft.c_str(), AT_FDCWD, target.c_str(), RENAME_EXCHANGE) == 0) return {};
  return {errno, std::generic_category()};
}

}  // namespace

void check_destination(const fs::path& folder) {
  std::error_code error;
  const fs::file_status status = fs::status(folder, error);
  if (!fs::status_known(status)) throw std::system_error(error, "snugbatch: cannot write " + folder.string());
  if (!fs::exists(status)) return;
  if (!fs::is_directory(status)) refuse_path(folder, "is there already, and is not a folder");
  const std::vector<std::string> names =
      read_one_version(folder, [](const OpenFolder& version) { return version.names(); });
  bool has_offsets = names.empty();
  for (const fs::path name : names) {
    const bool ours =
        name.extension() == ".npy" || name.extension() == kRoleExtension || name == kLabelNamesFile;
    if (!ours || fs::is_directory(folder / name, error))
      refuse_path(folder, "would be replaced, but holds ", name.string(), ", which is no part of a corpus");
    has_offsets = has_offsets || name.stem().extension() == ".offsets";
  }
  if (!has_offsets)
    refuse_path(folder, "would be replaced, but has no .offsets.npy file, so it is not a corpus");
}

void write_folder(const CorpusData& corpus, const fs::path& folder) {
  check_savable(corpus, folder);
  std::error_code not_moved;
  try {
    fs::path target = fs::weakly_canonical(fs::absolute(folder));
    if (!target.has_filename()) target = target.parent_path();
    check_destination(target);
    const Staging staging(target.parent_path(), "." + target.filename().string() + ".partial-");
    write_draft(corpus, staging.draft());
    not_moved = move_into_place(staging.draft(), target);
    flush_folder(target.parent_path());
  } catch (const std::system_error& error) {
    throw std::system_error(error.code(), "snugbatch: cannot write " + folder.string());
  }
  if (not_moved) {
    throw std::system_error(
        not_moved, "snugbatch: cannot replace " + folder.string() + " in one step; save under a new name");
  }
}

}  // namespace snugbatch::detail

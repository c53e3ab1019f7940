#include "files/load.hpp"

#include <algorithm>
#include <array>
#include <cctype>
#include <map>
#include <utility>

#include "files/folder.hpp"
#include "files/folder_cache.hpp"
#include "files/formats.hpp"
#include "files/mapped_file.hpp"
#include "files/open_folder.hpp"
#include "files/token_file.hpp"

namespace snugbatch::detail {
namespace {

namespace fs = std::filesystem;

// What the files hold, before it is checked.
struct Contents {
  std::vector<RawColumn> columns;
  std::string label_names{};
};

struct ColumnFiles {
  std::string values;
  std::string offsets;
  std::string role;
};

std::map<std::string, ColumnFiles> list_files(const OpenFolder& folder) {
  std::map<std::string, ColumnFiles> columns;
  for (const std::string& name : folder.names()) {
    const fs::path file = name;
    // Archives made on macOS have a hidden ._ companion beside each file.
    if (name.starts_with('.')) continue;
    if (file.extension() == kRoleExtension) columns[file.stem().string()].role = name;
    if (file.extension() != ".npy") continue;
    if (file.stem().extension() == ".offsets") {
      columns[file.stem().stem().string()].offsets = name;
    } else {
      columns[file.stem().string()].values = name;
    }
  }
  if (columns.empty()) {
    refuse_path(folder.path(), "holds no .npy file; a corpus has input_ids.npy and input_ids.offsets.npy, ",
                "which `snugbatch prepare` makes from text, Parquet shards or a saved dataset");
  }
  return columns;
}

Role read_role(const OpenFolder& folder, const std::string& file) {
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  std::string word = folder.read_text(file).value_or("");
  if (word.starts_with(kByteOrderMark)) word.erase(0, kByteOrderMark.size());
  if (!std::ranges::all_of(word, [](char letter) { return letter >= ' ' && letter <= '~'; }))
    refuse_path(folder.path() / file, "must hold one word, such as labels, saved as UTF-8");
  return role_named(word, (folder.path() / file).string());
}

// Maps the .npy files of a corpus folder. Sequences come first, and then the other columns, by name.
Contents read_folder(const OpenFolder& folder) {
  std::vector<RawColumn> columns;
  for (const auto& [name, files] : list_files(folder)) {
    if (files.values.empty())
      refuse_path(folder.path() / (files.offsets.empty() ? files.role : files.offsets), "has no ", name,
                  ".npy beside it");
    const MappedFile values = folder.map(files.values);
    RawColumn column{.name = name, .values = read_npy(values), .file = values.path.string()};
    if (!files.offsets.empty()) {
      column.bounds = read_npy(folder.map(files.offsets));
      column.file += " and " + files.offsets;
    }
    if (!files.role.empty()) column.declared = read_role(folder, files.role);
    columns.push_back(std::move(column));
  }
  std::ranges::stable_partition(columns, is_sequence<RawColumn>);
  return {.columns = std::move(columns), .label_names = folder.read_text(kLabelNamesFile).value_or("")};
}

// Whether it is named like the text and tables that `snugbatch prepare` reads, such as train.TSV.gz.
bool names_a_table(const fs::path& path) {
  constexpr std::array kCompressions = {".gz", ".bz2", ".zst"};
  constexpr std::array kTables = {".txt",   ".csv",    ".tsv",     ".tab", ".json",
                                  ".jsonl", ".ndjson", ".parquet", ".pq"};
  std::string lower = path.filename();
  for (char& letter : lower) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  fs::path name = lower;
  if (std::ranges::count(kCompressions, name.extension().string()) > 0) name = name.stem();
  return std::ranges::count(kTables, name.extension().string()) > 0;
}

Contents read_contents(const fs::path& path, std::optional<std::int64_t> end_of_text_id,
                       std::optional<DType> dtype, const ScanCache* cache) {
  if (end_of_text_id || dtype) return {.columns = {read_token_file(path, end_of_text_id, dtype, cache)}};
  if (fs::is_directory(path)) return read_one_version(path, read_folder);
  if (const auto column = read_megatron(path, cache)) return {.columns = {*column}};
  if (!fs::is_regular_file(path)) return read_one_version(path, read_folder);  // Says what is wrong.
  if (names_a_table(path))
    refuse_path(path,
                "is text or a table, not a corpus folder; `snugbatch prepare` makes a corpus folder of it");
  const MappedFile file = map_file(path);
  if (read_llm_c(file)) return {.columns = {read_token_file(path, {}, {}, cache)}};
  refuse_other_formats(file);
  // Even a .npy file, which may well be one column of a corpus folder.
  refuse_path(path, "is not a corpus folder, and has no .idx file beside it; for bare tokens, set dtype or ",
              "end_of_text_id, or give --end-of-text-id or --dtype to `snugbatch inspect`");
}

}  // namespace

CorpusData load_corpus(const fs::path& path, std::optional<std::int64_t> end_of_text_id,
                       std::optional<DType> dtype, const fs::path& cache, Runtime& host) {
  const auto scans = cache.empty() ? nullptr : open_folder_cache(cache);
  Contents contents = read_contents(path, end_of_text_id, dtype, scans.get());
  CorpusData corpus = make_corpus(contents.columns, host, scans);
  corpus.label_names = std::move(contents.label_names);
  return corpus;
}

}  // namespace snugbatch::detail

// An input is a byte each for a file of the scan cache, a place in it, and how much to remove there. The rest
// is put in that place. The cache must then give what was stored, or nothing.
#include <algorithm>
#include <fstream>
#include <set>
#include <string>

#include "files/folder_cache.hpp"
#include "files/mapped_file.hpp"
#include "fuzz/harness.hpp"

namespace snugbatch::detail {

void try_input(std::string_view input) {
  namespace fs = std::filesystem;
  const fs::path folder = empty_folder();
  const auto cache = open_folder_cache(folder);
  const auto result = std::as_bytes(std::span("a result\nof two lines"));
  cache->store("read", result);
  cache->store_to_map("mapped", result);

  std::set<std::pair<std::uintmax_t, fs::path>> files;  // By size, since one's name differs in each run.
  for (const auto& entry : fs::directory_iterator(folder)) {
    if (entry.is_regular_file()) files.emplace(entry.file_size(), entry.path());
  }
  const fs::path file = std::next(files.begin(), take_byte(input) % std::ssize(files))->second;
  std::string bytes(map_file(file).bytes);
  const std::size_t place = take_byte(input) % (bytes.size() + 1);
  const std::size_t removed = take_byte(input);
  std::ofstream(folder / "draft", std::ios::binary) << bytes.replace(place, removed, input);
  fs::rename(folder / "draft", file);

  if (const auto found = cache->find("read")) require(std::ranges::equal(*found, result), "a wrong result");
  if (const auto found = cache->map("mapped")) {
    require(std::ranges::equal(std::span(static_cast<const std::byte*>(found->data), found->bytes), result),
            "a wrong mapping");
  }
}

}  // namespace snugbatch::detail

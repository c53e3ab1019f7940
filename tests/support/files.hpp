// Files that tests write for themselves, and the optional folder of real corpora and peers' outputs.
#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <string_view>

#include "support/table.hpp"

namespace snugbatch::test {

/// A fresh folder, removed with everything in it at the end of the scope.
class TemporaryFolder {
 public:
  TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  TemporaryFolder(TemporaryFolder&&) = delete;
  TemporaryFolder& operator=(TemporaryFolder&&) = delete;
  ~TemporaryFolder();

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }

  void write(const std::string& name, std::string_view bytes) const;
  void write(const Table& table) const;

  /// Writes `head`, a hole of `zeros` bytes that takes no disk space, and `tail`.
  void write_sparse(const std::string& name, std::string_view head, Int zeros,
                    std::string_view tail = {}) const;

 private:
  std::filesystem::path path_;
};

/// The start of a `.npy` file, up to its data, around this header text.
std::string npy_preamble(std::string dictionary, int version = 1);
std::string npy_header(const std::string& descr, const Ints& shape, int version = 1);

/// A whole `.npy` file.
std::string npy(const Array& array, int version = 1);
std::string npy(const Ints& values);

/// The folder that SNUGBATCH_TEST_DATA names, which holds `data/` and `golden/`. Empty if it is not set.
std::filesystem::path test_data();

/// A JSON file's leaves by path, such as "3.options.max_length". An array of numbers is one leaf.
using FlatJson = std::map<std::string, std::string>;
FlatJson read_json(const std::filesystem::path& file);

/// The numbers of a leaf, as an `Array` of this dtype holds them.
Ints parse_numbers(const std::string& leaf, c10::ScalarType dtype = c10::kLong);

}  // namespace snugbatch::test

#define SNUG_NEEDS_TEST_DATA() \
  if (::snugbatch::test::test_data().empty()) GTEST_SKIP() << "SNUGBATCH_TEST_DATA is not set"

#include "support/files.hpp"

#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <fstream>
#include <sstream>
#include <system_error>

#include "support/require.hpp"
#include "support/tensors.hpp"

namespace snugbatch::test {

TemporaryFolder::TemporaryFolder() {
  std::string pattern = std::filesystem::temp_directory_path() / "snugbatch-test-XXXXXX";
  require(mkdtemp(pattern.data()) != nullptr, "cannot make ", pattern);
  path_ = pattern;
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

void TemporaryFolder::write(const std::string& name, std::string_view bytes) const {
  write_sparse(name, bytes, 0);
}

void TemporaryFolder::write(const Table& table) const {
  constexpr std::array kRoles = {"sequence", "labels",    "loss_mask",  "prompt_length",
                                 "position", "per_token", "per_example"};
  for (const TableColumn& given : table) {
    const TableColumn column = as_stored(given);
    if (column.role) write(column.name + ".role", kRoles.at(static_cast<std::size_t>(*column.role)));
    write(column.name + ".npy", npy(column.data));
    if (column.is_ragged()) write(column.name + ".offsets.npy", npy(column.offsets));
  }
}

void TemporaryFolder::write_sparse(const std::string& name, std::string_view head, Int zeros,
                                   std::string_view tail) const {
  const std::filesystem::path file = path_ / name;
  std::ofstream(file, std::ios::binary) << head;
  std::filesystem::resize_file(file, head.size() + zeros);
  std::ofstream(file, std::ios::binary | std::ios::app) << tail;
}

std::string npy_preamble(std::string dictionary, int version) {
  const std::size_t length_bytes = version == 1 ? 2 : 4;
  while ((8 + length_bytes + dictionary.size() + 1) % 64 != 0) dictionary += ' ';
  dictionary += '\n';
  std::string bytes = "\x93NUMPY";
  bytes += {static_cast<char>(version), '\0'};
  for (std::size_t i = 0; i < length_bytes; ++i) bytes += static_cast<char>(dictionary.size() >> (8 * i));
  return bytes + dictionary;
}

std::string npy_header(const std::string& descr, const Ints& shape, int version) {
  std::string sizes;
  for (const Int size : shape) sizes += (sizes.empty() ? "" : ", ") + std::to_string(size);
  if (shape.size() == 1) sizes += ',';
  return npy_preamble("{'descr': '" + descr + "', 'fortran_order': False, 'shape': (" + sizes + "), }",
                      version);
}

std::string npy(const Array& array, int version) {
  const at::Tensor tensor = to_tensor(array);
  std::string descr = tensor.itemsize() == 1 ? "|" : "<";
  if (array.dtype == at::kBool) {
    descr += 'b';
  } else if (tensor.is_floating_point()) {
    descr += 'f';
  } else {
    descr += tensor.is_signed() ? 'i' : 'u';
  }
  std::string bytes = npy_header(descr + std::to_string(tensor.itemsize()), array.shape, version);
  if (tensor.numel() > 0) bytes.append(static_cast<const char*>(tensor.const_data_ptr()), tensor.nbytes());
  return bytes;
}

std::string npy(const Ints& values) { return npy(Array{.shape = {std::ssize(values)}, .values = values}); }

std::filesystem::path test_data() {
  const char* folder = std::getenv("SNUGBATCH_TEST_DATA");
  return folder == nullptr ? "" : folder;
}

FlatJson read_json(const std::filesystem::path& file) {
  const TemporaryFolder folder;
  std::array<std::string, 4> words = {"python3", SNUGBATCH_FLATTEN_JSON, file, folder.path() / "leaves"};
  const std::array<char*, 5> arguments = {words[0].data(), words[1].data(), words[2].data(), words[3].data()};
  pid_t child = 0;
  int status = -1;
  if (posix_spawnp(&child, arguments[0], nullptr, nullptr, arguments.data(), environ) == 0) {
    waitpid(child, &status, 0);
  }
  require(status == 0, "python3 could not read ", file);

  FlatJson leaves;
  std::ifstream lines(words[3]);
  for (std::string path, leaf; std::getline(lines, path, '\t') && std::getline(lines, leaf);)
    leaves[path] = leaf;
  return leaves;
}

Ints parse_numbers(const std::string& leaf, c10::ScalarType dtype) {
  std::istringstream words(leaf);
  Ints values;
  for (double value = 0; words >> value;) values.push_back(encode(dtype, value));
  return values;
}

}  // namespace snugbatch::test

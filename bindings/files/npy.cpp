#include "files/npy.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstddef>
#include <cstring>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <system_error>

#include "files/npy_header.hpp"

namespace snugbatch::detail {
namespace {

[[noreturn]] void refuse_with_errno(const char* verb) {
  const int error = errno;
  throw std::invalid_argument(std::string("cannot be ") + verb + ": " +
                              std::generic_category().message(error));
}

/// A whole file, mapped read-only.
class MappedFile {
 public:
  explicit MappedFile(const std::filesystem::path& path) {
    // Without O_NONBLOCK, opening a named pipe would wait for a writer.
    const int descriptor = ::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (descriptor < 0) refuse_with_errno("opened");
    const auto close = [](const int* open_file) { ::close(*open_file); };
    const std::unique_ptr<const int, decltype(close)> closer(&descriptor, close);  // The map outlives it.

    struct stat status{};
    if (::fstat(descriptor, &status) != 0) refuse_with_errno("read");
    if (S_ISDIR(status.st_mode)) throw std::invalid_argument("is a folder, not a .npy file");
    if (!S_ISREG(status.st_mode)) throw std::invalid_argument("is not a regular file");
    size_ = static_cast<std::size_t>(status.st_size);
    if (size_ == 0) return;
    start_ = ::mmap(nullptr, size_, PROT_READ, MAP_PRIVATE, descriptor, 0);
    if (start_ == MAP_FAILED) refuse_with_errno("mapped");
  }
  MappedFile(const MappedFile&) = delete;
  MappedFile(MappedFile&&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  MappedFile& operator=(MappedFile&&) = delete;
  ~MappedFile() {
    if (start_ != nullptr) ::munmap(start_, size_);
  }

  [[nodiscard]] std::string_view bytes() const { return {static_cast<const char*>(start_), size_}; }

 private:
  void* start_ = nullptr;
  std::size_t size_ = 0;
};

/// The two orders differ only if two dimensions are above 1.
bool needs_transposing(const NpyHeader& header) {
  return header.fortran_order &&
         std::ranges::count_if(header.shape, [](std::int64_t n) { return n > 1; }) > 1;
}

/// Walks the output in C order, with an odometer that tracks the matching place in the Fortran-order input.
void transpose(const NpyHeader& header, std::string_view in, std::span<char> out) {
  struct Axis {
    std::size_t size, stride, index;
  };
  const std::size_t item = size_of(header.dtype);
  std::vector<Axis> axes;
  std::size_t stride = item;
  for (const std::int64_t dimension : header.shape) {
    axes.push_back({.size = static_cast<std::size_t>(dimension), .stride = stride, .index = 0});
    stride *= axes.back().size;
  }
  std::ranges::reverse(axes);

  std::size_t from = 0;
  for (std::size_t to = 0; to < out.size(); to += item) {
    std::memcpy(&out[to], &in[from], item);
    for (Axis& axis : axes) {
      from += axis.stride;
      if (++axis.index < axis.size) break;
      from -= axis.size * axis.stride;
      axis.index = 0;
    }
  }
}

std::shared_ptr<const void> native_copy(const NpyHeader& header, std::string_view elements) {
  const auto copy = std::make_shared<std::vector<char>>(elements.size());  // Aligned for any number.
  if (needs_transposing(header)) {
    transpose(header, elements, *copy);
  } else {
    std::ranges::copy(elements, copy->begin());
  }
  if (header.swapped) {
    const auto item = static_cast<std::ptrdiff_t>(size_of(header.dtype));
    for (auto at = copy->begin(); at != copy->end(); at += item) std::reverse(at, at + item);
  }
  return {copy, copy->data()};
}

NpyArray read_array(const std::filesystem::path& path) {
  const auto file = std::make_shared<const MappedFile>(path);
  const NpyHeader header = parse_npy_header(file->bytes());
  const std::string_view elements = file->bytes().substr(header.size);

  NpyArray array{.dtype = header.dtype, .shape = header.shape, .data = nullptr, .mapped = false};
  if (elements.empty()) return array;
  array.mapped = !header.swapped && !needs_transposing(header) && header.size % size_of(header.dtype) == 0;
  array.data =
      array.mapped ? std::shared_ptr<const void>(file, elements.data()) : native_copy(header, elements);
  return array;
}

}  // namespace

NpyArray read_npy(const std::filesystem::path& path) {
  try {
    return read_array(path);
  } catch (const std::invalid_argument& cause) {
    throw std::invalid_argument(path.string() + " " + cause.what());
  }
}

}  // namespace snugbatch::detail

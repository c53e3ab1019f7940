#include "files/npy.hpp"

#include <algorithm>

#include <cstddef>
#include <cstring>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>

#include "files/mapped_file.hpp"
#include "files/npy_header.hpp"

namespace snugbatch::detail {
namespace {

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

RawArray read_array(const std::filesystem::path& path) {
  const auto file = std::make_shared<const MappedFile>(path);
  const NpyHeader header = parse_npy_header(file->bytes());
  const std::string_view elements = file->bytes().substr(header.size);
  const bool usable = elements.empty() || (!header.swapped && !needs_transposing(header) &&
                                           header.size % size_of(header.dtype) == 0);
  return immutable_array(
      header.dtype, header.shape,
      usable ? std::shared_ptr<const void>(file, elements.data()) : native_copy(header, elements),
      file->identity());
}

}  // namespace

RawArray read_npy(const std::filesystem::path& path) {
  return reading(path, [&] { return read_array(path); });
}

}  // namespace snugbatch::detail

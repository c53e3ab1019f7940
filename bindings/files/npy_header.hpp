// The part of a .npy file before its elements: a magic string, a version and a Python dictionary.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

#include "snugbatch/detail/dtype.hpp"

namespace snugbatch::detail {

struct NpyHeader {
  DType dtype = DType::uint8;
  bool swapped = false;  ///< The byte order is not this machine's.
  bool fortran_order = false;
  std::vector<std::int64_t> shape;
  std::size_t size = 0;  ///< In bytes, so also where the elements start.
};

/// Reads the header at the start of a whole file, and checks that exactly its elements follow.
/// @throws std::invalid_argument with the cause, worded to follow the file's name.
NpyHeader parse_npy_header(std::string_view file);

}  // namespace snugbatch::detail

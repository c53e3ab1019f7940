#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

namespace snugbatch::detail {

enum class DType : std::uint8_t {
  boolean,
  uint8,
  int8,
  uint16,
  int16,
  uint32,
  int32,
  uint64,
  int64,
  float16,
  bfloat16,
  float32,
  float64,
};

inline constexpr std::size_t kDTypeCount = static_cast<std::size_t>(DType::float64) + 1;

constexpr bool is_integer(DType dtype) { return dtype >= DType::uint8 && dtype <= DType::int64; }

constexpr std::size_t size_of(DType dtype) {
  constexpr std::size_t kSizes[kDTypeCount] = {1, 1, 1, 2, 2, 4, 4, 8, 8, 2, 2, 4, 8};
  return kSizes[static_cast<std::size_t>(dtype)];
}

constexpr std::string_view name_of(DType dtype) {
  constexpr std::string_view kNames[kDTypeCount] = {"bool",     "uint8",   "int8",   "uint16", "int16",
                                                    "uint32",   "int32",   "uint64", "int64",  "float16",
                                                    "bfloat16", "float32", "float64"};
  return kNames[static_cast<std::size_t>(dtype)];
}

}  // namespace snugbatch::detail

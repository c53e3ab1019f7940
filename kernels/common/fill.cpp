#include "common/fill.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "common/errors.hpp"

namespace snugbatch::detail {
namespace {

// Rounds to a 16-bit float with this many bits after the point, ties to even.
i64 half_bits(double value, int fraction_bits) {
  const int bias = (1 << (14 - fraction_bits)) - 1;
  const i64 infinity = i64{(2 * bias) + 1} << fraction_bits;
  const i64 sign = std::signbit(value) ? 0x8000 : 0;
  if (std::isnan(value)) return infinity | (i64{1} << (fraction_bits - 1));
  if (std::isinf(value)) return sign | infinity;
  const int exponent = std::max(std::ilogb(value), 1 - bias);
  const i64 significand = std::llrint(std::ldexp(std::fabs(value), fraction_bits - exponent));
  return sign | std::min((i64{exponent + bias - 1} << fraction_bits) + significand, infinity);
}

}  // namespace

i64 bits_of(double value, DType dtype, std::string_view option) {
  switch (dtype) {
    case DType::float16:
      return half_bits(value, 10);
    case DType::bfloat16:
      return half_bits(value, 7);
    case DType::float32:
      return std::bit_cast<u32>(static_cast<float>(value));
    case DType::float64:
      return std::bit_cast<i64>(value);
    case DType::boolean:
      if (value != 0 && value != 1) refuse(option, " is ", value, ", but a boolean column needs 0 or 1");
      return static_cast<i64>(value);
    default:
      if (value != std::trunc(value) || value < -0x1p63 || value >= 0x1p63) {
        refuse(option, " is ", value, ", but an integer column needs a whole number");
      }
      return static_cast<i64>(value);
  }
}

i64 lowest_bits(DType dtype) {
  if (dtype == DType::float16) return 0xFBFF;
  if (dtype == DType::bfloat16) return 0xFF7F;
  if (dtype == DType::float32) return std::bit_cast<u32>(std::numeric_limits<float>::lowest());
  return std::bit_cast<i64>(std::numeric_limits<double>::lowest());
}

}  // namespace snugbatch::detail

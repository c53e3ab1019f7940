// Arrays whose element type is known only at run time.
#pragma once

#include <algorithm>

#include "common/portable.hpp"
#include "snugbatch/detail/dtype.hpp"

namespace snugbatch::detail {

// Calls `visit` with a zero of the integer type that holds `dtype`'s bits. Floats are only ever moved, so
// they go as unsigned integers.
#ifdef __CUDACC__
#pragma nv_exec_check_disable
#endif
template <class Visit>
SNUG_HD auto with_element_type(DType dtype, Visit&& visit) {
  switch (dtype) {
    case DType::boolean:
    case DType::uint8:
      return visit(std::uint8_t{});
    case DType::int8:
      return visit(std::int8_t{});
    case DType::uint16:
    case DType::float16:
    case DType::bfloat16:
      return visit(std::uint16_t{});
    case DType::int16:
      return visit(std::int16_t{});
    case DType::uint32:
    case DType::float32:
      return visit(u32{});
    case DType::int32:
      return visit(i32{});
    default:
      return visit(i64{});
  }
}

inline std::size_t bytes_of(i64 count, DType dtype) {
  return static_cast<std::size_t>(count) * size_of(dtype);
}

// Reads any dtype as int64.
struct Values {
  const void* data = nullptr;
  DType dtype = DType::int64;

  [[nodiscard]] Values from(i64 index) const { return {as<u8>() + bytes_of(index, dtype), dtype}; }

  template <class T>
  [[nodiscard]] SNUG_HD const T* as() const {
    return static_cast<const T*>(data);
  }

  SNUG_HD i64 operator[](i64 index) const {
    return with_element_type(dtype, [&](auto zero) -> i64 { return as<decltype(zero)>()[index]; });
  }
};

// Writes the low bytes of `value` as element `index` of an array of `dtype`.
SNUG_HD void store_value(void* data, DType dtype, i64 index, i64 value) {
  with_element_type(dtype, [&](auto zero) {
    using T = decltype(zero);
    static_cast<T*>(data)[index] = static_cast<T>(value);
  });
}

inline void convert_on_host(Values from, i64 count, void* to, DType dtype) {
  with_element_type(from.dtype, [&]<class From>(From /*zero*/) {
    with_element_type(dtype, [&]<class To>(To /*zero*/) {
      std::transform(from.as<From>(), from.as<From>() + count, static_cast<To*>(to),
                     [](From value) { return static_cast<To>(value); });
    });
  });
}

}  // namespace snugbatch::detail

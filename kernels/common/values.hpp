// Arrays whose element type is known only at run time.
#pragma once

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

// Reads any dtype as int64.
struct Values {
  const void* data = nullptr;
  DType dtype = DType::int64;

  [[nodiscard]] SNUG_HD bool present() const { return data != nullptr; }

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

}  // namespace snugbatch::detail

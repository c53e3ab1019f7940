#include "cpu/values.hpp"

#include <algorithm>

#include "cpu/vectorised.hpp"

namespace snugbatch::detail {

Summary range_on_host(Values values, i64 count) {
  Summary summary;
  if (count == 0) return summary;
  run_vectorised([&] {
    with_element_type(values.dtype, [&]<class T>(T /*zero*/) {
      const T* data = values.as<T>();
      T least = data[0];
      T greatest = data[0];
      for (i64 i = 0, size = count; i < size; ++i) {
        least = lesser(least, data[i]);
        greatest = greater(greatest, data[i]);
      }
      summary = {.least = i64{least}, .greatest = i64{greatest}};
    });
  });
  return summary;
}

void convert_on_host(Values from, i64 count, void* to, DType dtype) {
  with_element_type(from.dtype, [&]<class From>(From /*zero*/) {
    with_element_type(dtype, [&]<class To>(To /*zero*/) {
      std::transform(from.as<From>(), from.as<From>() + count, static_cast<To*>(to),
                     [](From value) { return static_cast<To>(value); });
    });
  });
}

}  // namespace snugbatch::detail

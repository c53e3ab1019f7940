#include "cpu/exec.hpp"

namespace snugbatch::detail {
namespace {

// Short enough for the sums of 16-bit values to fit 32 bits, which doubles the values in a vector.
constexpr i64 kAtOnce = 256;

template <class T>
Summary summarise_few(const T* values, i64 first, i32 count) {
  using Sum = std::conditional_t<sizeof(T) <= 2, std::conditional_t<std::is_signed_v<T>, i32, u32>, u64>;
  T least = values[first];
  T greatest = least;
  Sum sum = 0;
  Sum weighted = 0;
  for (i32 i = 0; i < count; ++i) {
    const T value = values[first + i];
    least = lesser(least, value);
    greatest = greater(greatest, value);
    sum += static_cast<Sum>(value);
    weighted += static_cast<Sum>(value) * static_cast<Sum>(i);
  }
  const auto total = static_cast<u64>(sum);
  return {i64{least}, i64{greatest}, total, static_cast<u64>(weighted) + (total * static_cast<u64>(first))};
}

}  // namespace

Summary value_range(CpuExec& exec, Values values, i64 count) {
  return exec.summarise_slices(count, [&](i64 begin, i64 end) {
    Summary summary;
    run_vectorised([&] {
      with_element_type(values.dtype, [&]<class T>(T /*zero*/) {
        for (i64 first = begin; first < end; first += kAtOnce)
          summary = summary.with(
              summarise_few(values.as<T>(), first, static_cast<i32>(lesser(end - first, kAtOnce))));
      });
    });
    return summary;
  });
}

}  // namespace snugbatch::detail

// The CPU's executor: see common/executor.hpp for the verbs.
#pragma once

#include <cstring>
#include <string_view>

#include "collate/task.hpp"
#include "common/executor.hpp"
#include "cpu/values.hpp"
#include "plan/cut_rule.hpp"

namespace snugbatch::detail {

class CpuExec {
 public:
  explicit CpuExec(Runtime& runtime) : runtime_(&runtime) {}

  [[nodiscard]] Runtime& runtime() const { return *runtime_; }
  Buffer allocate(std::size_t bytes, std::string_view purpose);

  // Functors come by value, so that the compiler knows that their own stores do not change them.
  template <class F>
  static void for_each(i64 count, const F f) {
    for (i64 i = 0; i < count; ++i) f(i);
  }

  template <class F>
  static void for_each_in_ranges(const u32* starts, u32 ranges, u32 /*items*/, const F f) {
    for (u32 range = 0; range < ranges; ++range) {
      const u32 size = starts[range + 1] - starts[range];
      for (u32 k = 0; k < size; ++k) f(range, k);
    }
  }

  template <class F>
  static void tally_ranges(i64 count, i64 /*typical_size*/, const F f) {
    for (i64 i = 0; i < count; ++i) {
      const auto range = f.range(i);
      u32 greatest = 0;
      u64 sum = 0;
      for (u32 k = 0; k < range.size; ++k) {
        const Tally item = f.item(range, k);
        greatest = greater(greatest, item.greatest);
        sum += item.sum;
      }
      f.store(i, range, {greatest, static_cast<u32>(lesser<u64>(sum, kMaxCells + 1))});
    }
  }

  template <class F>
  static Summary summarise(i64 count, const F f) {
    Summary summary;
    for (i64 i = 0; i < count; ++i) summary = summary.with(Summary::of(f(i)));
    return summary;
  }

  void sort_pairs(Array<u32>& keys, Array<u32>& values, i64 count, int bits);

  template <class T>
  static void scan(const Array<T>& array) {
    T sum = 0;
    T* values = array.data();
    for (i64 i = 0, size = array.size(); i < size; ++i) sum += std::exchange(values[i], sum);
  }

  static void copy_in(void* to, const void* from, std::size_t bytes) {
    if (bytes > 0) std::memcpy(to, from, bytes);
  }
  static void copy_out(void* to, const void* from, std::size_t bytes) { copy_in(to, from, bytes); }
  static Buffer fetch(const Buffer& buffer) { return buffer; }
  static void wait() {}
  static bool is_capturing() { return false; }

 private:
  Runtime* runtime_;
};

// The hot steps, each with a traversal of its own.
void cut_tiles(CpuExec& exec, const CutRule& rule, const TileCuts& cuts);
void collate_blocks(CpuExec& exec, const CollateTask& task);

inline Summary value_range(CpuExec& /*exec*/, Values values, i64 count) {
  return range_on_host(values, count);
}

inline void convert_values(CpuExec& /*exec*/, Values from, i64 count, void* to, DType dtype) {
  convert_on_host(from, count, to, dtype);
}

}  // namespace snugbatch::detail

// Every algorithm is written once, as a template over an executor: CpuExec or CudaExec. Both offer
//
//   allocate(bytes, purpose)                 memory on the device
//   for_each(n, f)                           f(i) for each i below n, in any order
//   for_each_in_ranges(starts, ranges, n, f) f.item(f.range(i), k) for the k-th item of each range i
//   tally_ranges(ranges, typical_size, f)    f.store(i, range, the Tally of the range's items)
//   summarise(n, f)                          the Summary of f(i), on the host; waits
//   sort_pairs(keys, values, n, bits)        stable, by the low `bits` bits of the keys
//   scan(array)                              exclusive prefix sums, in place
//   copy(to, from, bytes)                    between the host and the device, either way; waits
//   start_copy(to, from, bytes)              likewise for pinned memory, without waiting
//   fetch(buffer)                            a large array, on the host; waits
//   wait()                                   until all of the above have finished
//   is_capturing()                           whether work goes into a CUDA graph instead of running
//   stage(name)                              marks a stage for profilers, while the result lives
//
// and the helpers here are built on those.
#pragma once

#include <cstddef>
#include <limits>
#include <memory>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "common/limits.hpp"
#include "common/lookup.hpp"
#include "common/portable.hpp"
#include "snugbatch/detail/runtime.hpp"

namespace snugbatch::detail {

// Ends a stage when it goes.
using Stage = std::unique_ptr<const char, void (*)(const char*)>;

// Typed memory on an executor's device. Copies share it.
template <class T>
struct Array {
  Buffer buffer{};

  [[nodiscard]] T* data() const { return static_cast<T*>(buffer.data); }
  [[nodiscard]] i64 size() const { return static_cast<i64>(buffer.bytes / sizeof(T)); }
};

struct Summary {
  i64 least = std::numeric_limits<i64>::max();
  i64 greatest = std::numeric_limits<i64>::min();
  u64 sum = 0;
  u64 weighted_sum = 0;  // Of each value times its index.

  SNUG_HD static Summary of(i64 value, i64 index) {
    return {value, value, static_cast<u64>(value), static_cast<u64>(value) * static_cast<u64>(index)};
  }
  [[nodiscard]] SNUG_HD Summary with(const Summary& other) const {
    return {lesser(least, other.least), greater(greatest, other.greatest), sum + other.sum,
            weighted_sum + other.weighted_sum};
  }
};

// Adds counts of cells, stopping at a value that no budget allows.
SNUG_HD u32 add_cells(u32 a, u32 b) { return lesser(a + b, static_cast<u32>(kMaxCells + 1)); }

struct Tally {
  u32 greatest = 0;
  u32 sum = 0;

  [[nodiscard]] SNUG_HD Tally with(Tally other) const {
    return {greater(greatest, other.greatest), add_cells(sum, other.sum)};
  }
};

template <class T, class Exec>
Array<T> allocate(Exec& exec, i64 size, std::string_view purpose = "planning") {
  return {exec.allocate(static_cast<std::size_t>(size) * sizeof(T), purpose)};
}

template <class T, class Exec>
Array<T> upload(Exec& exec, const std::vector<T>& values) {
  Array<T> array = allocate<T>(exec, std::ssize(values));
  if (!values.empty()) exec.copy(array.data(), values.data(), array.buffer.bytes);
  return array;
}

template <class T, class Exec>
std::vector<T> download(Exec& exec, const T* values, i64 size) {
  std::vector<T> copy(static_cast<std::size_t>(size));
  exec.copy(copy.data(), values, copy.size() * sizeof(T));
  return copy;
}

template <class T, class Exec>
T download_one(Exec& exec, const T* value) {
  return download(exec, value, 1).front();
}

inline constexpr i64 kNotFound = std::numeric_limits<i64>::max();

// The least result of `search`, which gives kNotFound where it has nothing to say.
template <class Exec, class Search>
std::optional<i64> find_least(Exec& exec, i64 count, const Search& search) {
  const i64 least = exec.summarise(count, search).least;
  return least == kNotFound ? std::nullopt : std::optional(least);
}

struct WriteIndex {
  u32* out;
  SNUG_HD void operator()(i64 i) const { out[i] = static_cast<u32>(i); }
};

template <class Exec>
Array<u32> count_up(Exec& exec, i64 size) {
  Array<u32> array = allocate<u32>(exec, size);
  exec.for_each(size, WriteIndex{array.data()});
  return array;
}

struct Gather {
  Lookup from;
  const u32* order;
  u32* out;
  SNUG_HD void operator()(i64 i) const { out[i] = from[order[i]]; }
};

// An absent array stays absent.
template <class Exec>
void reorder(Exec& exec, Array<u32>& array, const Array<u32>& order) {
  if (array.size() == 0) return;
  Array<u32> result = allocate<u32>(exec, order.size());
  exec.for_each(order.size(), Gather{{array.data()}, order.data(), result.data()});
  array = std::move(result);
}

}  // namespace snugbatch::detail

// Every algorithm is written once, as a template over an *executor*: CpuExec or CudaExec. This file lists
// what an executor offers, and has helpers that are built on that.
#pragma once

#include <cstddef>
#include <limits>
#include <memory>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "common/limits.hpp"
#include "snugbatch/detail/runtime.hpp"

namespace snugbatch::detail {

// Its destructor ends the stage.
using Stage = std::unique_ptr<const char, void (*)(const char*)>;

// Typed memory on an executor's device. Copies share it.
template <class T>
struct Array {
  Buffer buffer{};

  [[nodiscard]] T* data() const { return static_cast<T*>(buffer.data); }
  [[nodiscard]] i64 size() const { return static_cast<i64>(buffer.bytes / sizeof(T)); }
  [[nodiscard]] Array first(i64 count) const {
    return {{buffer.owner, data(), static_cast<std::size_t>(count) * sizeof(T)}};
  }
};

// Owns arrays, so that the structs that kernels take can hold plain pointers.
struct Storage {
  std::vector<Buffer> buffers{};

  template <class T>
  T* keep(const Array<T>& array) {
    return static_cast<T*>(buffers.emplace_back(array.buffer).data);
  }

  void share_with_stream(Runtime& runtime) const {
    for (const Buffer& buffer : buffers) runtime.share_with_stream(buffer);
  }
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

// Adds counts of cells. The sum stops at a value that no budget allows, so that it cannot overflow.
SNUG_HD u32 add_capped(u32 a, u32 b) { return lesser(a + b, static_cast<u32>(kMaxCells + 1)); }

struct Tally {
  u32 greatest = 0;
  u32 sum = 0;

  [[nodiscard]] SNUG_HD Tally with(Tally other) const {
    return {greater(greatest, other.greatest), add_capped(sum, other.sum)};
  }
};

// `f` stands for a functor with SNUG_HD members. Work may be queued, except where a comment says "waits".
template <class Exec>
concept Executor = requires(Exec exec, Array<u32> array, u32* data, i64 n, u32 items, int f, int bits) {
  exec.allocate(sizeof(n), "purpose");             // Memory on the device.
  exec.reuse({array.buffer});                      // Offers buffers that `allocate` may hand out again.
  exec.for_each(n, f);                             // f(i) for each i below n, in any order.
  exec.for_each_in_ranges(data, items, items, f);  // f.item(f.range(i), k) for item k of each range i.
  exec.tally_ranges(n, n, f);                      // f.store(i, f.range(i), the Tally of the range's items).
  exec.summarise(n, f);                            // The Summary of all f(i), on the host. Waits.
  exec.look_up(data, n, n)[items];                 // An Exec::Lookup of an array, for many reads at random.
  exec.sort_pairs(array, array, bits);     // A stable sort by the keys' low bits. May replace both arrays.
  exec.scan(array);                        // Exclusive prefix sums, in place.
  exec.copy(data, data, sizeof(n));        // Between the host and the device, either way. Waits.
  exec.start_copy(data, data, sizeof(n));  // The same with pinned memory, without waiting.
  exec.send(data, sizeof(n));              // A copy of host memory on the device, without waiting.
  exec.fetch(array.buffer);                // A large array, on the host. Waits.
  exec.wait();                             // Waits for all queued work.
  exec.is_capturing();                     // Whether work goes into a CUDA graph instead of running.
  exec.guard_reads(nullptr);               // Makes failed reads of a corpus's files throw, from here on.
  exec.stage("name");                      // Marks a stage for profilers, while the result lives.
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

// As `upload`, but only later work on this stream may read the result.
template <class T, class Exec>
Array<T> send(Exec& exec, const std::vector<T>& values) {
  return {exec.send(values.data(), values.size() * sizeof(T))};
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

// The least of all `search(i)` that are not kNotFound.
template <class Exec, class Search>
std::optional<i64> find_least(Exec& exec, i64 count, const Search& search) {
  const i64 least = exec.summarise(count, search).least;
  return least == kNotFound ? std::nullopt : std::optional(least);
}

struct WriteValue {
  u32* first;
  u32 value;
  i64 stride = 1;

  SNUG_HD void operator()(i64 i) const { first[i * stride] = value; }
};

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

template <class Lookup>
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
  exec.for_each(order.size(), Gather<const u32*>{array.data(), order.data(), result.data()});
  array = std::move(result);
}

}  // namespace snugbatch::detail

#pragma once

#include <functional>
#include <future>
#include <vector>

#include "common/portable.hpp"

namespace snugbatch::detail {

// Calls `work(slice, begin, end)` for each of `slices` even parts of [0, count), each on a thread of its own.
// Only work of a millisecond or so is ever sliced, so starting threads costs little, and none idles in
// between.
template <class Work>
void in_slices(i64 count, i64 slices, const Work& work) {
  const auto run = [&](i64 slice) { work(slice, count * slice / slices, count * (slice + 1) / slices); };
  std::vector<std::future<void>> others;
  for (i64 slice = 1; slice < slices; ++slice)
    others.push_back(std::async(std::launch::async, std::function<void(i64)>(run), slice));
  run(0);
  for (std::future<void>& other : others) other.get();
}

}  // namespace snugbatch::detail

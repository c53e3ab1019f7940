#include "common/threads.hpp"

#include <future>
#include <vector>

namespace snugbatch::detail {

void in_slices(i64 count, i64 slices, const std::function<void(i64, i64, i64)>& work) {
  const auto run = [&](i64 slice) { work(slice, count * slice / slices, count * (slice + 1) / slices); };
  std::vector<std::future<void>> others;
  for (i64 slice = 1; slice < slices; ++slice) others.push_back(std::async(std::launch::async, run, slice));
  run(0);
  for (std::future<void>& other : others) other.get();
}

}  // namespace snugbatch::detail

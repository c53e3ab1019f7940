#pragma once

#include <functional>

#include "common/portable.hpp"

namespace snugbatch::detail {

// Calls `work(slice, begin, end)` for each of `slices` even parts of [0, count), each on a thread of its own.
// Only work of a millisecond or so is ever sliced, so starting threads costs little, and none idles in
// between.
void in_slices(i64 count, i64 slices, const std::function<void(i64, i64, i64)>& work);

}  // namespace snugbatch::detail

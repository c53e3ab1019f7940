#pragma once

#include "common/executor.hpp"
#include "common/values.hpp"

namespace snugbatch::detail {

// Sets `least` and `greatest` only.
Summary range_on_host(Values values, i64 count);

void convert_on_host(Values from, i64 count, void* to, DType dtype);

}  // namespace snugbatch::detail

#pragma once

#include "common/executor.hpp"
#include "common/values.hpp"

namespace snugbatch::detail {

Summary summarise_on_host(Values values, i64 begin, i64 end);

void convert_on_host(Values from, i64 count, void* to, DType dtype);

}  // namespace snugbatch::detail

#pragma once

#include <string_view>

#include "common/portable.hpp"
#include "snugbatch/detail/dtype.hpp"

namespace snugbatch::detail {

// The bits of `value` in `dtype`. Throws, naming `option`, if an integer or boolean type cannot hold it.
i64 bits_of(double value, DType dtype, std::string_view option);

// The bits of the most negative finite value of a floating type.
i64 lowest_bits(DType dtype);

}  // namespace snugbatch::detail

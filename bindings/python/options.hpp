// From Python's keywords to the option structs. An option that is missing keeps its default.
#pragma once

#include <nanobind/nanobind.h>

#include "snugbatch/detail/micro_batcher.hpp"

namespace snugbatch::python {

BlockMaskOptions block_mask_options(const nanobind::dict& keywords);
Weights read_weights(nanobind::handle given);
PlanOptions plan_options(const nanobind::dict& keywords);
CollateOptions collate_options(const nanobind::dict& keywords);
detail::MicroOptions micro_options(const nanobind::dict& keywords);
std::optional<std::int64_t> optional_integer(const nanobind::dict& keywords, const char* name);

}  // namespace snugbatch::python

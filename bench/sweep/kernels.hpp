// The collate kernel, compiled with other constants. Each objective has a file, so that they compile side by
// side.
#pragma once

#include <string>
#include <vector>

#include "cuda/division.hpp"
#include "objectives/registry.hpp"

namespace snugbatch::bench {

struct CollateKernel {
  std::string name;
  void (*launch)(detail::Runtime&, const detail::CollateTask&, const detail::AnyObjective&,
                 const detail::Sizing&);
  bool baseline = false;
};

// The first of each is the library's.
std::vector<CollateKernel> no_objective_kernels();
std::vector<CollateKernel> causal_kernels();
std::vector<CollateKernel> masked_kernels();
std::vector<CollateKernel> seq2seq_kernels();

}  // namespace snugbatch::bench

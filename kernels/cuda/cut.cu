#include "cuda/cut_kernel.cuh"

namespace snugbatch::detail {

void cut_tiles(CudaExec& exec, const GreedyRule& rule, const TileCuts& cuts) { launch_cut(exec, rule, cuts); }

}  // namespace snugbatch::detail

#include "cuda/cut_kernel.cuh"

namespace snugbatch::detail {

void cut_tiles(CudaExec& exec, const CutRule& rule, const TileCuts& cuts) { launch_cut(exec, rule, cuts); }

}  // namespace snugbatch::detail

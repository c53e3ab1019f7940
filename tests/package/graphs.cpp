// Only compiled and linked: snugbatch::torch must bring the headers and libraries that CUDA graphs need.
#include <ATen/cuda/CUDAGraph.h>
#include <c10/cuda/CUDAStream.h>

void replay_and_wait(at::cuda::CUDAGraph& graph) {  // NOLINT(misc-use-internal-linkage): or it is not linked.
  graph.replay();
  c10::cuda::getCurrentCUDAStream().synchronize();
}

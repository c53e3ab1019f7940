// The function that the README leaves to its reader. .ci/run runs that program on a simulator.
namespace at {
class Tensor;
}  // namespace at

// NOLINTNEXTLINE(misc-use-internal-linkage): the README's program declares it.
void train_step(const at::Tensor& /*ids*/, const at::Tensor& /*mask*/, const at::Tensor& /*labels*/) {}

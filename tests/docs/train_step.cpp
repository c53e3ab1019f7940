// The functions that the manual leaves to its reader. The snippets are linked, but not run.
namespace at {
class Tensor;
}  // namespace at

// NOLINTBEGIN(misc-use-internal-linkage): each snippet declares the one that it calls.
void train_step(const at::Tensor& /*ids*/, const at::Tensor& /*mask*/, const at::Tensor& /*labels*/) {}
void train_step(const at::Tensor& /*ids*/, const at::Tensor& /*mask*/, const at::Tensor& /*labels*/,
                const at::Tensor& /*divisor*/) {}
// NOLINTEND(misc-use-internal-linkage)

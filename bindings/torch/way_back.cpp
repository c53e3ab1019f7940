// The ways back from a model's outputs, as operations that autograd knows.
#include "torch/way_back.hpp"

#include <ATen/ops/empty.h>
#include <torch/csrc/autograd/custom_function.h>

#include <algorithm>
#include <functional>
#include <stdexcept>
#include <string>

#include "torch/access.hpp"
#include "torch/runtime.hpp"

namespace snugbatch {
namespace {

using detail::Shape;
using torch::autograd::AutogradContext;
using Tensors = std::vector<at::Tensor>;

// A linear map and its transpose. Each is the other's gradient.
struct Way final : torch::CustomClassHolder {
  using Map = std::function<Tensors(at::TensorList)>;
  Way(Map map, Map its_transpose) : forward(std::move(map)), transpose(std::move(its_transpose)) {}

  Map forward;
  Map transpose;
};

struct Linear : torch::autograd::Function<Linear> {
  static Tensors forward(AutogradContext* context, at::TensorList inputs,
                         const c10::intrusive_ptr<Way>& way) {
    context->saved_data["way"] = c10::IValue::make_capsule(way);
    return way->forward(inputs);
  }

  // NOLINTNEXTLINE(performance-unnecessary-value-param): as Torch declares it.
  static Tensors backward(AutogradContext* context, Tensors gradients) {
    const auto way = c10::static_intrusive_pointer_cast<Way>(context->saved_data["way"].toCapsule());
    Tensors results =
        apply(at::TensorList(gradients), c10::make_intrusive<Way>(way->transpose, way->forward));
    results.emplace_back();  // For `way`.
    return results;
  }
};

at::Tensor follow(at::TensorList inputs, const Way::Map& forward, Way::Map transpose) {
  if (std::ranges::none_of(inputs, &at::Tensor::requires_grad)) return forward(inputs).front();
  return Linear::apply(inputs, c10::make_intrusive<Way>(forward, std::move(transpose))).front();
}

void require_dense(const at::Tensor& tensor, const std::string& function) {
  if (!tensor.defined() || tensor.layout() != at::kStrided || tensor.is_nested() || tensor.is_quantized())
    throw std::invalid_argument("snugbatch: " + function + " takes defined, dense tensors");
}

at::Tensor plain(const at::Tensor& tensor) { return tensor.resolve_conj().resolve_neg().contiguous(); }

std::int64_t entry_bytes(const at::Tensor& tensor, std::size_t leading) {
  return c10::multiply_integers(tensor.sizes().slice(leading)) * tensor.element_size();
}

// The trailing sizes of `tensor`, from dimension `leading` on, behind others.
Shape reshaped(const at::Tensor& tensor, std::size_t leading, Shape front) {
  const at::IntArrayRef trailing = tensor.sizes().slice(leading);
  front.insert(front.end(), trailing.begin(), trailing.end());
  return front;
}

Tensors run_restore(const detail::Inverse& inverse, at::TensorList outputs, const Shape& shape) {
  detail::TorchRuntime runtime(detail::usable_device(outputs.front().device()));
  Tensors held;
  std::vector<const void*> addresses;
  for (const at::Tensor& output : outputs)
    addresses.push_back(held.emplace_back(plain(output)).const_data_ptr());
  const at::Tensor result = at::empty(shape, outputs.front().options());
  inverse.restore(addresses, entry_bytes(result, inverse.leading_dimensions()), result.mutable_data_ptr(),
                  runtime);
  return {result};
}

Tensors run_scatter(const detail::Inverse& inverse, const at::Tensor& result,
                    const std::vector<Shape>& shapes) {
  detail::TorchRuntime runtime(detail::usable_device(result.device()));
  const std::size_t leading = inverse.leading_dimensions();
  Shape entries;
  for (const Shape& shape : shapes)
    entries.push_back(c10::multiply_integers(at::IntArrayRef(shape).slice(0, leading)));
  const at::Tensor all = at::empty(reshaped(result, leading, {c10::sum_integers(entries)}), result.options());
  inverse.scatter(plain(result).const_data_ptr(), entry_bytes(all, 1), all.mutable_data_ptr(), all.size(0),
                  runtime);
  Tensors outputs = all.split_with_sizes(entries);
  for (std::size_t i = 0; i < shapes.size(); ++i) outputs[i] = outputs[i].view(shapes[i]);
  return outputs;
}

// A batch's lists may be read on another stream than it was made on, and after it has been dropped.
void share_lists(const detail::Run& run, std::size_t sequence, detail::Runtime& runtime) {
  const detail::SequenceSpec& spec = run.spec->sequences[sequence];
  for (const std::size_t output : {spec.lengths_output, spec.bounds_output, spec.tokens_output})
    runtime.share_with_stream(run.slabs[run.regions[output].slab]);
}

}  // namespace

at::Tensor detail::restore(const std::shared_ptr<const Inverse>& inverse, at::TensorList outputs,
                           Device otherwise) {
  std::vector<Shape> shapes;
  for (const at::Tensor& output : outputs) {
    require_dense(output, inverse->name());
    const at::Tensor& first = outputs.front();
    if (output.dtype() != first.dtype() || output.device() != first.device()) {
      throw std::invalid_argument(c10::str("snugbatch: ", inverse->name(), " got ", output.dtype(), " on ",
                                           output.device(), " for part ", shapes.size(), " but ",
                                           first.dtype(), " on ", first.device(), " for part 0"));
    }
    shapes.push_back(output.sizes().vec());
  }
  const Shape shape = inverse->result_shape(shapes);
  if (outputs.empty()) return at::empty(shape, to_torch(otherwise));
  return follow(
      outputs, [inverse, shape](at::TensorList parts) { return run_restore(*inverse, parts, shape); },
      [inverse, shapes = std::move(shapes)](at::TensorList result) {
        return run_scatter(*inverse, result.front(), shapes);
      });
}

Jagged Batch::unpad(const at::Tensor& tensor, std::string_view sequence) const {
  const at::Device device = example_ids().device();
  const detail::BatchOfRun source = detail::Access::source(*this);
  source.run->spec->require_whole_examples("unpad");
  const std::size_t index = source.run->spec->sequence_for("unpad", sequence);
  const detail::BatchSegments segments = detail::segments_of(source, index);
  require_dense(tensor, "unpad");
  detail::check_unpad_shape(segments, tensor.sizes().vec());
  if (tensor.device() != device) {
    throw std::invalid_argument(
        c10::str("snugbatch: unpad got a tensor on ", tensor.device(), ", but the batch is on ", device));
  }
  const auto runtime_for = [run = source.run, index, device] {
    const auto runtime = detail::make_runtime(detail::usable_device(device));
    share_lists(*run, index, *runtime);
    return runtime;
  };
  const at::Tensor offsets = at::empty({segments.examples + 1}, at::TensorOptions(at::kLong).device(device));
  const auto remove = [=](at::TensorList cells) -> Tensors {
    const at::Tensor values = at::empty(reshaped(cells[0], 2, {segments.tokens}), cells[0].options());
    detail::unpad(segments, plain(cells[0]).const_data_ptr(), entry_bytes(values, 1),
                  values.mutable_data_ptr(), offsets.mutable_data_ptr<std::int64_t>(), *runtime_for());
    return {values};
  };
  const auto put_back = [=](at::TensorList values) -> Tensors {
    const at::Tensor cells =
        at::empty(reshaped(values[0], 1, {segments.rows, segments.width}), values[0].options());
    detail::pad_again(segments, plain(values[0]).const_data_ptr(), entry_bytes(cells, 2),
                      cells.mutable_data_ptr(), *runtime_for());
    return {cells};
  };
  return {follow(tensor, remove, put_back), offsets};
}

}  // namespace snugbatch

// Between vectors and tensors.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/ops/from_blob.h>

#include <vector>

namespace snugbatch::bench {

/// A tensor that shares the vector's memory, for reading only.
template <class T>
at::Tensor as_tensor(const std::vector<T>& values) {
  return at::from_blob(const_cast<T*>(values.data()), {std::ssize(values)},
                       c10::CppTypeToScalarType<T>::value);
}

/// The elements of a tensor on any device, widened on the host.
inline std::vector<std::int64_t> to_vector(const at::Tensor& tensor) {
  const at::Tensor host = tensor.cpu().to(at::kLong).contiguous();
  const auto* first = host.const_data_ptr<std::int64_t>();
  return {first, first + host.numel()};
}

}  // namespace snugbatch::bench

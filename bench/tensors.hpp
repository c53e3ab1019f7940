// Small tensor helpers. None launches a kernel of Torch's, which a simulator cannot run.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include <vector>

#include "gpu.hpp"

namespace snugbatch::bench {

inline c10::Stream current_stream(c10::Device device) {
  return c10::impl::VirtualGuardImpl(device.type()).getStream(device);
}

inline at::Tensor zero_bytes(std::int64_t count, c10::Device device) {
  at::Tensor bytes = at::empty({count}, at::device(device).dtype(at::kByte));
  if (!device.is_cuda()) return bytes.zero_();
  clear_async(bytes.data_ptr(), bytes.nbytes(), current_stream(device).native_handle());
  return bytes;
}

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

#pragma once

#include "common/values.hpp"
#include "snugbatch/detail/runtime.hpp"

namespace snugbatch::detail {

// Narrows arrays of the host and copies them to a GPU, through the two halves of a small pinned buffer. One
// half is filled while the other is copied, and the host never holds a second copy of an array.
class Uploader {
 public:
  // `bytes` is at least what the largest array takes on the GPU.
  Uploader(Runtime& gpu, std::size_t bytes);
  Uploader(const Uploader&) = delete;
  Uploader(Uploader&&) = delete;
  Uploader& operator=(const Uploader&) = delete;
  Uploader& operator=(Uploader&&) = delete;
  ~Uploader();

  // `values` have been read when this returns, but `to` is complete only after `wait`.
  void add(Values values, i64 count, void* to, DType dtype);
  void wait();

 private:
  Runtime* gpu_;
  Buffer staging_;
  std::size_t next_half_ = 0;
  bool copying_ = false;
};

}  // namespace snugbatch::detail

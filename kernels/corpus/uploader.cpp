#include "corpus/uploader.hpp"

#include <algorithm>
#include <utility>

#include "backend.hpp"
#include "corpus/checks.hpp"
#include "cpu/threads.hpp"
#include "cpu/values.hpp"

namespace snugbatch::detail {
namespace {

constexpr std::size_t kMostHalfBytes = std::size_t{16} << 20;
constexpr i64 kValuesWorthAThread = i64{1} << 20;

}  // namespace

Uploader::Uploader(Runtime& gpu, std::size_t bytes)
    : gpu_(&gpu),
      staging_(
          gpu.allocate_pinned(2 * std::clamp(round_up(bytes, sizeof(i64)), sizeof(i64), kMostHalfBytes))) {}

// If an upload fails midway, a copy may still be reading the buffer.
Uploader::~Uploader() {
  try {
    wait();
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the first failure is on its way already.
  }
}

void Uploader::add(Values values, i64 count, void* to, DType dtype) {
  const std::size_t half_bytes = staging_.bytes / 2;
  const auto step = static_cast<i64>(half_bytes / size_of(dtype));
  for (i64 done = 0; done < count; done += step) {
    const i64 now = std::min(step, count - done);
    u8* const half = static_cast<u8*>(staging_.data) + (next_half_ * half_bytes);
    const i64 threads = std::clamp<i64>(now / kValuesWorthAThread, 1, std::max(gpu_->threads(), 1));
    in_slices(now, threads, [&](i64 /*slice*/, i64 begin, i64 end) {
      convert_on_host({values.as<u8>() + bytes_of(done + begin, values.dtype), values.dtype}, end - begin,
                      half + bytes_of(begin, dtype), dtype);
    });
    wait();  // For the other half, which is the next to be filled.
    copying_ = true;
    backend_for(*gpu_).start_copy(static_cast<u8*>(to) + bytes_of(done, dtype), half, bytes_of(now, dtype),
                                  *gpu_);
    next_half_ ^= 1;
  }
}

void Uploader::wait() {
  if (std::exchange(copying_, false)) backend_for(*gpu_).wait(*gpu_);
}

}  // namespace snugbatch::detail

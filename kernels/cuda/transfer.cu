#include "stream/transfer.hpp"

#include <memory>
#include <thread>
#include <vector>

#include "cuda/exec.cuh"

namespace snugbatch::detail {
namespace {

// Owns a stream and events of the current device.
class SideStream {
 public:
  explicit SideStream(int device) : device_(device) {
    check(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking), "making a stream");
  }
  SideStream(const SideStream&) = delete;
  SideStream& operator=(const SideStream&) = delete;

  // A garbage collector may call this on any thread. If that thread has chosen no device, a call on it would
  // make a context on GPU 0, and so would a guard, when it set the device back. So a new thread does it.
  ~SideStream() {
    try {
      std::thread([this] {
        cudaSetDevice(device_);
        finish();
      }).join();
    } catch (const std::exception&) {
      finish();  // No thread could be started.
    }
  }

  [[nodiscard]] cudaStream_t get() const { return stream_; }

  cudaEvent_t make_event() {
    cudaEvent_t& event = events_.emplace_back();
    // Blocking, so that a thread that is far ahead of the GPU sleeps instead of spinning.
    check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming | cudaEventBlockingSync),
          "making an event");
    return event;
  }

 private:
  // Waits, because the memory that the stream's copies use is freed next. While some thread captures a graph,
  // only the relaxed mode allows that.
  void finish() {
    cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
    cudaThreadExchangeStreamCaptureMode(&mode);
    cudaStreamSynchronize(stream_);
    cudaStreamDestroy(stream_);
    for (cudaEvent_t event : events_) {
      if (event != nullptr) cudaEventDestroy(event);
    }
    cudaThreadExchangeStreamCaptureMode(&mode);
  }

  int device_;
  cudaStream_t stream_ = nullptr;
  std::vector<cudaEvent_t> events_;
};

class CudaTransfer final : public Transfer {
 public:
  CudaTransfer(std::size_t buffers, std::size_t bytes, Runtime& gpu)
      : device_(gpu.device().index), stream_(device_), used_(stream_.make_event()) {
    for (std::size_t i = 0; i < buffers; ++i)
      buffers_.push_back(
          {gpu.allocate_pinned(bytes), gpu.allocate(bytes, "streaming"), stream_.make_event()});
    wait_for(gpu);  // Whose earlier work may still be using the memory that it gave us.
  }

  void* open(std::size_t buffer) override {
    // First, because any other call on a new thread would make a context on GPU 0, of some 500 MB.
    check(cudaSetDevice(device_), "choosing the device");
    // Or waiting here would break a graph that the trainer's thread is capturing, in the mode that Torch
    // prefers.
    cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
    check(cudaThreadExchangeStreamCaptureMode(&mode), "relaxing the capture mode");
    check(cudaEventSynchronize(buffers_[buffer].arrived), "waiting for a copy");
    return buffers_[buffer].host.data;
  }

  void send(std::size_t buffer, std::size_t bytes) override {
    const BufferPair& own = buffers_[buffer];
    check(cudaMemcpyAsync(own.device.data, own.host.data, bytes, cudaMemcpyHostToDevice, stream_.get()),
          "copying tokens");
    check(cudaEventRecord(own.arrived, stream_.get()), "recording a copy");
  }

  [[nodiscard]] const void* destination(std::size_t buffer) const override {
    return buffers_[buffer].device.data;
  }

  void before_use(std::size_t buffer, Runtime& runtime) override {
    check(cudaStreamWaitEvent(static_cast<cudaStream_t>(runtime.stream()), buffers_[buffer].arrived),
          "ordering a batch");
  }

  // A later copy may overwrite what was just read. It then overlaps the training step, not the collate.
  void after_use(Runtime& runtime) override { wait_for(runtime); }

 private:
  struct BufferPair {
    Buffer host;
    Buffer device;
    cudaEvent_t arrived;
  };

  void wait_for(Runtime& runtime) {
    check(cudaEventRecord(used_, static_cast<cudaStream_t>(runtime.stream())), "recording a batch");
    check(cudaStreamWaitEvent(stream_.get(), used_), "ordering a copy");
  }

  int device_;
  std::vector<BufferPair> buffers_;
  SideStream stream_;  // After the buffers, so that it finishes its copies before their memory goes.
  cudaEvent_t used_;
};

}  // namespace

std::unique_ptr<Transfer> make_transfer(std::size_t buffers, std::size_t bytes, Runtime& gpu) {
  return std::make_unique<CudaTransfer>(buffers, bytes, gpu);
}

}  // namespace snugbatch::detail

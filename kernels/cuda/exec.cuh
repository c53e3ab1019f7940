// The GPU's executor: see common/executor.hpp for the verbs. Everything goes on the runtime's stream.
#pragma once

#include <cuda_runtime.h>

#include <string_view>

#include "collate/task.hpp"
#include "cuda/division.hpp"
#include "objectives/registry.hpp"
#include "plan/greedy_rule.hpp"

namespace snugbatch::detail {

inline constexpr u32 kWholeWarp = 0xFFFFFFFF;

// Throws std::runtime_error.
void check(cudaError_t status, std::string_view action);

class CudaExec {
 public:
  using Lookup = const u32*;

  explicit CudaExec(Runtime& runtime)
      : runtime_(&runtime), stream_(static_cast<cudaStream_t>(runtime.stream())) {}

  [[nodiscard]] Runtime& runtime() const { return *runtime_; }
  Buffer allocate(std::size_t bytes, std::string_view purpose) const {
    return runtime_->allocate(bytes, purpose);
  }

  // A GPU's allocator reuses memory itself, its caches serve reads at random, and it reads no files.
  static void reuse(std::vector<Buffer>&& buffers) { buffers.clear(); }
  static Lookup look_up(const u32* values, i64 /*size*/, i64 /*reads*/) { return values; }
  static void guard_reads(const CorpusData* /*corpus*/) {}

  [[nodiscard]] static Stage stage(const char* name);

  // These four are defined in verbs.cuh.
  template <class F>
  void for_each(i64 count, const F& f) const;
  template <class F>
  void for_each_in_ranges(const u32* starts, u32 ranges, u32 items, const F& f) const;
  template <class F>
  void tally_ranges(i64 count, i64 typical_size, const F& f) const;
  template <class F>
  Summary summarise(i64 count, const F& f) const;

  void sort_pairs(Array<u32>& keys, Array<u32>& values, int bits) const;
  void scan(const Array<u32>& array) const;
  void scan(const Array<i64>& array) const;

  void copy(void* to, const void* from, std::size_t bytes) const;
  void start_copy(void* to, const void* from, std::size_t bytes) const;
  [[nodiscard]] Buffer send(const void* from, std::size_t bytes) const;
  [[nodiscard]] Buffer fetch(const Buffer& buffer) const;
  void wait() const;
  [[nodiscard]] bool is_capturing() const;

  // How many thread blocks of `kernel` the GPU runs at once, with at most `most_each` on a multiprocessor.
  [[nodiscard]] u32 resident_blocks(const void* kernel, u32 threads, u32 most_each) const;

  // Reports this launch's own status, unlike cudaGetLastError, which may hold an error of the caller's.
  template <class... Arguments>
  void launch(void (*kernel)(Arguments...), dim3 grid, u32 threads,
              const std::type_identity_t<Arguments>&... arguments) const {
    // NOLINTNEXTLINE(cppcoreguidelines-pro-type-const-cast): CUDA only reads them.
    void* pointers[] = {const_cast<void*>(static_cast<const void*>(&arguments))...};
    check(cudaLaunchKernel(kernel, grid, threads, static_cast<void**>(pointers), 0, stream_),
          "launching a kernel");
  }

  // Calls a CUB algorithm twice: to learn how much scratch it needs, and to run.
  template <class Call>
  void run_cub(std::string_view action, const Call& call) const {
    std::size_t bytes = 0;
    check(call(nullptr, bytes, stream_), action);
    const Buffer scratch = allocate(greater<std::size_t>(bytes, 1), "planning");
    check(call(scratch.data, bytes, stream_), action);
  }

 private:
  Runtime* runtime_;
  cudaStream_t stream_;
};

struct MoveTask;
struct UnpadTask;

// The hot steps, each with a kernel of its own.
void run_moves(CudaExec& exec, const MoveTask& task);
void run_unpad(CudaExec& exec, const UnpadTask& task);
void cut_tiles(CudaExec& exec, const GreedyRule& rule, const TileCuts& cuts);
void write_frames(CudaExec& exec, const CollateTask& task, u32 sequence, u32 index);
void collate_tuned(CudaExec& exec, const CollateTask& task, const AnyObjective& any);
void collate_any(CudaExec& exec, const CollateTask& task, const AnyObjective& any, bool cells_are_tuned);

}  // namespace snugbatch::detail

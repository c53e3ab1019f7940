// The CPU's executor: see common/executor.hpp for the verbs.
#pragma once

#include <cstring>
#include <string_view>

#include "collate/task.hpp"
#include "common/threads.hpp"
#include "common/vectorised.hpp"
#include "corpus/read_guard.hpp"
#include "cpu/lookup.hpp"
#include "objectives/registry.hpp"
#include "plan/greedy_rule.hpp"

namespace snugbatch::detail {

class CpuExec {
 public:
  using Lookup = CpuLookup;

  explicit CpuExec(Runtime& runtime) : runtime_(&runtime) {}

  [[nodiscard]] Runtime& runtime() const { return *runtime_; }
  Buffer allocate(std::size_t bytes, std::string_view purpose);
  void reuse(std::vector<Buffer> buffers) { spare_ = std::move(buffers); }
  static Lookup look_up(const u32* values, i64 size, i64 reads) { return {values, size, reads}; }

  void guard_reads(const CorpusData* corpus) { guarded_ = corpus; }
  void guarded(GuardedRead read) const { read_guarded(guarded_, read); }

  [[nodiscard]] static Stage stage(const char* /*name*/) { return {nullptr, nullptr}; }

  // How many threads `work` is worth, counted in items of a few nanoseconds.
  [[nodiscard]] i64 threads_for(i64 work) const {
    constexpr i64 kWorthAThread = i64{1} << 17;
    return work < 2 * kWorthAThread ? 1 : lesser<i64>(work / kWorthAThread, runtime_->threads());
  }

  template <class F>
  void for_each(i64 count, const F& functor) const {
    loop(count, count, functor, [](const F& f, i64 i) { f(i); });
  }

  template <class F>
  void for_each_in_ranges(const u32* starts, u32 ranges, u32 items, const F& functor) const {
    loop(ranges, items, functor, [starts](const F& f, i64 i) {
      auto range = f.range(static_cast<u32>(i));
      for (u32 k = 0, size = starts[i + 1] - starts[i]; k < size; ++k) f.item(range, k);
    });
  }

  template <class F>
  void tally_ranges(i64 count, i64 typical_size, const F& functor) const {
    loop(count, count * (typical_size + 1), functor, [](const F& f, i64 i) {
      const auto range = f.range(i);
      u32 greatest = 0;
      u64 sum = 0;
      for (u32 k = 0; k < range.size; ++k) {
        const Tally item = f.item(range, k);
        greatest = greater(greatest, item.greatest);
        sum += item.sum;
      }
      f.store(i, range, {greatest, static_cast<u32>(lesser<u64>(sum, kMaxCells + 1))});
    });
  }

  // `summarise_slice(begin, end)` gives a Summary.
  template <class F>
  [[nodiscard]] Summary summarise_slices(i64 count, const F& summarise_slice) const {
    if (Summary only; threads_for(count) == 1) {
      guarded([&] { only = summarise_slice(0, count); });
      return only;
    }
    std::vector<Summary> slices(static_cast<std::size_t>(threads_for(count)));
    in_slices(count, std::ssize(slices), [&](i64 slice, i64 begin, i64 end) {
      guarded([&] { slices[static_cast<std::size_t>(slice)] = summarise_slice(begin, end); });
    });
    Summary summary;
    for (const Summary& slice : slices) summary = summary.with(slice);
    return summary;
  }

  template <class F>
  [[nodiscard]] Summary summarise(i64 count, const F& functor) const {
    return summarise_slices(count, [&](i64 begin, i64 end) {
      const F f = functor;
      Summary summary;
      for (i64 i = begin; i < end; ++i) summary = summary.with(Summary::of(f(i), i));
      return summary;
    });
  }

  void sort_pairs(Array<u32>& keys, Array<u32>& values, int bits);

  template <class T>
  static void scan(const Array<T>& array) {
    T sum = 0;
    T* values = array.data();
    for (i64 i = 0, size = array.size(); i < size; ++i) sum += std::exchange(values[i], sum);
  }

  static void copy(void* to, const void* from, std::size_t bytes) {
    if (bytes > 0) std::memcpy(to, from, bytes);
  }
  static void start_copy(void* to, const void* from, std::size_t bytes) { copy(to, from, bytes); }
  Buffer send(const void* from, std::size_t bytes) {
    Buffer buffer = allocate(bytes, "planning");
    copy(buffer.data, from, bytes);
    return buffer;
  }
  static Buffer fetch(const Buffer& buffer) { return buffer; }
  static void wait() {}
  static bool is_capturing() { return false; }

 private:
  // Each thread has its own copy of the functor, so the compiler knows that no store changes it.
  template <class F, class Body>
  void loop(i64 count, i64 work, const F& functor, const Body& body) const {
    in_slices(count, threads_for(work), [&](i64 /*slice*/, i64 begin, i64 end) {
      guarded([&] {
        run_vectorised([&] {
          const F f = functor;  // NOLINT(performance-unnecessary-copy-initialization): see above.
          for (i64 i = begin, stop = end; i < stop; ++i) body(f, i);
        });
      });
    });
  }

  Runtime* runtime_;
  std::vector<Buffer> spare_;
  const CorpusData* guarded_ = nullptr;
};

template <class Objective>
struct CountDrawnLabels;
struct PlanSetup;
struct DealSegment;
struct FindEdge;
struct MoveTask;
struct UnpadTask;

// The hot steps, each with a loop of its own. ADL prefers these to the shared templates.
Array<u32> sort_pieces(CpuExec& exec, const PlanSetup& setup, const KeyRule& rule, u64 key);
void deal_segments(CpuExec& exec, u32 rows, const DealSegment& deal);
void cut_tiles(CpuExec& exec, const GreedyRule& rule, const TileCuts& cuts);
void collate_tuned(CpuExec& exec, const CollateTask& task, const AnyObjective& objective);
void collate_any(CpuExec& exec, const CollateTask& task, const AnyObjective& any, bool cells_are_tuned);
void count_drawn_labels(CpuExec& exec, u32 count, const CountDrawnLabels<Masked>& drawn);
void find_edges(CpuExec& exec, FindEdge edge, i64 count, i64 width);
void run_moves(CpuExec& exec, const MoveTask& task);
void run_unpad(CpuExec& exec, const UnpadTask& task);
Summary value_range(CpuExec& exec, Values values, i64 count);

inline void convert_values(CpuExec& exec, Values from, i64 count, void* to, DType dtype) {
  exec.guarded([&] { convert_on_host(from, count, to, dtype); });
}

}  // namespace snugbatch::detail

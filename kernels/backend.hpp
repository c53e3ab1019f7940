// The one place where a device is turned into code. Each backend instantiates the algorithms in
// backend_of.hpp.
#pragma once

#include <vector>

#include "collate/segment_mask.hpp"
#include "loader/stages.hpp"
#include "plan/blueprint.hpp"

namespace snugbatch::detail {

class Backend {
 public:
  Backend() = default;
  Backend(const Backend&) = delete;
  Backend(Backend&&) = delete;
  Backend& operator=(const Backend&) = delete;
  Backend& operator=(Backend&&) = delete;
  virtual ~Backend() = default;

  virtual Buffer allocate(std::size_t bytes, std::string_view purpose, Runtime& runtime) const = 0;
  // Between the host and the device, either way. Waits.
  virtual void copy(void* to, const void* from, std::size_t bytes, Runtime& runtime) const = 0;
  // As `copy`, but the host's side is pinned, and must stay as it is until `wait`.
  virtual void start_copy(void* to, const void* from, std::size_t bytes, Runtime& runtime) const = 0;
  virtual void wait(Runtime& runtime) const = 0;
  // Within the device. Waits.
  virtual void convert(Values from, i64 count, void* to, DType dtype, Runtime& runtime) const = 0;
  virtual bool is_capturing(Runtime& runtime) const = 0;

  virtual CorpusData ingest(const std::vector<RawColumn>& columns,
                            const std::shared_ptr<const ScanCache>& cache, Runtime& runtime) const = 0;
  virtual CorpusData concat(const std::vector<const CorpusData*>& corpora, Runtime& runtime) const = 0;
  virtual Buffer offsets(const RawArray& lengths, Runtime& runtime) const = 0;
  virtual Buffer lengths(const ColumnData& column, i64 examples, Runtime& runtime) const = 0;
  virtual void refuse_misaligned(const ColumnData& column, const ColumnData& sequence, i64 examples,
                                 Runtime& runtime) const = 0;

  virtual Blueprint set_up(const Recipe& recipe, const PlanOptions& options, bool streamed,
                           Runtime& runtime) const = 0;
  virtual EpochPlan plan_epoch(const Blueprint& blueprint, i64 epoch, bool by_cost,
                               Runtime& runtime) const = 0;
  virtual Table parts(const Blueprint& blueprint, const EpochPlan& plan, const std::vector<u32>& rows,
                      Runtime& runtime) const = 0;
  virtual Buffer example_ids(const Pieces& pieces, const EpochPlan& plan, const std::vector<u32>& first_slots,
                             const std::vector<u32>& first_outputs, Runtime& runtime) const = 0;

  virtual ChosenRows choose_rows(Values rows, i64 count, i64 examples, const Recipe& recipe,
                                 Runtime& runtime) const = 0;
  virtual void collate(const CollateTask& task, Runtime& runtime) const = 0;
  virtual void segment_mask(const WriteSegmentMask& write, i64 count, Runtime& runtime) const = 0;
};

const Backend& cpu_backend();
const Backend& cuda_backend();  // Throws in a build without CUDA.

inline const Backend& backend_for(const Runtime& runtime) {
  return runtime.device().cuda ? cuda_backend() : cpu_backend();
}

}  // namespace snugbatch::detail

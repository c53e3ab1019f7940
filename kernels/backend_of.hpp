#pragma once

#include "backend.hpp"
#include "corpus/concat.hpp"
#include "plan/setup.hpp"

namespace snugbatch::detail {

template <class Exec>
class BackendOf final : public Backend {
 public:
  Buffer allocate(std::size_t bytes, std::string_view purpose, Runtime& runtime) const override {
    return Exec(runtime).allocate(bytes, purpose);
  }

  void copy(void* to, const void* from, std::size_t bytes, Runtime& runtime) const override {
    Exec(runtime).copy(to, from, bytes);
  }

  void start_copy(void* to, const void* from, std::size_t bytes, Runtime& runtime) const override {
    Exec(runtime).start_copy(to, from, bytes);
  }

  void wait(Runtime& runtime) const override { Exec(runtime).wait(); }

  bool is_capturing(Runtime& runtime) const override { return Exec(runtime).is_capturing(); }

  void convert(Values from, i64 count, void* to, DType dtype, Runtime& runtime) const override {
    Exec exec(runtime);
    convert_values(exec, from, count, to, dtype);
    exec.wait();
  }

  CorpusData ingest(const std::vector<RawColumn>& columns, const std::shared_ptr<const ScanCache>& cache,
                    Runtime& runtime) const override {
    Exec exec(runtime);
    return ingest_corpus(exec, columns, cache);
  }

  CorpusData concat(const std::vector<const CorpusData*>& corpora, Runtime& runtime) const override {
    Exec exec(runtime);
    return join_as_shards(exec, corpora);
  }

  Buffer offsets(const RawArray& lengths, Runtime& runtime) const override {
    Exec exec(runtime);
    return offsets_from_lengths(exec, lengths, "lengths");
  }

  Buffer lengths(const ColumnData& column, i64 examples, Runtime& runtime) const override {
    Exec exec(runtime);
    const Array<i64> result = detail::allocate<i64>(exec, examples, "lengths");
    exec.for_each(examples, WriteLength{offsets_of(column), result.data()});
    return result.buffer;
  }

  void refuse_misaligned(const ColumnData& column, const ColumnData& sequence, i64 examples,
                         Runtime& runtime) const override {
    Exec exec(runtime);
    refuse_different_lengths(exec, examples, column, sequence);
  }

  Blueprint set_up(const Recipe& recipe, const PlanOptions& options, bool streamed,
                   Runtime& runtime) const override {
    Exec exec(runtime);
    return make_blueprint(exec, recipe, options, streamed);
  }

  EpochPlan plan_epoch(const Blueprint& blueprint, i64 epoch, bool by_cost, Runtime& runtime) const override {
    Exec exec(runtime);
    return plan_epoch_with(exec, blueprint, epoch, by_cost);
  }

  Table parts(const Blueprint& blueprint, const EpochPlan& plan, const std::vector<u32>& rows,
              Runtime& runtime) const override {
    Exec exec(runtime);
    return measure_parts(exec, blueprint, plan, rows);
  }

  Buffer example_ids(const Pieces& pieces, const EpochPlan& plan, const std::vector<u32>& first_slots,
                     const std::vector<u32>& first_outputs, Runtime& runtime) const override {
    Exec exec(runtime);
    return list_example_ids(exec, pieces, plan, first_slots, first_outputs);
  }

  ChosenRows choose_rows(Values rows, i64 count, i64 examples, const Recipe& recipe,
                         Runtime& runtime) const override {
    Exec exec(runtime);
    return check_rows(exec, rows, count, examples, recipe);
  }

  void collate(const CollateTask& task, Runtime& runtime) const override {
    Exec exec(runtime);
    const auto stage = exec.stage("snugbatch collate");
    collate_blocks(exec, task);
  }

  void segment_mask(const WriteSegmentMask& write, i64 count, Runtime& runtime) const override {
    Exec(runtime).for_each(count, write);
  }
};

}  // namespace snugbatch::detail

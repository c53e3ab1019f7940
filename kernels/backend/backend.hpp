// The one place where a device is turned into code. Each entry is a template of the same name in an earlier
// folder, which backend_of.hpp instantiates for each executor. A runtime takes the executor's place.
#pragma once

#include <functional>

#include "collate/block_mask.hpp"
#include "collate/chosen_rows.hpp"
#include "collate/segment_mask.hpp"
#include "layouts/planner.hpp"
#include "micro/moves.hpp"
#include "micro/outline.hpp"
#include "micro/survey.hpp"

namespace snugbatch::detail {

struct Backend {
  template <class Result, class... Arguments>
  using Step = std::function<Result(Runtime&, Arguments...)>;

  Step<Buffer, std::size_t, std::string_view> allocate;
  Step<Buffer, const void*, std::size_t> send;
  Step<Buffer, const Buffer&> fetch;
  Step<bool> is_capturing;

  Step<CorpusData, const std::vector<RawColumn>&, const std::shared_ptr<const ScanCache>&> ingest_corpus;
  Step<CorpusData, const RawArray&> ingest_lengths;
  Step<CorpusData, const std::vector<const CorpusData*>&> join_as_shards;
  Step<CorpusData, const CorpusData&> merge_shards;
  Step<CorpusData, const CorpusData&> upload_corpus;
  Step<CorpusData, const CorpusData&, Runtime&> download_corpus;
  Step<CorpusData, CorpusData, const Roles&> declare_roles;
  Step<Buffer, const CorpusData&, const ColumnData&> list_lengths;

  Step<Collator, const CorpusData&, const PlanOptions&, const CollateOptions&, const ObjectiveChoice&, bool>
      make_collator;
  Step<RunBuilder, const Collator&, Values, const Array<u32>&, std::optional<i64>> arrange_chosen_rows;
  Step<void, const Collator&, const CollateTask&> collate;
  Step<Buffer, const SegmentBounds&, bool, DType> write_segment_mask;
  Step<BlockMaskData, const SegmentBounds&, const BlockMaskOptions&> write_block_mask;

  Step<std::vector<u32>, const Collator&, const PlanOptions&> count_example_labels;
  Step<Planner, const Collator&, PlanOptions, const KnownSizes&> make_planner;
  Step<EpochPlan, const Planner&, i64, bool, std::vector<Buffer>> draw_plan;
  Step<Table, const Planner&, EpochPlan&, const Array<u32>&> measure_plan;
  Step<i64, const Collator&, const EpochPlan&> count_plan_positions;
  Step<Table, const Planner&, const EpochPlan&, const std::vector<u32>&> measure_parts;
  Step<Buffer, const EpochPlan&, const std::vector<u32>&, const std::vector<u32>&> list_example_ids;

  Step<Collator, const std::vector<RawColumn>&, Device, const PlanOptions&, const CollateOptions&>
      outline_step;
  Step<std::optional<Survey>, Collator&, const PlanOptions&> survey_step;
  Step<void, const Schema&, const std::vector<TokenRanges>&, std::vector<std::string>&> warn_of_stray_columns;
  Step<void, const MoveTask&> run_moves;
  Step<void, const UnpadTask&> run_unpad;
};

const Backend& cpu_backend();
const Backend& cuda_backend();  // Throws in a build without CUDA.

inline const Backend& backend_for(const Runtime& runtime) {
  return runtime.device().cuda ? cuda_backend() : cpu_backend();
}

// Stable sorts on the host. The first sorts `values` by the keys' low bits, and overwrites the keys. The
// second is for keys that are spread evenly, and lists the keys' indices, counted from `first`.
void sort_on_host(Runtime& host, std::span<u32> keys, std::span<u32> values, int bits);
void sort_spread_keys(Runtime& host, std::span<const u32> keys, u32 first, u32* order);

// Throws std::logic_error if the stream is being captured. `advice` says what to do instead.
void refuse_capture(Runtime& runtime, std::string_view work, std::string_view advice);

// Collates the builder's batches in one launch. With `buffers`, one for each bucket, it allocates nothing.
std::shared_ptr<const Run> collate_run(const Collator& collator, const Sources& sources, RunBuilder&& builder,
                                       Runtime& runtime, std::span<const Run* const> buffers = {});

}  // namespace snugbatch::detail

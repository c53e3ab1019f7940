// Works out, once, what a loader's batches consist of.
#pragma once

#include <array>
#include <memory>
#include <vector>

#include "collate/task.hpp"
#include "snugbatch/detail/corpus_data.hpp"

namespace snugbatch::detail {

// What a loss has a term for. A model may have other names for its labels, so no `labels` is per example too.
enum class Labels : u8 { per_example, per_token };

// The columns behind a Sequence's values.
struct SequenceSources {
  const ColumnData* ids = nullptr;
  const ColumnData* labels = nullptr;
  const ColumnData* loss_mask = nullptr;
  const ColumnData* prompt_lengths = nullptr;
};

// A column that collating reads.
struct ColumnUse {
  const ColumnData* column = nullptr;
  u32 sequence = 0;
  i64 entry_size = 1;
};

// Points into the corpus, which must outlive it.
struct Recipe {
  const CorpusData* corpus = nullptr;
  std::shared_ptr<const BatchSpec> spec{};
  CollateTask task{};  // All but what the plan and the run add. It reads the corpus's first shard.
  std::array<SequenceSources, kMaxSequences> sequence_sources{};
  std::array<const ColumnData*, kMaxOutputs> output_sources{};
  Labels labels = Labels::per_example;
  u32 labelled_sequences = 0;      // A bit for each whose tokens count as labels.
  std::vector<u32> special_ids{};  // As the bits of SpecialIds.

  // Those behind the outputs, and the loss masks, once each.
  [[nodiscard]] std::vector<ColumnUse> columns_read() const;

  // A sequence of the task, reading another shard.
  [[nodiscard]] Sequence sequence_in_shard(u32 sequence, std::size_t shard) const;
};

// Throws std::invalid_argument if the options do not suit the corpus or each other. `plan` has been checked.
Recipe make_recipe(const CorpusData& corpus, const PlanOptions& plan, const CollateOptions& collate,
                   Runtime& runtime);

}  // namespace snugbatch::detail

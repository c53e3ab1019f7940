// Works out, once, what a loader's batches consist of.
#pragma once

#include <memory>
#include <vector>

#include "collate/task.hpp"
#include "snugbatch/detail/corpus_data.hpp"

namespace snugbatch::detail {

enum class Labels : u8 { none, per_example, per_token };

struct Recipe {
  std::shared_ptr<const BatchSpec> spec{};
  CollateTask task{};  // All but what the plan and the run add.
  Labels labels = Labels::none;
  u32 labelled_sequences = 0;  // A bit for each whose tokens count as labels.
  Values ids{};                // These three under MaskedLM.
  i64 tokens = 0;
  std::vector<u32> special_ids{};
};

// Throws std::invalid_argument if the options do not suit the corpus or each other. `plan` has been checked.
Recipe make_recipe(const CorpusData& corpus, const PlanOptions& plan, const CollateOptions& collate,
                   Runtime& runtime);

}  // namespace snugbatch::detail

// Which columns are sequences, and which go with them.
#pragma once

#include <string>
#include <vector>

#include "corpus/span.hpp"
#include "snugbatch/detail/corpus_data.hpp"
#include "snugbatch/options.hpp"

namespace snugbatch::detail {

struct SequenceColumns {
  const ColumnData* ids = nullptr;
  std::string prefix{};
  bool is_target = false;                    // The labels of Seq2Seq.
  std::vector<const ColumnData*> aligned{};  // Other ragged columns with its lengths.
};

// `input_ids` comes first. Throws if there is no sequence, or a ragged column goes with none.
std::vector<SequenceColumns> find_sequences(const CorpusData& corpus, bool labels_are_sequence,
                                            Runtime& runtime);

// Each sequence's offsets, and how `max_length` cuts it.
Sequences limit_sequences(const std::vector<SequenceColumns>& columns, const PlanOptions& options);

}  // namespace snugbatch::detail

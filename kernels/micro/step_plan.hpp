// One step's parts, on the host: which examples each has, and its shapes and counts.
#pragma once

#include "micro/partition.hpp"
#include "micro/survey.hpp"
#include "snugbatch/detail/micro_batcher.hpp"

namespace snugbatch::detail {

// Throws std::invalid_argument for what is wrong with the options on any data.
void check_micro_options(MicroOptions& options, const CollateOptions& collate);

class StepPlan {
 public:
  // Throws std::invalid_argument for an example that cannot fit. The first two must outlive the plan.
  StepPlan(const Collator& collator, const Survey& survey, MicroOptions options);

  // Plans again if there are fewer parts.
  void make_at_least(i64 parts);

  [[nodiscard]] u32 size() const { return static_cast<u32>(counts_.size()); }
  [[nodiscard]] u32 examples() const { return examples_; }
  [[nodiscard]] i64 labels() const { return labels_; }
  [[nodiscard]] i64 truncated_tokens() const { return truncated_tokens_; }
  [[nodiscard]] const Sequence& sequence(u32 index) const { return sequences_.each[index]; }

  [[nodiscard]] const BatchCounts& counts(u32 part) const { return counts_[part]; }  // Without the step's.
  [[nodiscard]] std::span<const Matrix> matrices(u32 part) const {
    return std::span(matrices_).subspan(std::size_t{part} * sequences_.count, sequences_.count);
  }

  // The example in each slot. If rows are shared, each sequence's segment starts follow.
  [[nodiscard]] const std::vector<u32>& table() const { return table_; }
  [[nodiscard]] u32 length_in_slot(u32 sequence, u32 slot) const {
    return lengths().at(sequence, table_[slot]);
  }

  // Points into `table`, or a copy of it.
  [[nodiscard]] Arrangement arrangement(const u32* table) const;

 private:
  [[nodiscard]] LengthTable lengths() const { return {lengths_.data(), examples_, sequences_.count}; }
  void measure(const PlanOptions& options);
  void require_each_fits(const PlanOptions& options) const;
  [[nodiscard]] Parts partition(std::optional<u32> count) const;
  void lay_out(const Parts& parts);
  [[nodiscard]] Matrix make_matrix(u32 sequence, u32 first_slot, u32 examples);
  [[nodiscard]] u32 labels_of(u32 example) const;

  const Collator* collator_;
  const Survey* survey_;
  Sequences sequences_;
  u32 examples_;
  u64 key_;
  PartRule rule_;
  std::vector<u32> lengths_;  // After truncation, sequence after sequence.
  u32 longest_ = 1;
  i64 labels_ = 0;
  i64 truncated_tokens_ = 0;

  std::vector<u32> table_;
  std::vector<Matrix> matrices_;
  std::vector<BatchCounts> counts_;
};

}  // namespace snugbatch::detail

#pragma once

#include <vector>

#include "collate/workload.hpp"

namespace snugbatch::bench {

/// The dataset is a tensor for each example, and each step's list of them is ready.
class PadSequence : public Rival {
 public:
  struct HostBatch {
    at::Tensor ids;
    at::Tensor attributes;  ///< Example ids, then lengths.
  };

  explicit PadSequence(const Workload& work);

  void collate(const Step& step) override { upload(pad(index_of(step))); }
  [[nodiscard]] Outputs last_batch() const override;

  /// Safe on several threads at once.
  [[nodiscard]] HostBatch pad(std::size_t step) const;

 protected:
  [[nodiscard]] std::size_t index_of(const Step& step) const { return &step - work_.steps.data(); }
  void upload(const HostBatch& batch);

 private:
  const Workload& work_;
  std::vector<std::vector<at::Tensor>> rows_;
  at::Tensor ids_;
  at::Tensor mask_;
  at::Tensor attributes_;
};

}  // namespace snugbatch::bench

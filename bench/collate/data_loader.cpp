// pad_sequence in the workers of a torch::data::DataLoader. Alone here, as those headers are slow to compile.
#include <torch/data/dataloader/stateless.h>
#include <torch/data/datasets/base.h>
#include <torch/data/samplers/sequential.h>

#include <algorithm>
#include <optional>
#include <thread>

#include "collate/pad_sequence.hpp"

namespace snugbatch::bench {
namespace {

namespace data = torch::data;
using HostBatch = PadSequence::HostBatch;

// A request holds one index, which is that of a step.
class Steps final : public data::datasets::BatchDataset<Steps, HostBatch> {
 public:
  Steps(const PadSequence& padder, const Workload& work) : padder_(&padder), work_(&work) {}

  HostBatch get_batch(at::ArrayRef<std::size_t> request) override {
    HostBatch batch = padder_->pad(request.front());
    if (work_->device.is_cuda()) batch.ids = batch.ids.pin_memory();  // So that the copy is asynchronous.
    return batch;
  }

  [[nodiscard]] std::optional<std::size_t> size() const override { return work_->steps.size(); }

 private:
  const PadSequence* padder_;
  const Workload* work_;
};

// Each run through the steps is a new pass, so nothing is padded before the clock starts.
class WithWorkers final : public PadSequence {
 public:
  WithWorkers(const Workload& work, std::size_t workers)
      : PadSequence(work),
        loader_(Steps(*this, work), data::samplers::SequentialSampler(work.steps.size()),
                data::DataLoaderOptions(1).workers(workers)) {}

  void collate(const Step& step) override {
    if (index_of(step) == 0) {
      batch_ = loader_.begin();
    } else {
      ++*batch_;
    }
    upload(**batch_);
  }

 private:
  data::StatelessDataLoader<Steps, data::samplers::SequentialSampler> loader_;
  std::optional<data::Iterator<HostBatch>> batch_;
};

}  // namespace

Job data_loader_job(const Workload& work) {
  // Six are one for each large batch of a run.
  const unsigned workers = std::clamp(std::thread::hardware_concurrency(), 1U, 6U);
  Job job = rival_job(work, std::make_shared<WithWorkers>(work, workers), wall_seconds);
  job.run();  // Unchecked, the workers get further ahead, and need more pinned blocks.
  job.counters["workers"] = workers;
  return job;
}

}  // namespace snugbatch::bench

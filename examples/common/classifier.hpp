// Trains and scores a text classifier under any batching plan.
#pragma once

#include <functional>
#include <string>

#include "common/model_size.hpp"
#include "common/task.hpp"
#include "snugbatch/batch.hpp"
#include "snugbatch/options.hpp"
#include "snugbatch/report.hpp"

namespace examples {

/// Small enough for a laptop's CPU.
inline constexpr ModelSize kSmallClassifier{.batch_size = 32, .width = 128, .layers = 2};

struct Outcome {
  double efficiency = 0;  ///< Real tokens over cells, from 0 to 1.
  double examples_per_second = 0;
  double seconds_per_epoch = 0;
  double accuracy = 0;         ///< On the held-out corpus, from 0 to 1.
  snugbatch::Report report{};  ///< Of the last epoch.
};

/// Sees each batch that the model is about to learn from.
using BatchWatcher = std::function<void(const snugbatch::Batch&)>;

/// Trains a new model, whose initial weights depend only on the task, the size and `plan.seed`.
/// The time covers making the loader, planning, batching and training, but not warming up or scoring.
Outcome train_classifier(const Task& task, const ModelSize& size, snugbatch::PlanOptions plan,
                         const std::string& title, const BatchWatcher& watch = {});

}  // namespace examples

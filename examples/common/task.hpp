// The data of a classification run, as the command line chose it.
#pragma once

#include <cstdint>
#include <iosfwd>
#include <optional>
#include <string>
#include <vector>

#include "common/flags.hpp"
#include "common/model_size.hpp"
#include "snugbatch/corpus.hpp"

namespace examples {

struct TaskChoice {
  std::string train;
  std::string eval;
  std::int64_t examples = 0;  ///< 0: all of a folder, or the program's default for a generated corpus.
  std::int64_t epochs = 1;
};

void add_flags(Flags& flags, TaskChoice& choice);

struct Task {
  std::string source;
  snugbatch::Corpus train;
  snugbatch::Corpus eval;
  std::optional<std::vector<std::int64_t>> sample;  ///< The part of `train` in use, if not all.
  std::int64_t epochs = 1;
  at::Device model_device;  ///< Batches are copied there, if the corpora are elsewhere.
};

/// Loads the folders, or generates `default_examples`, and uploads them once for all the runs that follow.
/// The model is on `device` too, unless `model_device` is given.
Task open_task(const TaskChoice& choice, std::int64_t default_examples, at::Device device,
               std::optional<at::Device> model_device = std::nullopt);

/// Writes the device, the data and the model, a line each.
void print_setup(std::ostream& out, const Task& task, const ModelSize& size);

}  // namespace examples

#include "snugbatch/state.hpp"

#include <ATen/core/ivalue.h>
#include <torch/serialize/input-archive.h>
#include <torch/serialize/output-archive.h>

#include <stdexcept>

namespace snugbatch {
namespace {

constexpr const char* kKey = "snugbatch";
constexpr std::size_t kStretchFields = 3;

c10::IValue read_entry(torch::serialize::InputArchive& archive, const std::string& key) {
  c10::IValue value;
  if (!archive.try_read(key, value))
    throw std::invalid_argument("snugbatch: the saved state has no '" + key + "'");
  return value;
}

LoaderState read_state(torch::serialize::InputArchive& archive) {
  LoaderState state;
  if (const std::int64_t version = read_entry(archive, "version").toInt(); version != state.version) {
    throw std::invalid_argument(c10::str("snugbatch: the saved state has version ", version,
                                         ", but this release reads version ", state.version));
  }
  state.plan_version = read_entry(archive, "plan_version").toInt();
  state.epoch = read_entry(archive, "epoch").toInt();
  const std::vector<std::int64_t> progress = read_entry(archive, "progress").toIntVector();
  if (progress.size() % kStretchFields != 0) {
    throw std::invalid_argument(
        c10::str("snugbatch: the saved state's progress has ", progress.size(), " numbers, not triples"));
  }
  for (std::size_t i = 0; i < progress.size(); i += kStretchFields)
    state.progress.push_back({progress[i], progress[i + 1], progress[i + 2]});
  for (const auto& entry : read_entry(archive, "fingerprint").toGenericDict()) {
    state.fingerprint[entry.key().toStringRef()] = entry.value().toStringRef();
  }
  return state;
}

}  // namespace

torch::serialize::OutputArchive& operator<<(torch::serialize::OutputArchive& archive,
                                            const LoaderState& state) {
  std::vector<std::int64_t> progress;
  for (const LoaderState::Stretch& stretch : state.progress) {
    progress.insert(progress.end(), {stretch.world_size, stretch.accumulation, stretch.batches});
  }
  c10::Dict<std::string, std::string> fingerprint;
  for (const auto& [name, value] : state.fingerprint) fingerprint.insert(name, value);

  torch::serialize::OutputArchive own(archive.compilation_unit());
  own.write("version", c10::IValue(state.version));
  own.write("plan_version", c10::IValue(state.plan_version));
  own.write("epoch", c10::IValue(state.epoch));
  own.write("progress", c10::IValue(progress));
  own.write("fingerprint", c10::IValue(fingerprint));
  archive.write(kKey, own);
  return archive;
}

torch::serialize::InputArchive& operator>>(torch::serialize::InputArchive& archive, LoaderState& state) {
  torch::serialize::InputArchive own;
  if (!archive.try_read(kKey, own))
    throw std::invalid_argument("snugbatch: the archive holds no loader's state");
  try {
    state = read_state(own);
  } catch (const c10::Error& error) {
    throw std::invalid_argument("snugbatch: an entry of the saved state has the wrong type: " + error.msg());
  }
  return archive;
}

}  // namespace snugbatch

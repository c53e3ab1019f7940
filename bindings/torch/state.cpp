#include "snugbatch/state.hpp"

#include <ATen/core/ivalue.h>
#include <torch/serialize/input-archive.h>
#include <torch/serialize/output-archive.h>

#include <stdexcept>

#include "snugbatch/detail/batcher.hpp"

namespace snugbatch {
namespace {

constexpr const char* kKey = "snugbatch";

c10::IValue read_entry(torch::serialize::InputArchive& archive, const std::string& key) {
  c10::IValue value;
  if (!archive.try_read(key, value))
    throw std::invalid_argument("snugbatch: the saved state has no '" + key + "'");
  return value;
}

LoaderState read_state(torch::serialize::InputArchive& archive) {
  LoaderState state;
  detail::check_state_version(read_entry(archive, "version").toInt());
  state.plan_version = read_entry(archive, "plan_version").toInt();
  state.epoch = read_entry(archive, "epoch").toInt();
  state.progress = detail::parse_progress(read_entry(archive, "progress").toIntVector());
  for (const auto& entry : read_entry(archive, "fingerprint").toGenericDict()) {
    state.fingerprint[entry.key().toStringRef()] = entry.value().toStringRef();
  }
  return state;
}

}  // namespace

torch::serialize::OutputArchive& operator<<(torch::serialize::OutputArchive& archive,
                                            const LoaderState& state) {
  c10::Dict<std::string, std::string> fingerprint;
  for (const auto& [name, value] : state.fingerprint) fingerprint.insert(name, value);

  torch::serialize::OutputArchive own(archive.compilation_unit());
  own.write("version", c10::IValue(state.version));
  own.write("plan_version", c10::IValue(state.plan_version));
  own.write("epoch", c10::IValue(state.epoch));
  own.write("progress", c10::IValue(detail::flatten_progress(state)));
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

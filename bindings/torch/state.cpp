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

using Words = std::map<std::string, std::string>;

Words read_words(const c10::IValue& value) {
  Words words;
  for (const auto& entry : value.toGenericDict())
    words[entry.key().toStringRef()] = entry.value().toStringRef();
  return words;
}

c10::IValue write_words(const Words& words) {
  c10::Dict<std::string, std::string> dict;
  for (const auto& [name, value] : words) dict.insert(name, value);
  return dict;
}

// Calls `read` with the halves of each pair of a tuple of pairs.
template <class Read>
void read_pairs(const c10::IValue& pairs, const Read& read) {
  for (const c10::IValue& pair : pairs.toTupleRef().elements()) {
    const auto& halves = pair.toTupleRef().elements();
    TORCH_CHECK(halves.size() == 2, "expected a pair");
    read(halves[0], halves[1]);
  }
}

LoaderState read_state(torch::serialize::InputArchive& archive) {
  LoaderState state;
  detail::check_state_version(state.version = read_entry(archive, "version").toInt());
  state.plan_version = read_entry(archive, "plan_version").toInt();
  state.epoch = read_entry(archive, "epoch").toInt();
  state.progress = detail::parse_progress(read_entry(archive, "progress").toIntVector());
  state.fingerprint = read_words(read_entry(archive, "fingerprint"));
  if (state.version == 1) return state;
  read_pairs(read_entry(archive, "resizes"), [&](const c10::IValue& sizes, const c10::IValue& progress) {
    state.resizes.push_back({read_words(sizes), detail::parse_progress(progress.toIntVector())});
  });
  read_pairs(read_entry(archive, "weights"), [&](const c10::IValue& epoch, const c10::IValue& weights) {
    state.weights.push_back({epoch.toInt(), weights.toDoubleVector()});
  });
  state.walk = read_entry(archive, "walk").toIntVector();
  return state;
}

void write_version_2(torch::serialize::OutputArchive& archive, const LoaderState& state) {
  using c10::ivalue::Tuple;
  std::vector<c10::IValue> resizes;
  std::vector<c10::IValue> changes;
  resizes.reserve(state.resizes.size());
  changes.reserve(state.weights.size());
  for (const auto& [sizes, progress] : state.resizes)
    resizes.emplace_back(Tuple::create(write_words(sizes), detail::flatten_progress(progress)));
  for (const auto& [epoch, weights] : state.weights) changes.emplace_back(Tuple::create(epoch, weights));
  archive.write("resizes", c10::IValue(Tuple::create(std::move(resizes))));
  archive.write("weights", c10::IValue(Tuple::create(std::move(changes))));
  archive.write("walk", c10::IValue(state.walk));
}

}  // namespace

torch::serialize::OutputArchive& operator<<(torch::serialize::OutputArchive& archive,
                                            const LoaderState& state) {
  torch::serialize::OutputArchive own(archive.compilation_unit());
  own.write("version", c10::IValue(state.version));
  own.write("plan_version", c10::IValue(state.plan_version));
  own.write("epoch", c10::IValue(state.epoch));
  own.write("progress", c10::IValue(detail::flatten_progress(state.progress)));
  own.write("fingerprint", write_words(state.fingerprint));
  if (state.version > 1) write_version_2(own, state);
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

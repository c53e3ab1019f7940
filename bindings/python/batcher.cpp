#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <array>
#include <functional>
#include <mutex>
#include <sstream>
#include <stdexcept>
#include <utility>

#include "python/batch.hpp"
#include "python/bindings.hpp"
#include "python/options.hpp"

namespace snugbatch::python {
namespace {

using std::int64_t;
using Core = detail::Batcher;
using Numbers = std::vector<int64_t>;
using Words = std::map<std::string, std::string>;
using SequenceFields = std::tuple<int64_t, int64_t, double>;
using SourceFields = std::tuple<int64_t, int64_t, int64_t, double, double>;

// Python threads may share a loader by mistake, so each call takes a lock.
class Batcher {
 public:
  Batcher(const detail::CorpusData& corpus, const nb::dict& keywords, nb::object target)
      : target_(std::move(target)) {
    const PlanOptions plan = plan_options(keywords);
    const CollateOptions collate = collate_options(keywords);
    const std::optional<int64_t> bytes = optional_integer(keywords, "stream_bytes");
    causal_ = std::holds_alternative<CausalLM>(collate.objective);
    work_at(target_, [&](detail::Runtime& runtime) {
      core_.emplace(corpus, plan, collate, runtime.device(), bytes, make_runtime);
    });
  }

  // Calls a member of the core without the GIL, since it may wait for a GPU or for the gathering thread.
  template <auto kMember, class... Arguments>
  auto call(const Arguments&... arguments) {
    const auto lock = hold();
    const nb::gil_scoped_release unlocked;
    return std::invoke(kMember, *core_, arguments...);
  }

  // For the members that a signal handler may call.
  template <auto kMember>
  auto read() {
    const auto lock = hold_to_read();
    return std::invoke(kMember, *core_);
  }

  nb::tuple state() {
    const LoaderState state = read<&Core::state>();
    nb::list resizes;
    nb::list changes;
    for (const auto& [sizes, progress] : state.resizes)
      resizes.append(nb::list(nb::make_tuple(sizes, detail::flatten_progress(progress))));
    for (const auto& [epoch, weights] : state.weights)
      changes.append(nb::list(nb::make_tuple(epoch, weights)));
    return nb::make_tuple(state.version, state.plan_version, state.epoch,
                          detail::flatten_progress(state.progress), state.fingerprint, resizes, changes,
                          state.walk);
  }

  void load(int64_t version, int64_t plan_version, int64_t epoch, const Numbers& progress, Words fingerprint,
            const std::vector<std::pair<Words, Numbers>>& resizes,
            const std::vector<std::pair<int64_t, std::vector<double>>>& changes, Numbers walk, bool resize) {
    LoaderState state{version, plan_version, epoch, detail::parse_progress(progress), std::move(fingerprint)};
    for (const auto& [sizes, numbers] : resizes)
      state.resizes.push_back({sizes, detail::parse_progress(numbers)});
    for (const auto& [from, weights] : changes) state.weights.push_back({from, weights});
    state.walk = std::move(walk);
    call<&Core::load>(state, ResumeOptions{resize});
  }

  // The next batch, and whether the pass has another.
  nb::tuple next(int64_t pass, std::uintptr_t stream) {
    const auto lock = hold();
    core_->require_pass(pass);
    const nb::object batch = take(stream);
    return nb::make_tuple(batch, core_->in_pass());
  }

  nb::object step(std::uintptr_t stream) {
    const auto lock = hold();
    if (!core_->stepping()) {
      const nb::gil_scoped_release unlocked;
      core_->begin_step();
    }
    return take(stream);
  }

  nb::list make_buffers() {
    nb::list buffers;
    for (const detail::BatchOfRun& buffer : call<&Core::make_buffers>()) buffers.append(make(buffer));
    return buffers;
  }

  std::optional<std::size_t> next_into(const nb::list& buffers) {
    std::vector<std::shared_ptr<const detail::Run>> held;
    std::vector<const detail::Run*> runs;
    for (const nb::handle buffer : buffers) runs.push_back(held.emplace_back(writable_run(buffer)).get());
    const std::optional<detail::BatchOfRun> taken = call<&Core::next_into>(std::span(runs));
    if (!taken) return std::nullopt;
    maker_->rebind(buffers[taken->counts().bucket], *taken);
    return taken->counts().bucket;
  }

  // The names of the tensors that have an entry for each cell.
  nb::list per_token_outputs() const {
    nb::list names;
    for (const detail::OutputSpec& output : core_->spec().outputs) {
      if (output.extent == detail::Extent::cells) names.append(output.name);
    }
    return names;
  }

  nb::tuple list_examples() {
    const auto [order, offsets, widths] = call<&Core::list_examples>();
    return nb::make_tuple(TensorMaker(target_).wrap(order, detail::DType::int64, std::array{offsets.back()}),
                          offsets, widths);
  }

 private:
  // The thread that has the lock may need the GIL, so this never waits while it holds the GIL.
  std::unique_lock<std::recursive_mutex> hold_to_read() {
    std::unique_lock lock(mutex_, std::try_to_lock);
    if (!lock) {
      const nb::gil_scoped_release unlocked;
      lock.lock();
    }
    return lock;
  }

  struct Hold {
    std::unique_lock<std::recursive_mutex> lock;
    std::unique_ptr<bool, decltype([](bool* busy) { *busy = false; })> busy;
  };

  // A signal handler can run while we allocate. It may read the state, which is then that of before the call.
  Hold hold() {
    auto lock = hold_to_read();
    if (std::exchange(busy_, true))
      throw std::runtime_error(
          "snugbatch: within a call to the loader, only state_dict and epoch can be used");
    return {std::move(lock), decltype(Hold::busy)(&busy_)};
  }

  nb::object take(std::uintptr_t stream) {
    if (core_->must_collate(pointer_from(stream)))
      work_at(target_, [&](detail::Runtime& target) { core_->collate(target); });
    nb::object batch = make(core_->peek());
    core_->take();
    return batch;
  }

  nb::object make(detail::BatchOfRun source) {
    if (maker_ == nullptr) maker_ = std::make_shared<BatchMaker>(target_, *source.run->spec, causal_);
    return maker_->make(std::move(source));
  }

  // Null for what is not a batch, which the core refuses. `resize_` and `share_memory_` move a storage.
  static std::shared_ptr<const detail::Run> writable_run(nb::handle buffer) {
    const nb::object source = nb::getattr(buffer, "_source", nb::none());
    if (!nb::isinstance<Source>(source)) return nullptr;
    const auto& run = nb::cast<const Source&>(source).batch.run;
    for (const detail::Buffer& slab : run->slabs) {
      if (pointer_from(nb::cast<std::uintptr_t>(storage_of(slab).attr("data_ptr")())) != slab.data)
        throw std::invalid_argument("snugbatch: a buffer's memory has moved since make_buffers");
    }
    return run;
  }

  nb::object target_;
  bool causal_ = false;
  std::shared_ptr<BatchMaker> maker_;
  std::recursive_mutex mutex_;
  bool busy_ = false;
  std::optional<Core> core_;
};

// Python's Report has the same fields in the same order.
nb::tuple report(Batcher& batcher) {
  const Report r = batcher.call<&Core::report>();
  std::map<std::string, SourceFields> sources;
  for (const auto& [name, s] : r.sources)
    sources[name] = {s.examples, s.tokens, s.labels, s.passes, s.total_passes};
  std::map<std::string, SequenceFields> sequences;
  for (const auto& [name, s] : r.sequences) sequences[name] = {s.tokens, s.cells, s.efficiency};
  return nb::make_tuple(r.examples, r.batches, r.tokens, r.cells, r.efficiency, r.shapes, r.dropped_examples,
                        r.dropped_tokens, r.truncated_tokens, r.unlabelled_examples, r.removed_padding,
                        r.cut_positions, r.repeated_tokens, sources, sequences);
}

template <class... Fields>
std::string describe_report(const std::map<std::string, SourceFields>& sources,
                            const std::map<std::string, SequenceFields>& sequences, Fields... fields) {
  Report report{fields...};
  for (const auto& [name, own] : sources)
    report.sources[name] = std::apply([](auto... each) { return SourceReport{each...}; }, own);
  for (const auto& [name, own] : sequences)
    report.sequences[name] = std::apply([](auto... each) { return SequenceReport{each...}; }, own);
  return (std::ostringstream() << report).str();
}

}  // namespace

void bind_batcher(nb::module_& module) {
  nb::class_<Batcher>(module, "Batcher")
      .def(nb::init<const detail::CorpusData&, const nb::dict&, nb::object>())
      .def("size", [](Batcher& batcher) { return batcher.read<&Core::size>(); })
      .def("next_pass_size", [](Batcher& batcher) { return batcher.call<&Core::next_pass_size>(); })
      .def("epoch", [](Batcher& batcher) { return batcher.read<&Core::epoch>(); })
      .def("set_epoch", [](Batcher& batcher, int64_t epoch) { batcher.call<&Core::set_epoch>(epoch); })
      .def(
          "set_weights",
          [](Batcher& batcher, nb::handle weights, std::optional<int64_t> epoch) {
            batcher.call<&Core::set_weights>(read_weights(weights), epoch);
          },
          nb::arg().none(), nb::arg().none())
      .def("report", report)
      .def("state", &Batcher::state)
      .def("load", &Batcher::load)
      .def("begin_pass", [](Batcher& batcher) { return batcher.call<&Core::begin_pass>(); })
      .def("in_pass", [](Batcher& batcher) { return batcher.read<&Core::in_pass>(); })
      .def("next", &Batcher::next)
      .def("step", &Batcher::step)
      .def("warnings", [](Batcher& batcher) { return batcher.read<&Core::warnings>(); })
      .def("describe_rank", [](Batcher& batcher) { return batcher.read<&Core::describe_rank>(); })
      .def("per_token_outputs", &Batcher::per_token_outputs)
      .def("make_buffers", &Batcher::make_buffers)
      .def("next_into", &Batcher::next_into)
      .def("list_examples", &Batcher::list_examples)
      .def("skip_pass", [](Batcher& batcher) { batcher.call<&Core::skip_pass>(); });
  using I = int64_t;
  module.def("describe_report", describe_report<I, I, I, I, double, I, I, I, I, I, I, I, I>);
  module.def("compare_ranks", detail::compare_ranks);
  module.def("check_state_version", detail::check_state_version);
}

}  // namespace snugbatch::python

#include "python/batch.hpp"

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <array>

#include "python/bindings.hpp"
#include "python/options.hpp"
#include "snugbatch/detail/stages.hpp"

namespace snugbatch::python {
namespace {

const detail::BatchSpec& spec(const Source& source) { return *source.batch.run->spec; }

nb::object starts(const Source& source) {
  const std::optional<std::size_t> output = spec(source).starts_output;
  return output ? source.maker->tensor(source.batch, *output) : nb::none();
}

nb::dict all_lengths(const Source& source) {
  nb::dict all;
  for (const detail::SequenceSpec& each : spec(source).sequences)
    all[each.name.c_str()] = source.maker->tensor(source.batch, each.lengths_output);
  return all;
}

// As lists, which stay on the host wherever the batch goes.
nb::object host_lengths(const Source& source) {
  if (!spec(source).host_lengths) return nb::none();
  nb::dict all;
  std::size_t matrix = source.batch.index * spec(source).sequences.size();
  for (const detail::SequenceSpec& each : spec(source).sequences)
    all[each.name.c_str()] = source.batch.run->host_lengths[matrix++];
  return all;
}

// What `unpad` needs of each sequence, in a form that can be moved to another device and pickled.
nb::dict all_segments(const Source& source) {
  nb::dict all;
  for (std::size_t i = 0; i < spec(source).sequences.size(); ++i) {
    const detail::SequenceSpec& sequence = spec(source).sequences[i];
    const detail::BatchSegments segments = segments_of(source.batch, i);
    nb::dict own;
    own["rows"] = segments.rows;
    own["width"] = segments.width;
    own["tokens"] = segments.tokens;
    own["examples"] = segments.examples;
    own["count"] = segments.count;
    own["pad_left"] = segments.pad_left;
    own["context_size"] = spec(source).context_size;
    own["longest"] = source.batch.run->matrix(source.batch.index, i).longest_segment;
    if (sequence.tokens_output != sequence.lengths_output)
      own["sizes"] = source.maker->tensor(source.batch, sequence.tokens_output);
    if (spec(source).shares_rows) own["bounds"] = source.maker->tensor(source.batch, sequence.bounds_output);
    all[sequence.name.c_str()] = own;
  }
  return all;
}

nb::object pad_examples(const detail::CorpusData& corpus, nb::handle example_ids, const nb::dict& keywords,
                        nb::handle place) {
  const detail::RawArray ids = raw_array(example_ids);
  const CollateOptions options = collate_options(keywords);
  const std::optional<std::int64_t> width = optional_integer(keywords, "width");
  const detail::BatchOfRun batch = work_at(place, [&](detail::Runtime& runtime) {
    return detail::pad_chosen_examples(corpus, ids, options, width, runtime);
  });
  return std::make_shared<BatchMaker>(place, *batch.run->spec, /*causal=*/false)->make(batch);
}

nb::object segment_mask(nb::handle bounds, std::int64_t rows, std::int64_t width, bool causal,
                        std::uint8_t dtype, nb::handle place) {
  const detail::RawArray raw = raw_array(bounds);
  const auto type = static_cast<detail::DType>(dtype);
  const detail::Buffer mask = work_at(place, [&](detail::Runtime& runtime) {
    return detail::make_segment_mask({raw.memory.data, raw.shape.front(), rows, width}, causal, type,
                                     runtime);
  });
  return TensorMaker(place).wrap(mask, type, std::array<std::int64_t, 4>{rows, 1, width, width});
}

// `edges` are the int32 bounds of shared rows, or the int64 lengths of padded ones.
nb::list block_mask(nb::handle edges, std::int64_t rows, std::int64_t width, bool pad_left,
                    const nb::dict& keywords, nb::handle place) {
  const detail::RawArray raw = raw_array(edges);
  const BlockMaskOptions options = block_mask_options(keywords);
  detail::SegmentBounds segments{raw.memory.data, raw.shape.front(), rows, width, nullptr, pad_left};
  if (raw.dtype == detail::DType::int64)
    segments.lengths = static_cast<const std::int64_t*>(std::exchange(segments.bounds, nullptr));
  const detail::BlockMaskData data = work_at(
      place, [&](detail::Runtime& runtime) { return detail::make_block_mask(segments, options, runtime); });
  const TensorMaker maker(place);
  nb::list tensors;
  for (const auto& [memory, shape] : data) tensors.append(maker.wrap(memory, detail::DType::int32, shape));
  return tensors;
}

}  // namespace

BatchMaker::BatchMaker(nb::handle place, const detail::BatchSpec& spec, bool causal)
    : tensors_(place), batch_class_(nb::module_::import_("snugbatch._batch").attr("Batch")) {
  for (const std::size_t output : spec.named_outputs) names_.push_back(nb::cast(spec.outputs[output].name));
  if (!spec.shares_rows) return;
  for (std::size_t i = 0; i < spec.sequences.size(); ++i) {
    for (const char* name : {"max_length_q", "max_length_k"})
      longest_.push_back({nb::cast(spec.sequences[i].prefix + name), i});
  }
  // With a cache, transformers' decoders let the examples of a row see each other.
  if (causal) constants_["use_cache"] = false;
}

nb::object BatchMaker::tensor(const detail::BatchOfRun& source, std::size_t output) const {
  const detail::Run& run = *source.run;
  return tensors_.wrap(run.slabs[run.regions[output].slab], run.spec->outputs[output].dtype,
                       run.shape<std::vector<std::int64_t>>(source.index, output),
                       run.offset(source.index, output));
}

nb::object BatchMaker::make(detail::BatchOfRun source) const {
  auto batch = nb::borrow<nb::dict>(batch_class_());
  const std::vector<std::size_t>& outputs = source.run->spec->named_outputs;
  for (std::size_t i = 0; i < outputs.size(); ++i) batch[names_[i]] = tensor(source, outputs[i]);
  for (const Longest& longest : longest_)
    batch[longest.name] = source.run->matrix(source.index, longest.sequence).longest_segment;
  for (const auto& [name, value] : constants_) batch[name] = value;
  rebind(batch, std::move(source));
  return batch;
}

void BatchMaker::rebind(nb::handle batch, detail::BatchOfRun source) const {
  nb::setattr(batch, source_, nb::cast(Source{std::move(source), shared_from_this()}));
}

void bind_batch(nb::module_& module) {
  nb::class_<Source>(module, "Source")
      .def_prop_ro("example_ids",
                   [](const Source& s) { return s.maker->tensor(s.batch, spec(s).example_ids_output); })
      .def_prop_ro(
          "lengths",
          [](const Source& s) { return s.maker->tensor(s.batch, spec(s).sequences.front().lengths_output); })
      .def_prop_ro("starts", starts)
      .def_prop_ro("all_lengths", all_lengths)
      .def_prop_ro("host_lengths", host_lengths)
      .def_prop_ro("segments", all_segments)
      .def_prop_ro("num_examples",
                   [](const Source& s) { return s.batch.run->matrix(s.batch.index, 0).examples; })
      .def_prop_ro("num_tokens", [](const Source& s) { return s.batch.counts().tokens; })
      .def_prop_ro("num_labels", [](const Source& s) { return s.batch.counts().labels; })
      .def_prop_ro("labels_in_step", [](const Source& s) { return s.batch.counts().labels_in_step; })
      .def_prop_ro("examples_in_step", [](const Source& s) { return s.batch.counts().examples_in_step; })
      .def_prop_ro("ends_step", [](const Source& s) { return s.batch.counts().ends_step; });
  module.def("pad_examples", pad_examples);
  module.def("segment_mask", segment_mask);
  module.def("block_mask", block_mask);
}

}  // namespace snugbatch::python

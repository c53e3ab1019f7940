// Collating that needs no loader.
#include "backend/backend.hpp"

namespace snugbatch::detail {

void refuse_capture(Runtime& runtime, std::string_view work, std::string_view advice) {
  if (backend_for(runtime).is_capturing(runtime))
    throw std::logic_error(text("snugbatch: ", work, " cannot be captured; ", advice));
}

std::shared_ptr<const Run> collate_run(const Collator& collator, const Sources& sources, RunBuilder&& builder,
                                       Runtime& runtime, std::span<const Run* const> buffers) {
  const Backend& backend = backend_for(runtime);
  CollateTask task{sources, builder.arrangement(), collator.contents->outputs};
  if (sources.sequences.each[0].crops) task.sources.sequences.draw_crops(task.arrangement.key);
  const auto allocate = [&](std::size_t bytes, std::string_view purpose) {
    return backend.allocate(runtime, bytes, purpose);
  };
  std::shared_ptr<const Run> run = std::move(builder).finish(task.outputs, allocate, buffers);
  backend.collate(runtime, collator, task);
  return run;
}

BatchOfRun pad_chosen_examples(const CorpusData& corpus, const RawArray& example_ids,
                               const CollateOptions& options, std::optional<i64> width, Runtime& runtime) {
  if (!std::holds_alternative<std::monostate>(options.objective))
    refuse("pad_examples takes no objective; give the ids to a Loader as indices");
  if (options.host_lengths) refuse("pad_examples has no host_lengths; take them from the corpus's lengths()");
  if (corpus.sharded()) refuse("pad_examples needs the corpus in one piece; merge its shards with to()");
  const i64 count = integer_vector_size(example_ids, "example_ids");
  require_within("the number of examples", count, 0, kMaxCells);
  if (width) require_within("width", *width, 1, kMaxCells);
  const Backend& backend = backend_for(runtime);
  const Collator collator = backend.make_collator(runtime, corpus, {}, options, {}, /*streamed=*/false);
  collator.share_with_stream(runtime);
  const Array<u32> order{runtime.allocate(bytes_of(count, DType::uint32), "a batch")};
  return {collate_run(collator, collator.sources,
                      backend.arrange_chosen_rows(runtime, collator, values_of(example_ids), order, width),
                      runtime)};
}

Buffer make_segment_mask(const SegmentBounds& segments, bool causal, DType dtype, Runtime& runtime) {
  return backend_for(runtime).write_segment_mask(runtime, segments, causal, dtype);
}

BlockMaskData make_block_mask(const SegmentBounds& segments, const BlockMaskOptions& options,
                              Runtime& runtime) {
  return backend_for(runtime).write_block_mask(runtime, segments, options);
}

}  // namespace snugbatch::detail

// The ways to make a corpus.
#include "backend/backend.hpp"

namespace snugbatch::detail {
namespace {

std::string name_of(Device device) { return device.cuda ? text("cuda:", device.index) : "cpu"; }

}  // namespace

CorpusData make_corpus(const std::vector<RawColumn>& columns, Runtime& runtime,
                       const std::shared_ptr<const ScanCache>& cache) {
  const Backend& backend = backend_for(runtime);
  return backend.declare_roles(runtime, backend.ingest_corpus(runtime, columns, cache), {});
}

CorpusData make_corpus_of_lengths(const RawArray& lengths, Runtime& runtime) {
  return backend_for(runtime).ingest_lengths(runtime, lengths);
}

CorpusData copy_corpus(CorpusData corpus, Device device, const MakeRuntime& runtime_for) {
  if (device == corpus.device)
    return corpus.sharded() ? cpu_backend().merge_shards(*runtime_for(device), corpus) : corpus;
  if (corpus.device.cuda)
    corpus = cuda_backend().download_corpus(*runtime_for(corpus.device), corpus, *runtime_for({}));
  return device.cuda ? cuda_backend().upload_corpus(*runtime_for(device), corpus) : corpus;
}

CorpusData concat_corpora(const std::vector<const CorpusData*>& corpora, const MakeRuntime& runtime_for) {
  if (corpora.empty()) refuse("concat needs at least one corpus");
  const Device device = corpora.front()->device;
  for (std::size_t i = 1; i < corpora.size(); ++i) {
    if (corpora[i]->device == device) continue;
    refuse("concat needs one device, but corpus 0 is on ", name_of(device), " and corpus ", i, " on ",
           name_of(corpora[i]->device));
  }
  const auto runtime = runtime_for(device);
  const CorpusData joined = backend_for(*runtime).join_as_shards(*runtime, corpora);
  return device.cuda ? cuda_backend().merge_shards(*runtime, joined) : joined;
}

CorpusData with_roles(const CorpusData& corpus, const Roles& roles, const MakeRuntime& runtime_for) {
  const auto runtime = runtime_for(corpus.device);
  return backend_for(*runtime).declare_roles(*runtime, corpus, roles);
}

Buffer column_lengths(const CorpusData& corpus, std::string_view name, Runtime& runtime) {
  const ColumnData& column = corpus.at(name, "lengths");
  if (!column.ragged) refuse("column '", name, "' has no lengths, because it is not ragged");
  runtime.share_with_stream(column.offsets);
  return backend_for(runtime).list_lengths(runtime, corpus, column);
}

}  // namespace snugbatch::detail

#include <algorithm>
#include <set>

#include "backend.hpp"
#include "common/errors.hpp"
#include "corpus/checks.hpp"
#include "corpus/uploader.hpp"

namespace snugbatch::detail {
namespace {

void check_names(const CorpusData& corpus) {
  std::set<std::string_view> names;
  for (const ColumnData& column : corpus.columns) {
    if (column.name.empty()) refuse("a column's name must not be empty");
    if (!names.insert(column.name).second) refuse("two columns would be named '", column.name, "'");
    if (names_token_ids(column.name) && (!column.ragged || !is_integer(column.dtype()) || column.least < 0)) {
      refuse("'", column.name, "' names token ids, which must be ragged integers that are not negative");
    }
  }
}

CorpusData with_changed_columns(CorpusData corpus) {
  check_names(corpus);
  if (corpus.find("label") == nullptr && corpus.find("labels") == nullptr) corpus.label_names.clear();
  return corpus;
}

// With one narrow shard in each column, which has no memory yet.
CorpusData outline_of_copy(CorpusData corpus) {
  corpus.shard_starts = {0};
  for (ColumnData& column : corpus.columns) {
    const Shard whole{.dtype = narrowest_type(column), .count = column.count};
    column.shards.assign(1, whole);
  }
  return corpus;
}

// Copies each buffer once, so that columns that shared their offsets still do. Shards become one.
template <class Copy>
CorpusData copy_corpus(const CorpusData& from, Runtime& target, const Copy& copy) {
  CorpusData corpus = outline_of_copy(from);
  corpus.device = target.device();
  const std::string purpose = text("a column of the corpus, which takes ", corpus.bytes(), " bytes in all");

  std::map<const void*, Buffer> offsets;
  for (std::size_t i = 0; i < corpus.columns.size(); ++i) {
    ColumnData& column = corpus.columns[i];
    Shard& whole = column.shards.front();
    whole.values = target.allocate(bytes_of(whole.count, whole.dtype), purpose);
    for (const Shard& shard : from.columns[i].shards) {
      copy(Values{shard.values.data, shard.dtype}, shard.count,
           static_cast<u8*>(whole.values.data) + bytes_of(shard.first, whole.dtype), whole.dtype);
    }
    if (!column.ragged) continue;
    const auto [entry, fresh] = offsets.try_emplace(column.offsets.data);
    if (fresh) {
      entry->second = target.allocate(bytes_of(from.size + 1, DType::int64), purpose);
      copy(Values{column.offsets.data, DType::int64}, from.size + 1, static_cast<u8*>(entry->second.data),
           DType::int64);
    }
    column.offsets = entry->second;
  }
  return corpus;
}

}  // namespace

const ColumnData* CorpusData::find(std::string_view name) const {
  const auto found = std::ranges::find(columns, name, &ColumnData::name);
  return found == columns.end() ? nullptr : &*found;
}

const ColumnData& CorpusData::at(std::string_view name, std::string_view asker) const {
  const ColumnData* column = find(name);
  if (column == nullptr)
    refuse(asker, " names the column '", name, "', but the corpus has ", list_names(columns));
  return *column;
}

std::pair<i64, i64> CorpusData::value_range(std::string_view name) const {
  const ColumnData& column = at(name, "value_range");
  if (column.dtype() > DType::int64)
    refuse("column '", name, "' holds ", name_of(column.dtype()), ", not integers");
  return {column.least, column.greatest};
}

i64 CorpusData::narrowed_bytes() const { return outline_of_copy(*this).bytes(); }

i64 CorpusData::bytes() const {
  std::size_t total = 0;
  std::set<const void*> offsets;
  for (const ColumnData& column : columns) {
    for (const Shard& shard : column.shards) total += bytes_of(shard.count, shard.dtype);
    if (column.ragged && offsets.insert(column.offsets.data).second)
      total += bytes_of(size + 1, DType::int64);
  }
  return static_cast<i64>(total);
}

void CorpusData::share_with_stream(Runtime& runtime) const {
  for (const ColumnData& column : columns) {
    runtime.share_with_stream(column.shards.front().values);
    runtime.share_with_stream(column.offsets);
  }
}

CorpusData make_corpus(const std::vector<RawColumn>& columns, Runtime& runtime,
                       const std::shared_ptr<const ScanCache>& cache) {
  return backend_for(runtime).ingest(columns, cache, runtime);
}

CorpusData make_corpus_of_lengths(const RawArray& lengths, Runtime& runtime) {
  const i64 size = integer_vector_size(lengths, "lengths");
  require_within("the number of lengths", size, 0, kMaxExamples);
  const Buffer offsets = backend_for(runtime).offsets(lengths, runtime);
  CorpusData corpus{.device = runtime.device(), .size = size};
  corpus.columns.push_back({.name = std::string(kIds), .ragged = true, .offsets = offsets});
  corpus.columns.back().shards.emplace_back();
  return corpus;
}

CorpusData upload_corpus(const CorpusData& on_host, Runtime& gpu) {
  Uploader uploader(gpu, static_cast<std::size_t>(on_host.narrowed_bytes()));
  CorpusData corpus = copy_corpus(on_host, gpu, [&](Values values, i64 count, u8* to, DType dtype) {
    uploader.add(values, count, to, dtype);
  });
  uploader.wait();
  return corpus;
}

CorpusData download_corpus(const CorpusData& on_gpu, Runtime& gpu, Runtime& host) {
  // What is on a GPU is narrow already.
  return copy_corpus(on_gpu, host, [&](Values values, i64 count, u8* to, DType dtype) {
    backend_for(gpu).copy(to, values.data, bytes_of(count, dtype), gpu);
  });
}

CorpusData merge_shards(const CorpusData& corpus, Runtime& runtime) {
  return copy_corpus(corpus, runtime, [&](Values values, i64 count, u8* to, DType dtype) {
    backend_for(runtime).convert(values, count, to, dtype, runtime);
  });
}

CorpusData concat_corpora(const std::vector<const CorpusData*>& corpora, Runtime& runtime) {
  CorpusData joined = backend_for(runtime).concat(corpora, runtime);
  joined.label_names = corpora.front()->label_names;
  for (std::size_t i = 1; i < corpora.size(); ++i) {
    if (corpora[i]->label_names == joined.label_names) continue;
    const auto shown = [](const std::string& names) { return names.empty() ? "none" : names.substr(0, 200); };
    refuse(
        "concat needs the same label_names, or equal labels would mean different things, but corpus 0 has ",
        shown(joined.label_names), " and corpus ", i, " has ", shown(corpora[i]->label_names));
  }
  return runtime.device().cuda ? merge_shards(joined, runtime) : joined;
}

CorpusData select_columns(const CorpusData& corpus, const std::vector<std::string>& names) {
  if (names.empty()) refuse("select needs at least one column");
  CorpusData selected = corpus;
  selected.columns.clear();
  for (const std::string& name : names) selected.columns.push_back(corpus.at(name, "select"));
  return with_changed_columns(std::move(selected));
}

CorpusData rename_columns(const CorpusData& corpus, const std::map<std::string, std::string>& names) {
  CorpusData renamed = corpus;
  for (const auto& [from, to] : names) {
    renamed.columns[static_cast<std::size_t>(&corpus.at(from, "rename") - corpus.columns.data())].name = to;
  }
  return with_changed_columns(std::move(renamed));
}

Buffer column_lengths(const CorpusData& corpus, std::string_view name, Runtime& runtime) {
  const ColumnData& column = corpus.at(name, "lengths");
  if (!column.ragged) refuse("column '", name, "' has no lengths, because it is not ragged");
  runtime.share_with_stream(column.offsets);
  return backend_for(runtime).lengths(column, corpus.size, runtime);
}

}  // namespace snugbatch::detail

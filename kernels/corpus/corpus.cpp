#include <algorithm>
#include <set>

#include "common/errors.hpp"
#include "common/limits.hpp"
#include "corpus/checks.hpp"

namespace snugbatch::detail {
namespace {

void check_names(const CorpusData& corpus) {
  std::set<std::string_view> names;
  for (const ColumnData& column : corpus.columns) {
    if (column.name.empty()) refuse("a column's name must not be empty");
    if (!names.insert(column.name).second) refuse("two columns would be named '", column.name, "'");
  }
}

CorpusData with_changed_columns(CorpusData corpus) {
  check_names(corpus);
  declare_audio(corpus, /*also_padded=*/false);
  check_roles(corpus);
  if (std::ranges::none_of(corpus.columns, [&](const ColumnData& each) { return is_labels(corpus, each); }))
    corpus.label_names.clear();
  return corpus;
}

}  // namespace

CorpusData outline_of_copy(CorpusData corpus) {
  corpus.shard_starts = {0};
  for (ColumnData& column : corpus.columns) {
    const Shard whole{.dtype = narrowest_type(column), .count = column.count};
    column.shards.assign(1, whole);
  }
  return corpus;
}

std::string describe_kind(const ColumnData& column) {
  std::string kind = text(column.ragged ? "ragged " : "per-example ",
                          is_integer(column.dtype()) ? "integers" : name_of(column.dtype()));
  for (const i64 size : column.trailing_shape) kind += text(" x ", size);
  return kind;
}

i64 ColumnData::entry_size() const {
  i64 product = 1;
  for (const i64 size : trailing_shape)
    product = std::min(product * std::min(size, kMaxCells + 1), kMaxCells + 1);
  return product;
}

std::vector<std::string> CorpusData::names() const {
  std::vector<std::string> names(columns.size());
  std::ranges::transform(columns, names.begin(), &ColumnData::name);
  return names;
}

const CorpusData* CorpusData::if_mapped() const {
  const auto is_mapped = [](const ColumnData& column) {
    return std::ranges::any_of(column.shards, &Shard::mapped);
  };
  return std::ranges::any_of(columns, is_mapped) ? this : nullptr;
}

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

CorpusData with_sources(CorpusData corpus, std::vector<NamedSource> sources) {
  std::set<std::string_view> names;
  i64 examples = 0;
  for (const auto& [name, size] : sources) {
    if (name.empty()) refuse("a source's name must not be empty");
    if (!names.insert(name).second) refuse("two sources are named '", name, "'; concat them first");
    require_within("the size of source '" + name + "'", size, 0, corpus.size);
    examples += size;
  }
  if (!sources.empty() && examples != corpus.size)
    refuse("the sources have ", examples, " examples, but the corpus has ", corpus.size);
  corpus.sources = std::move(sources);
  return corpus;
}

CorpusData select_columns(const CorpusData& corpus, const std::vector<std::string>& names) {
  if (names.empty()) refuse("select needs at least one column");
  CorpusData selected = corpus;
  selected.columns.clear();
  for (const std::string& name : names) selected.columns.push_back(corpus.at(name, "select"));
  // Without its mask, a padded sequence's padding would pass for tokens.
  for (const std::string& name : names) {
    const ColumnData* mask = padding_mask_of(corpus, corpus.at(name, "select"));
    if (mask != nullptr && selected.find(mask->name) == nullptr) selected.columns.push_back(*mask);
  }
  return with_changed_columns(std::move(selected));
}

std::vector<std::string> warn_of_lost_masks(const CorpusData& corpus, const CorpusData& selected) {
  std::vector<std::string> warnings;
  for (const ColumnData& column : corpus.columns) {
    if (role_of(corpus, column) != Role::sequence || selected.find(column.name) == nullptr) continue;
    const ColumnData* mask = mask_of(corpus, column);
    if (mask == nullptr || mask->least != 0 || mask->greatest == 0 || selected.find(mask->name) != nullptr)
      continue;
    warnings.push_back(text("snugbatch: '", mask->name, "' has zeros, but not the lengths of '", column.name,
                            "', so it is left out, and any padding counts as tokens; cut the mask as that "
                            "column was cut, or remove it from the data"));
  }
  return warnings;
}

CorpusData rename_columns(const CorpusData& corpus, const std::map<std::string, std::string>& names) {
  CorpusData renamed = corpus;
  for (const auto& [from, to] : names) {
    renamed.columns[static_cast<std::size_t>(&corpus.at(from, "rename") - corpus.columns.data())].name = to;
  }
  // A mask that marks padding must stay its column's.
  for (std::size_t i = 0; i < corpus.columns.size(); ++i) {
    const ColumnData* mask = padding_mask_of(corpus, corpus.columns[i]);
    if (mask == nullptr || names.contains(mask->name) || !names.contains(corpus.columns[i].name)) continue;
    ColumnData& same = renamed.columns[static_cast<std::size_t>(mask - corpus.columns.data())];
    if (mask_of(renamed, renamed.columns[i]) != &same) same.name = mask_name_of(renamed.columns[i]);
  }
  return with_changed_columns(std::move(renamed));
}

}  // namespace snugbatch::detail

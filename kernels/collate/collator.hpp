// All that collating needs beside an arrangement. It is worked out once, and has no plan or position.
#pragma once

#include <memory>

#include "collate/frames.hpp"
#include "collate/plain.hpp"
#include "corpus/padding.hpp"
#include "corpus/shapes.hpp"
#include "objectives/registry.hpp"
#include "pieces/select.hpp"

namespace snugbatch::detail {

struct Collator {
  std::shared_ptr<const CorpusData> corpus{};
  Schema schema{};
  AnyObjective objective{};
  std::shared_ptr<const Contents> contents{};
  Sources sources{};
  Storage storage{};   // What `sources` has beside the corpus.
  bool plain = false;  // Use the plain collator, cell by cell, even where there is a faster one.
  std::vector<std::string> warnings{};

  [[nodiscard]] std::shared_ptr<const BatchSpec> spec() const { return {contents, &contents->spec}; }

  void share_with_stream(Runtime& runtime) const {
    corpus->share_with_stream(runtime);
    storage.share_with_stream(runtime);
  }
};

inline void pair_answers(Sources& sources, const std::vector<ColumnUse>& columns) {
  const auto find = [&](std::string_view name) {
    return std::ranges::find_if(columns, [&](const ColumnUse& use) {
      return use.meaning == Meaning::token_index && !use.column->ragged && use.column->name == name;
    });
  };
  const auto start = find("start_positions");
  const auto end = find("end_positions");
  if (start == columns.end() || end == columns.end() || start->column->count != end->column->count) return;
  sources.answer_start = static_cast<ColumnId>(start - columns.begin());
  sources.answer_end = static_cast<ColumnId>(end - columns.begin());
}

// One number for each example, whatever the column's shards.
template <class Exec>
const u32* read_prefixes(Exec& exec, Collator& collator, const std::string& name) {
  const CorpusData& corpus = *collator.corpus;
  const ColumnData& column = corpus.at(name, "split_prefix");
  if (column.ragged || !column.trailing_shape.empty() || !is_integer(column.dtype()))
    refuse("split_prefix names '", name, "', which must be one integer for each example");
  for (const i64 value : {column.least, column.greatest})
    require_within(text("a value of split_prefix's column '", name, "'"), value, 0, kMaxCells);
  u32* prefixes = collator.storage.keep(allocate<u32>(exec, corpus.size));
  for_each_shard(corpus, [&](std::size_t shard, u32 first, i64 count) {
    convert_values(exec, values_of(column, shard).from(first), count, prefixes + first, DType::uint32);
  });
  return prefixes;
}

// The objective finds its target's tokens under the name `labels`, though they are the inputs' own.
inline void add_target(CorpusData& corpus) {
  const auto ids = std::ranges::find_if(corpus.columns, is_sequence<ColumnData>);
  for (const ColumnData& column : corpus.columns) {
    if (is_labels(corpus, column))
      refuse("SpanCorruption makes its own labels; leave '", column.name, "' out with select or columns=");
  }
  if (ids == corpus.columns.end() || has_frames(*ids))
    refuse("SpanCorruption needs a sequence of token ids, but the corpus has ", list_names(corpus.columns));
  ColumnData target = *ids;
  target.name = "labels";
  target.declared.reset();
  corpus.columns.push_back(std::move(target));
}

// The index takes a pass over all tokens, so a corpus that is streamed does without it.
template <class Exec>
void add_sources(Exec& exec, Collator& collator, bool streamed) {
  const CorpusData& corpus = *collator.corpus;
  const Contents& contents = *collator.contents;
  Sources& sources = collator.sources;
  sources.column_count = static_cast<ColumnId>(contents.columns.size());
  sources.shard_count = static_cast<u32>(corpus.shard_starts.size());
  sources.indexed_column = contents.indexed_column;
  sources.word_starts = contents.word_starts;
  sources.sequences.corruption = contents.corruption;
  pair_answers(sources, contents.columns);
  std::vector<Values> columns;
  for (u32 shard = 0; shard < sources.shard_count; ++shard) {
    for (const ColumnUse& use : contents.columns) columns.push_back(values_of(*use.column, shard));
  }
  for (u32 i = 0; i < sources.column_count; ++i) {
    sources.columns[i] = columns[i];
    if (contents.columns[i].column->ragged) sources.ragged_columns |= u64{1} << i;
  }
  if (corpus.sharded()) {
    std::vector<u32> starts = corpus.shard_starts;
    starts.push_back(static_cast<u32>(corpus.size));
    sources.shard_starts = collator.storage.keep(upload(exec, starts));
    sources.shard_columns = collator.storage.keep(upload(exec, columns));
  }
  if (sources.indexed_column == kNoColumn) return;

  sources.special = {collator.storage.keep(send(exec, contents.special_ids)),
                     static_cast<u32>(contents.special_ids.size())};
  if (streamed) return;
  const i64 tokens = contents.columns[sources.indexed_column].column->count;
  const Array<u32> bits = allocate<u32>(exec, TokenIndex::words_for(tokens), "the index of special tokens");
  const Array<u32> counts = allocate<u32>(exec, bits.size(), "the index of special tokens");
  exec.for_each(
      bits.size(),
      IndexTokens{columns[sources.indexed_column], tokens, sources.special, bits.data(), counts.data(),
                  sources.word_starts != kNoColumn ? columns[sources.word_starts] : Values{}});
  exec.scan(counts);
  sources.ordinary = {collator.storage.keep(bits), collator.storage.keep(counts)};
}

template <std::size_t kIndex = 0, class Visit>
void with_objective_type(std::size_t index, const Visit& visit) {
  if constexpr (kIndex < std::variant_size_v<AnyObjective>) {
    if (index != kIndex) return with_objective_type<kIndex + 1>(index, visit);
    visit(std::type_identity<std::variant_alternative_t<kIndex, AnyObjective>>{});
  }
}

// Works out what batches hold, and leaves the sources empty. It reads the corpus's offsets, but no values.
template <class Exec>
Collator outline_collator(Exec& exec, CorpusData corpus, const PlanOptions& plan,
                          const CollateOptions& options, const ObjectiveChoice& choice) {
  const auto shaped = std::make_shared<CorpusData>(std::move(corpus));
  Collator collator{shaped};
  with_objective_type(choice.options.index(), [&]<class Objective>(std::type_identity<Objective> /*type*/) {
    if (Objective::kMakesTarget) add_target(*shaped);
    shape_labels(exec, *shaped, Objective::kLabelsAreTarget);
    collator.schema = make_schema(
        *collator.corpus, Objective::kLabelsAreTarget,
        [&](const auto& column, const auto& ids) { refuse_different_lengths(exec, *shaped, column, ids); });
    collator.schema.makes_target = Objective::kMakesTarget;
    OutputList outputs(collator.schema, options, plan);
    collator.objective = Objective(std::get<typename Objective::Options>(choice.options), outputs);
    collator.contents = std::make_shared<const Contents>(std::move(outputs).finish());
  });
  collator.warnings = collator.contents->warnings;
  return collator;
}

// Of `plan`, only the layout and the limits on length count. Throws std::invalid_argument if the options do
// not suit the corpus or each other.
template <class Exec>
Collator make_collator(Exec& exec, const CorpusData& corpus, const PlanOptions& plan,
                       const CollateOptions& options, const ObjectiveChoice& choice, bool streamed) {
  Collator collator = outline_collator(exec, corpus, plan, options, choice);
  collator.sources.guarded = collator.corpus->if_mapped();
  exec.guard_reads(collator.sources.guarded);
  const std::vector<TokenRanges> ranges = find_token_ranges(exec, collator.schema, collator.storage);
  collator.sources.sequences = make_sequences(collator.schema, ranges, plan);
  if (const auto* name = std::get_if<std::string>(&plan.split_prefix))
    collator.sources.sequences.repeats.prefixes = read_prefixes(exec, collator, *name);
  warn_of_stray_columns(exec, collator.schema, ranges, collator.warnings);
  add_sources(exec, collator, streamed);
  return collator;
}

// Each backend has its own `collate_tuned`, and `collate_any` for what that cannot write.
template <class Exec>
void collate(Exec& exec, const Collator& collator, const CollateTask& task) {
  const auto stage = exec.stage("snugbatch collate");
  exec.guard_reads(task.sources.guarded);
  const Contents& contents = *collator.contents;
  const bool is_tuned =
      !contents.needs_plain_collator &&
      std::visit([](const auto& objective) { return objective.kHasFastPath; }, collator.objective);
  if (!collator.plain) {
    if (is_tuned && !contents.has_frames) return collate_tuned(exec, task, collator.objective);
    return collate_any(exec, task, collator.objective, is_tuned);
  }
  std::visit([&](const auto& objective) { collate_plainly(exec, task, objective); }, collator.objective);
  for (u32 i = 0; i < task.sources.sequences.count; ++i) {
    for (u32 k = task.outputs.ranges[i].first_frames; k < task.outputs.ranges[i].first; ++k)
      write_frames_plainly(exec, task, i, k);
  }
}

}  // namespace snugbatch::detail

// Joins corpora without touching their values: only the offsets are written anew.
#pragma once

#include <algorithm>
#include <map>

#include "corpus/ingest.hpp"

namespace snugbatch::detail {

struct ShiftOffset {
  const i64* from;
  i64 shift;
  i64* to;
  SNUG_HD void operator()(i64 i) const { to[i] = from[i] + shift; }
};

inline void append_shards(ColumnData& whole, const ColumnData& part) {
  for (Shard shard : part.shards) {
    shard.first += whole.count;
    whole.shards.push_back(shard);
  }
  if (part.count == 0) return;
  whole.least = whole.count == 0 ? part.least : std::min(whole.least, part.least);
  whole.greatest = whole.count == 0 ? part.greatest : std::max(whole.greatest, part.greatest);
  whole.values_checksum.plain += part.values_checksum.plain;
  whole.values_checksum.weighted +=
      part.values_checksum.weighted + (part.values_checksum.plain * static_cast<u64>(whole.count));
  whole.count += part.count;
}

// The column of that name in each corpus.
inline std::vector<const ColumnData*> matching_columns(const std::vector<const CorpusData*>& corpora,
                                                       const ColumnData& first) {
  std::vector<const ColumnData*> parts;
  for (const CorpusData* corpus : corpora) {
    const ColumnData* part = corpus->find(first.name);
    if (part == nullptr || corpus->columns.size() != corpora.front()->columns.size()) {
      refuse("concat needs the same columns, but corpus 0 has ", list_names(corpora.front()->columns),
             " and corpus ", parts.size(), " has ", list_names(corpus->columns));
    }
    if (describe_kind(*part) != describe_kind(first)) {
      refuse("concat found '", first.name, "' to be ", describe_kind(first), " in corpus 0 but ",
             describe_kind(*part), " in corpus ", parts.size(),
             part->ragged != first.ragged ? "; if its rows only happen to have one length, declare its role"
                                          : "");
    }
    parts.push_back(part);
  }
  return parts;
}

// A role that one corpus declares holds for all, so that folders from before and after it was declared join.
inline std::optional<Role> common_role(const std::vector<const ColumnData*>& parts) {
  std::optional<Role> role;
  for (std::size_t i = 0; i < parts.size(); ++i) {
    const std::optional<Role> own = parts[i]->role_is_inferred ? std::nullopt : parts[i]->declared;
    if (role && own && own != role) {
      refuse("concat found '", parts[i]->name, "' to have the role ", name_of(*own), " in corpus ", i,
             " but ", name_of(*role), " in an earlier one; give them one role with with_roles");
    }
    if (own) role = own;
  }
  return role;
}

inline std::string common_label_names(const std::vector<const CorpusData*>& corpora) {
  const auto shown = [](const std::string& names) { return names.empty() ? "none" : names.substr(0, 200); };
  for (std::size_t i = 1; i < corpora.size(); ++i) {
    if (corpora[i]->label_names == corpora[0]->label_names) continue;
    refuse(
        "concat needs the same label_names, or equal labels would mean different things, but corpus 0 has ",
        shown(corpora[0]->label_names), " and corpus ", i, " has ", shown(corpora[i]->label_names));
  }
  return corpora[0]->label_names;
}

template <class Exec>
CheckedOffsets join_offsets(Exec& exec, const std::vector<const CorpusData*>& corpora,
                            const std::vector<const ColumnData*>& parts, i64 examples) {
  const Array<i64> offsets = allocate<i64>(exec, examples + 1, "the corpus's offsets");
  i64* next = offsets.data();
  i64 value = 0;
  for (std::size_t i = 0; i < parts.size(); ++i) {
    exec.for_each(corpora[i]->size + 1, ShiftOffset{offsets_of(*parts[i]), value, next});
    next += corpora[i]->size;
    value += parts[i]->entries();
  }
  return with_checksum(exec, offsets.buffer, examples);
}

// Empty unless every part's offsets came from a file, and are on the host.
inline std::string identity_of(const std::vector<const CorpusData*>& corpora,
                               const std::vector<const ColumnData*>& parts) {
  std::string identity;
  for (std::size_t i = 0; i < parts.size(); ++i) {
    if (corpora[i]->device.cuda || parts[i]->offsets_identity.empty()) return {};
    identity += text(i > 0 ? ", then " : "", parts[i]->offsets_identity);
  }
  return identity;
}

template <class Exec>
CorpusData join_as_shards(Exec& exec, const std::vector<const CorpusData*>& corpora) {
  CorpusData whole{.device = exec.runtime().device(), .shard_starts = {}, .cache = corpora.front()->cache};
  for (const CorpusData* corpus : corpora) {
    for (const u32 start : corpus->shard_starts)
      whole.shard_starts.push_back(static_cast<u32>(whole.size) + start);
    whole.size += corpus->size;
    require_within("the number of examples", whole.size, 0, kMaxExamples);
  }
  // Columns that shared their offsets in every part share them in the whole.
  std::map<std::vector<const void*>, CheckedOffsets> joined_offsets;
  for (const ColumnData& first : corpora.front()->columns) {
    const std::vector<const ColumnData*> parts = matching_columns(corpora, first);
    ColumnData column{.name = first.name, .ragged = first.ragged, .trailing_shape = first.trailing_shape};
    column.declared = common_role(parts);
    std::vector<const void*> sources;
    for (const ColumnData* part : parts) {
      append_shards(column, *part);
      sources.push_back(part->offsets.data);
    }
    if (column.ragged) {
      const auto [entry, fresh] = joined_offsets.try_emplace(sources);
      const auto join = [&] { return join_offsets(exec, corpora, parts, whole.size); };
      column.offsets_identity = identity_of(corpora, parts);
      if (fresh)
        entry->second =
            recall_or_make_offsets(whole.cache.get(), column.offsets_identity, column.entries(), join);
      column.offsets = entry->second.buffer;
      column.offsets_checksum = entry->second.checksum;
    }
    whole.columns.push_back(std::move(column));
  }
  whole.label_names = common_label_names(corpora);
  declare_audio(whole, /*also_padded=*/false);
  check_roles(whole);
  return whole;
}

}  // namespace snugbatch::detail

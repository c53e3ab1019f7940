// Checks raw columns where they lie, and stores them narrow.
#pragma once

#include <algorithm>
#include <cstring>
#include <functional>
#include <numeric>
#include <optional>
#include <vector>

#include "common/errors.hpp"
#include "common/executor.hpp"
#include "corpus/checks.hpp"
#include "snugbatch/detail/cached_offsets.hpp"

namespace snugbatch::detail {

struct ReadValue {
  Values values;
  SNUG_HD i64 operator()(i64 i) const { return values[i]; }
};

struct FindValueOutside {
  Values values;
  i64 least;
  i64 greatest;
  SNUG_HD i64 operator()(i64 i) const { return values[i] < least || values[i] > greatest ? i : kNotFound; }
};

struct ConvertValue {
  Values from;
  void* to;
  DType dtype;
  SNUG_HD void operator()(i64 i) const { store_value(to, dtype, i, from[i]); }
};

struct CopyLengthsForScan {
  Values lengths;
  i64 examples;
  i64* offsets;
  SNUG_HD void operator()(i64 i) const { offsets[i] = i < examples ? lengths[i] : 0; }
};

struct FindBadOffset {
  const i64* offsets;
  i64 values;
  SNUG_HD i64 operator()(i64 i) const {
    const i64 begin = offsets[i];
    const i64 end = offsets[i + 1];
    return begin < 0 || end < begin || end > values || end - begin > kMaxStoredLength ? i : kNotFound;
  }
};

struct FindExampleHolding {
  const i64* offsets;
  i64 value_index;
  SNUG_HD i64 operator()(i64 i) const { return offsets[i + 1] > value_index ? i : kNotFound; }
};

struct FindDifferentLength {
  const i64* a;
  const i64* b;
  SNUG_HD i64 operator()(i64 i) const { return a[i + 1] != b[i + 1] ? i : kNotFound; }
};

// These two touch every token, so CpuExec has vectorised overloads.
template <class Exec>
Summary value_range(Exec& exec, Values values, i64 count) {
  return exec.summarise(count, ReadValue{values});
}

template <class Exec>
void convert_values(Exec& exec, Values from, i64 count, void* to, DType dtype) {
  exec.for_each(count, ConvertValue{from, to, dtype});
}

template <class Exec>
i64 download_value(Exec& exec, Values values, i64 index) {
  const Array<i64> wide = allocate<i64>(exec, 1);
  convert_values(exec, values.from(index), 1, wide.data(), DType::int64);
  return download_one(exec, wide.data());
}

template <class Exec>
i64 download_length(Exec& exec, const i64* offsets, i64 example) {
  const std::vector<i64> ends = download(exec, offsets + example, 2);
  return ends[1] - ends[0];
}

template <class Exec>
Buffer offsets_from_lengths(Exec& exec, const RawArray& raw, const std::string& what) {
  const Values lengths = values_of(raw);
  const i64 examples = raw.shape.front();
  if (const auto bad = find_least(exec, examples, FindValueOutside{lengths, 0, kMaxStoredLength})) {
    refuse("example ", *bad, " has length ", download_value(exec, lengths, *bad), " in ", what,
           ", but lengths must be from 0 to ", kMaxStoredLength);
  }
  const Array<i64> offsets = allocate<i64>(exec, examples + 1, "the corpus's offsets");
  exec.for_each(examples + 1, CopyLengthsForScan{lengths, examples, offsets.data()});
  exec.scan(offsets);
  return offsets.buffer;
}

template <class Exec>
Buffer checked_offsets(Exec& exec, const RawArray& raw, i64 values, const std::string& what) {
  const i64 examples = raw.shape.front() - 1;
  // Always a copy: offsets decide where we read and write, and a mapped file can change after the check.
  const Array<i64> offsets = allocate<i64>(exec, examples + 1, "the corpus's offsets");
  convert_values(exec, values_of(raw), examples + 1, offsets.data(), DType::int64);
  if (const i64 first = download_one(exec, offsets.data()); first != 0) {
    refuse("the offsets of ", what, " start at ", first, " but must start at 0");
  }
  if (const auto bad = find_least(exec, examples, FindBadOffset{offsets.data(), values})) {
    const std::vector<i64> ends = download(exec, offsets.data() + *bad, 2);
    if (ends[1] < ends[0]) {
      refuse("the offsets of ", what, " fall from ", ends[0], " to ", ends[1], " at example ", *bad);
    }
    if (ends[1] > values) {
      refuse("the offsets of ", what, " overrun its ", values, " values: example ", *bad, " ends at ",
             ends[1]);
    }
    refuse("example ", *bad, " has ", ends[1] - ends[0], " values in ", what, ", above the limit of ",
           kMaxStoredLength);
  }
  return offsets.buffer;
}

template <class Exec>
CheckedOffsets with_checksum(Exec& exec, const Buffer& offsets, i64 examples) {
  const Summary summary = value_range(exec, Values{offsets.data, DType::int64}, examples + 1);
  return {offsets, {summary.sum, summary.weighted_sum}};
}

// Makes the column ragged. If another column of the corpus has equal offsets, it shares those.
template <class Exec>
void set_offsets(Exec& exec, const CorpusData& corpus, ColumnData& column, const CheckedOffsets& checked) {
  const Buffer& offsets = checked.buffer;
  const Checksum checksum = checked.checksum;
  const auto equal = std::ranges::find_if(corpus.columns, [&](const ColumnData& other) {
    return other.ragged && other.offsets_checksum == checksum &&
           !find_least(exec, corpus.size,
                       FindDifferentLength{static_cast<const i64*>(offsets.data), offsets_of(other)});
  });
  column.offsets = equal == corpus.columns.end() ? offsets : equal->offsets;
  column.offsets_checksum = checksum;
  column.ragged = true;
}

template <class Exec>
Buffer ingest_offsets(Exec& exec, const RawColumn& raw, const RawArray& bounds, const CorpusData& corpus) {
  const i64 values = raw.values.shape.front();
  Buffer buffer = raw.bounds_are_lengths ? offsets_from_lengths(exec, bounds, describe(raw))
                                         : checked_offsets(exec, bounds, values, describe(raw));
  const auto* offsets = static_cast<const i64*>(buffer.data);
  if (const i64 end = download_one(exec, offsets + corpus.size); end != values) {
    refuse(raw.bounds_are_lengths ? "the lengths of " : "the offsets of ", describe(raw),
           raw.bounds_are_lengths ? " add up to " : " end at ", end, " but it has ", values, " values");
  }
  return buffer;
}

// A uint64 beyond int64 reads as negative too.
template <class Exec>
[[noreturn]] void refuse_negative_value(Exec& exec, const RawColumn& raw, const ColumnData& column,
                                        i64 examples) {
  const Values values = values_of(raw.values);
  const i64 index = exec.summarise(column.count, FindValueOutside{values, 0, kNotFound}).least;
  const i64 value = download_value(exec, values, index);
  const i64 example =
      column.ragged
          ? exec.summarise(examples, FindExampleHolding{offsets_of(column), index / column.entry_size()})
                .least
          : index / (column.count / examples);
  if (raw.values.dtype == DType::uint64) {
    refuse("example ", example, " has ", static_cast<u64>(value), " in ", describe(raw), ", beyond int64");
  }
  refuse("example ", example, " has the negative token id ", value, " in ", describe(raw));
}

template <class Exec>
Summary scan_values(Exec& exec, const RawArray& array, i64 count, const ScanCache* cache) {
  if (cache == nullptr || array.identity.empty()) return value_range(exec, values_of(array), count);
  const std::string key = text("summary of ", count, " ", name_of(array.dtype), " in ", array.identity);
  Summary summary;
  if (const auto found = cache->find(key); found && found->size() == sizeof(summary)) {
    std::memcpy(&summary, found->data(), sizeof(summary));
    return summary;
  }
  summary = value_range(exec, values_of(array), count);
  cache->store(key, std::as_bytes(std::span(&summary, 1)));
  return summary;
}

// Checks and copies the offsets. The values stay the caller's, and are not read.
template <class Exec>
ColumnData borrow_column(Exec& exec, const RawColumn& raw, const CorpusData& corpus) {
  const std::vector<i64>& shape = raw.values.shape;
  const i64 count = std::accumulate(shape.begin(), shape.end(), i64{1}, std::multiplies<>());
  ColumnData column{.name = raw.name,
                    .trailing_shape = {shape.begin() + 1, shape.end()},
                    .count = count,
                    .declared = raw.declared};
  column.shards.push_back({raw.values.memory, raw.values.dtype, 0, count});
  if (!raw.bounds) return column;
  const RawArray& bounds = *raw.bounds;
  column.offsets_identity = bounds.identity;
  const auto check = [&] {
    return with_checksum(exec, ingest_offsets(exec, raw, bounds, corpus), corpus.size);
  };
  set_offsets(exec, corpus, column,
              recall_or_make_offsets(corpus.cache.get(), bounds.identity, shape.front(), check));
  return column;
}

// Finds the column's range and checksum.
template <class Exec>
void scan_column(Exec& exec, const RawColumn& raw, const CorpusData& corpus, ColumnData& column) {
  if (column.count == 0) return;
  const Summary summary = scan_values(exec, raw.values, column.count, corpus.cache.get());
  column.least = summary.least;
  column.greatest = summary.greatest;
  column.values_checksum = {summary.sum, summary.weighted_sum};
  if (column.least < 0 && (column.dtype() == DType::uint64 || is_named_as_ids(column)))
    refuse_negative_value(exec, raw, column, corpus.size);
}

template <class Exec>
ColumnData ingest_column(Exec& exec, const RawColumn& raw, const CorpusData& corpus) {
  ColumnData column = borrow_column(exec, raw, corpus);
  scan_column(exec, raw, corpus, column);
  Shard& shard = column.shards.front();
  const i64 count = column.count;
  shard.mapped = raw.values.immutable;
  if (shard.mapped) return column;
  shard.dtype = narrowest_type(column);
  shard.values = exec.allocate(bytes_of(count, shard.dtype), describe(raw));
  convert_values(exec, values_of(raw.values), count, shard.values.data, shard.dtype);
  return column;
}

// `declare_roles` must follow.
template <class Exec>
CorpusData ingest_corpus(Exec& exec, const std::vector<RawColumn>& columns,
                         const std::shared_ptr<const ScanCache>& cache) {
  const auto stage = exec.stage("snugbatch corpus");
  CorpusData corpus{.device = exec.runtime().device(), .size = check_shapes(columns), .cache = cache};
  if (std::ranges::any_of(columns, [](const RawColumn& raw) { return raw.values.immutable; }))
    exec.guard_reads(&corpus);
  for (const RawColumn& raw : columns) corpus.columns.push_back(ingest_column(exec, raw, corpus));
  return corpus;
}

// A corpus whose `input_ids` have lengths but no values, which is enough to plan from.
template <class Exec>
CorpusData ingest_lengths(Exec& exec, const RawArray& lengths) {
  CorpusData corpus{.device = exec.runtime().device(), .size = integer_vector_size(lengths, "lengths")};
  corpus.only_lengths = true;
  require_within("the number of lengths", corpus.size, 0, kMaxExamples);
  corpus.columns.push_back(
      {std::string(kIds), /*ragged=*/true, {Shard{}}, offsets_from_lengths(exec, lengths, "lengths")});
  corpus.columns.front().offsets_checksum =
      with_checksum(exec, corpus.columns.front().offsets, corpus.size).checksum;
  return corpus;
}

// For two ragged columns that do not share their offsets.
template <class Exec>
void refuse_different_lengths(Exec& exec, const CorpusData& corpus, const ColumnData& column,
                              const ColumnData& sequence) {
  constexpr std::string_view kLabelsAdvice =
      ". Targets with lengths of their own need a Loader with the Seq2Seq objective, and a vector of labels "
      "the role per_example; tags of words must first be aligned to the tokens, with -100 for the rest";
  const i64 example =
      exec.summarise(corpus.size, FindDifferentLength{offsets_of(column), offsets_of(sequence)}).least;
  refuse("example ", example, " has ", download_length(exec, offsets_of(column), example), " values in '",
         column.name, "' but ", download_length(exec, offsets_of(sequence), example), " in '", sequence.name,
         "', whose lengths it must have", is_labels(corpus, column) ? kLabelsAdvice : "");
}

}  // namespace snugbatch::detail

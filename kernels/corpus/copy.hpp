// Copies a corpus within a device or between devices. A copy is narrow, and has one shard.
#pragma once

#include <algorithm>
#include <map>

#include "common/threads.hpp"
#include "corpus/ingest.hpp"
#include "corpus/read_guard.hpp"

namespace snugbatch::detail {

// `copy(values, count, to, dtype)` moves one array. Columns that shared their offsets still share them.
template <class Copy>
CorpusData copy_columns(const CorpusData& from, Runtime& target, const Copy& copy) {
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

template <class Exec>
CorpusData merge_shards(Exec& exec, const CorpusData& corpus) {
  exec.guard_reads(corpus.if_mapped());
  return copy_columns(corpus, exec.runtime(), [&](Values values, i64 count, u8* to, DType dtype) {
    convert_values(exec, values, count, to, dtype);
    exec.wait();
  });
}

// A corpus on a GPU is narrow already.
template <class Exec>
CorpusData download_corpus(Exec& gpu, const CorpusData& corpus, Runtime& host) {
  return copy_columns(corpus, host, [&](Values values, i64 count, u8* to, DType dtype) {
    gpu.copy(to, values.data, bytes_of(count, dtype));
  });
}

// Goes through the two halves of a small pinned buffer. The host narrows values into one half while the
// other is copied, and so never holds a second copy of a column.
template <class Exec>
CorpusData upload_corpus(Exec& gpu, const CorpusData& corpus) {
  constexpr i64 kValuesWorthAThread = i64{1} << 20;
  const i64 half_bytes = std::clamp<i64>(round_up<i64>(corpus.narrowed_bytes(), 8), 8, i64{16} << 20);
  const Buffer pinned = gpu.runtime().allocate_pinned(static_cast<std::size_t>(2 * half_bytes));
  i64 copies = 0;
  const auto upload_array = [&](Values values, i64 count, u8* to, DType dtype) {
    const i64 step = half_bytes / static_cast<i64>(size_of(dtype));
    for (i64 done = 0; done < count; done += step) {
      const i64 now = std::min(step, count - done);
      u8* const narrow = static_cast<u8*>(pinned.data) + (copies++ % 2 * half_bytes);
      const i64 threads = std::clamp<i64>(now / kValuesWorthAThread, 1, std::max(gpu.runtime().threads(), 1));
      in_slices(now, threads, [&](i64 /*slice*/, i64 begin, i64 end) {
        read_guarded(corpus.if_mapped(), [&] {
          convert_on_host(values.from(done + begin), end - begin, narrow + bytes_of(begin, dtype), dtype);
        });
      });
      gpu.wait();  // For the other half, which is filled next.
      gpu.start_copy(to + bytes_of(done, dtype), narrow, bytes_of(now, dtype));
    }
  };
  try {
    CorpusData copy = copy_columns(corpus, gpu.runtime(), upload_array);
    gpu.wait();
    return copy;
  } catch (...) {
    gpu.wait();  // A copy may still be reading the pinned buffer.
    throw;
  }
}

}  // namespace snugbatch::detail

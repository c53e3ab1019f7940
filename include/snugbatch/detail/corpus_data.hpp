// The corpus as the core holds it, and the ways to make one.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "snugbatch/detail/dtype.hpp"
#include "snugbatch/detail/runtime.hpp"

namespace snugbatch::detail {

/// A contiguous array that has not been checked yet.
struct RawArray {
  DType dtype = DType::int64;
  std::vector<std::int64_t> shape{};
  Buffer memory{};
  bool immutable = false;  ///< Nobody can write to it, so a corpus may keep it instead of a copy.
};

struct RawColumn {
  std::string name{};
  RawArray values{};
  std::optional<RawArray> bounds{};  ///< Offsets or lengths, if the column is ragged.
  bool bounds_are_lengths = false;
  std::string file{};  ///< For messages, if it came from one.
};

struct ColumnData {
  std::string name{};
  DType dtype = DType::int64;
  bool ragged = false;
  Buffer values{};
  Buffer offsets{};  ///< int64. Columns of equal lengths share one buffer, which is how they are recognised.
  std::vector<std::int64_t> trailing_shape{};
  std::int64_t count = 0;  ///< Of values.
  std::int64_t least = 0;  ///< Integers and booleans only.
  std::int64_t greatest = 0;
};

struct CorpusData {
  Device device{};
  std::int64_t size = 0;
  std::vector<ColumnData> columns{};

  [[nodiscard]] const ColumnData* find(std::string_view name) const;
  /// As `find`, but throws std::invalid_argument. `asker` is the option or function that named the column.
  [[nodiscard]] const ColumnData& at(std::string_view name, std::string_view asker) const;
  [[nodiscard]] std::int64_t bytes() const;
  void share_with_stream(Runtime& runtime) const;
};

/// Checks and narrows columns that lie on the runtime's device. Waits for the stream.
CorpusData make_corpus(const std::vector<RawColumn>& columns, Runtime& runtime);

/// A corpus whose `input_ids` have lengths but no values: enough to plan from.
CorpusData make_corpus_of_lengths(const RawArray& lengths, Runtime& runtime);

CorpusData upload_corpus(const CorpusData& on_host, Runtime& gpu);
CorpusData download_corpus(const CorpusData& on_gpu, Runtime& gpu, Runtime& host);

CorpusData select_columns(const CorpusData& corpus, const std::vector<std::string>& names);
CorpusData rename_columns(const CorpusData& corpus, const std::map<std::string, std::string>& names);

/// One int64 for each example.
Buffer column_lengths(const CorpusData& corpus, std::string_view name, Runtime& runtime);

}  // namespace snugbatch::detail

// The corpus as the core holds it, and the ways to make one.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "snugbatch/detail/dtype.hpp"
#include "snugbatch/detail/runtime.hpp"
#include "snugbatch/detail/scan_cache.hpp"
#include "snugbatch/role.hpp"

namespace snugbatch::detail {

/// A contiguous array that has not been checked yet.
struct RawArray {
  DType dtype = DType::int64;
  std::vector<std::int64_t> shape{};
  Buffer memory{};
  bool immutable = false;  ///< Nobody should write to it, so a corpus may keep values without a copy.
  std::string identity{};  ///< Changes if its file does. Empty: scans of it are not cached.
};

struct RawColumn {
  std::string name{};
  RawArray values{};
  std::optional<RawArray> bounds{};  ///< Offsets or lengths, if the column is ragged.
  bool bounds_are_lengths = false;
  std::int64_t width = 0;  ///< If it is ragged, but came as a matrix. Without rows, offsets cannot show it.
  std::string file{};      ///< For messages, if it came from one.
  std::optional<Role> declared{};
};

/// Sums of values, and of values times their index, modulo 2^64. Shards' sums give the column's.
struct Checksum {
  std::uint64_t plain = 0;
  std::uint64_t weighted = 0;

  friend bool operator==(const Checksum&, const Checksum&) = default;
};

/// Consecutive values of a column.
struct Shard {
  Buffer values{};
  DType dtype = DType::int64;
  std::int64_t first = 0;
  std::int64_t count = 0;
  bool mapped = false;  ///< From a file, so reading it may wait for a disk, or fail.
};

struct ColumnData {
  std::string name{};
  bool ragged = false;
  std::vector<Shard> shards{};  ///< One, except on the host after `concat_corpora`.
  Buffer offsets{};  ///< int64. Columns of equal lengths share one buffer, which is how they are recognised.
  std::vector<std::int64_t> trailing_shape{};
  std::int64_t count = 0;  ///< Of values.
  std::int64_t least = 0;  ///< For floats, these two are of their bits.
  std::int64_t greatest = 0;
  Checksum values_checksum{};
  Checksum offsets_checksum{};
  std::string offsets_identity{};  ///< As a RawArray's.
  std::optional<Role> declared{};
  bool role_is_inferred = false;  ///< From the names, so it is not stored, and follows a rename.

  /// Shards differ at most in the width of their integers.
  [[nodiscard]] DType dtype() const { return shards.front().dtype; }
  /// The product of `trailing_shape`, or a number beyond every limit.
  [[nodiscard]] std::int64_t entry_size() const;
  /// Of a ragged column: its tokens or frames, which its offsets count.
  [[nodiscard]] std::int64_t entries() const { return count / entry_size(); }
};

/// Consecutive examples that have a name, by which a loader can weigh them.
struct NamedSource {
  std::string name{};
  std::int64_t size = 0;
};

struct CorpusData {
  Device device{};
  std::int64_t size = 0;
  std::vector<ColumnData> columns{};
  std::vector<std::uint32_t> shard_starts{0};  ///< The first example of each shard.
  bool only_lengths = false;                   ///< It has no values, so it can be planned but not collated.
  std::shared_ptr<const ScanCache> cache{};
  std::string label_names{};  ///< JSON, which the core only keeps with the labels. Empty if they have none.
  std::vector<NamedSource> sources{};  ///< In order. Empty, or they have every example.

  [[nodiscard]] bool sharded() const { return shard_starts.size() > 1; }
  [[nodiscard]] std::vector<std::string> names() const;
  [[nodiscard]] Roles roles() const;  ///< Of every column, declared or not.
  /// This corpus if some of it is mapped from a file, and null otherwise.
  [[nodiscard]] const CorpusData* if_mapped() const;
  [[nodiscard]] const ColumnData* find(std::string_view name) const;
  /// As `find`, but throws std::invalid_argument. `asker` is the option or function that named the column.
  [[nodiscard]] const ColumnData& at(std::string_view name, std::string_view asker) const;
  /// The least and the greatest value. Throws std::invalid_argument for a column of floats.
  [[nodiscard]] std::pair<std::int64_t, std::int64_t> value_range(std::string_view name) const;
  [[nodiscard]] std::int64_t bytes() const;
  [[nodiscard]] std::int64_t narrowed_bytes() const;  ///< What a copy takes, such as on a GPU.
  void share_with_stream(Runtime& runtime) const;
};

/// Such as "ragged integers" or "per-example float32 x 3".
std::string describe_kind(const ColumnData& column);

/// For a ColumnData or a RawColumn.
template <class Column>
bool is_sequence(const Column& column) {
  return column.declared ? column.declared == Role::sequence : column.name.ends_with("input_ids");
}

/// Whether the column must hold token ids. A declared sequence may hold any numbers, or vectors of them.
template <class Column>
bool is_named_as_ids(const Column& column) {
  return !column.declared && is_sequence(column);
}

std::string_view name_of(Role role);
/// Throws std::invalid_argument, which starts with `where`, for a word that is no role.
Role role_named(std::string_view name, std::string_view where);
/// The role that people often mean by this name, though a loader does not assume it.
std::optional<Role> role_suggested_by(std::string_view name);

/// Throws std::invalid_argument if `roles` names none of the columns.
void declare(std::vector<RawColumn>& columns, const Roles& roles);

/// Checks and narrows columns that lie on the runtime's device. Waits for the stream.
CorpusData make_corpus(const std::vector<RawColumn>& columns, Runtime& runtime,
                       const std::shared_ptr<const ScanCache>& cache = {});

CorpusData make_corpus_of_lengths(const RawArray& lengths, Runtime& runtime);

/// The corpus on `device`, in one shard. Nothing is copied if it is there in one shard already.
CorpusData copy_corpus(CorpusData corpus, Device device, const MakeRuntime& runtime_for);

CorpusData concat_corpora(const std::vector<const CorpusData*>& corpora, const MakeRuntime& runtime_for);
/// Throws std::invalid_argument for a name that is empty or comes twice, or for sizes that miss the corpus's.
CorpusData with_sources(CorpusData corpus, std::vector<NamedSource> sources);
CorpusData select_columns(const CorpusData& corpus, const std::vector<std::string>& names);
/// A warning for each mask with zeros that `select_columns` left out because its lengths are not its
/// sequence's. That is no error, since the mask may belong to another column.
std::vector<std::string> warn_of_lost_masks(const CorpusData& corpus, const CorpusData& selected);
CorpusData rename_columns(const CorpusData& corpus, const std::map<std::string, std::string>& names);
CorpusData with_roles(const CorpusData& corpus, const Roles& roles, const MakeRuntime& runtime_for);

/// One int64 for each example. A sequence's padding is left out.
Buffer column_lengths(const CorpusData& corpus, std::string_view name, Runtime& runtime);

}  // namespace snugbatch::detail

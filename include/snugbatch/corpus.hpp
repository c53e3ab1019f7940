#pragma once

#include <ATen/core/Tensor.h>

#include <algorithm>
#include <cstdint>

#include <initializer_list>
#include <map>
#include <memory>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "snugbatch/role.hpp"

namespace snugbatch {

namespace detail {
struct CorpusData;
struct Access;

at::Tensor host_vector(std::size_t size, at::ScalarType dtype);

/// Torch names one 64-bit integer type, where C++ has both `long` and `long long`.
template <class T>
using TorchElement =
    std::conditional_t<std::is_integral_v<T> && sizeof(T) == 8,
                       std::conditional_t<std::is_signed_v<T>, std::int64_t, std::uint64_t>, T>;
}  // namespace detail

/// A named column on its way into a corpus. The corpus copies it, and checks it then.
class Column {
 public:
  /// Ragged: one vector for each example.
  template <class T>
    requires std::is_arithmetic_v<T>
  Column(std::string name, const std::vector<std::vector<T>>& rows)
      : name_(std::move(name)), bounds_(detail::host_vector(rows.size() + 1, at::kLong)) {
    using Element = detail::TorchElement<T>;
    auto* offsets = static_cast<std::int64_t*>(bounds_.data_ptr());
    offsets[0] = 0;
    for (std::size_t i = 0; i < rows.size(); ++i) offsets[i + 1] = offsets[i] + std::ssize(rows[i]);
    values_ = detail::host_vector(static_cast<std::size_t>(offsets[rows.size()]),
                                  c10::CppTypeToScalarType<Element>::value);
    auto* next = static_cast<Element*>(values_.data_ptr());
    for (const auto& row : rows) next = std::copy(row.begin(), row.end(), next);
  }

  /// Per example: one number each.
  template <class T>
    requires std::is_arithmetic_v<T>
  Column(std::string name, const std::vector<T>& values)
      : name_(std::move(name)),
        values_(
            detail::host_vector(values.size(), c10::CppTypeToScalarType<detail::TorchElement<T>>::value)) {
    std::copy(values.begin(), values.end(), static_cast<detail::TorchElement<T>*>(values_.data_ptr()));
  }

  /// Ragged: one tensor for each example, all of one dtype and on one device. Frames have time first.
  Column(std::string name, const std::vector<at::Tensor>& rows);

  /// Per example: a tensor of shape [examples, ...]. Or padded data: a matrix of token ids, or of their
  /// width.
  Column(std::string name, at::Tensor values);

  /// Ragged: example i is `values[offsets[i] : offsets[i + 1]]`. Offsets run from 0 to `values.size(0)`.
  static Column from_offsets(std::string name, at::Tensor values, at::Tensor offsets);

  /// Ragged: example i is the next `lengths[i]` values.
  static Column from_lengths(std::string name, at::Tensor values, at::Tensor lengths);

 private:
  friend struct detail::Access;

  std::string name_;
  at::Tensor bounds_;  // Offsets or lengths; undefined for a per-example column.
  at::Tensor values_;
  bool bounds_are_lengths_ = false;
};

/// Named columns on one device. Immutable, cheap to copy, and safe to share between loaders and threads.
///
///     std::vector<std::vector<int>> rows = {{101, 7, 102}, {101, 102}};
///     auto corpus = Corpus({{"input_ids", rows}, {"label", std::vector{1, 0}}}).to(at::kCUDA);
class Corpus {
 public:
  /// Lives on the GPU if any column's values do, and otherwise on the host. Waits for the current stream.
  /// @throws std::invalid_argument naming the column and the value, for malformed columns.
  explicit Corpus(const std::vector<Column>& columns, const Roles& roles = {});
  Corpus(std::initializer_list<Column> columns) : Corpus(std::vector<Column>(columns)) {}

  /// The same columns on `device`. A copy has its integers in the narrowest type that holds them, and is
  /// waited for. Shards that `concat` joined on the host are merged, even for the host.
  /// @throws std::runtime_error if the device is not there; c10::OutOfMemoryError with the size needed.
  [[nodiscard]] Corpus to(at::Device device) const;

  /// Only these columns, in this order, and then any mask that says where their padding is. Shares memory
  /// with this corpus.
  [[nodiscard]] Corpus select(const std::vector<std::string>& names) const;

  /// With columns renamed, from old name to new. Shares memory with this corpus.
  [[nodiscard]] Corpus rename(const std::map<std::string, std::string>& names) const;

  /// With these roles declared, beside any earlier ones. Shares memory with this corpus.
  /// @throws std::invalid_argument for a column that does not suit its role.
  [[nodiscard]] Corpus with_roles(const Roles& roles) const;

  [[nodiscard]] Roles roles() const;        ///< Of every column, declared or not.
  [[nodiscard]] std::int64_t size() const;  ///< The number of examples.
  [[nodiscard]] at::Device device() const;
  [[nodiscard]] std::vector<std::string> columns() const;
  [[nodiscard]] std::int64_t nbytes() const;  ///< What it occupies on its device.

  /// The length of each example in a ragged column: int64, on the corpus's device. A sequence's padding is
  /// left out.
  [[nodiscard]] at::Tensor lengths(const std::string& column = "input_ids") const;

  /// The least and the greatest value of an integer column, such as to size an embedding. {0, 0} if empty.
  [[nodiscard]] std::pair<std::int64_t, std::int64_t> value_range(const std::string& column) const;

  /// The name and the number of examples of each source, in order. Empty unless `concat` was given names.
  [[nodiscard]] std::vector<std::pair<std::string, std::int64_t>> sources() const;

 private:
  friend struct detail::Access;
  Corpus() = default;

  std::shared_ptr<const detail::CorpusData> data_;
};

/// The examples of each corpus in turn. They need the same columns and one device. On the host the values are
/// shared, not copied, so this also joins mapped shards; on a GPU they are copied there, with no new upload.
[[nodiscard]] Corpus concat(const std::vector<Corpus>& corpora);

namespace detail {
Corpus concat_sources(const std::vector<std::pair<std::string, Corpus>>& sources);
}  // namespace detail

/// Likewise, and each corpus becomes a source with that name, which a loader's `weights` can refer to.
///
///     const auto corpus = concat({{"web", web}, {"code", code}});
template <class = void>  // So that a call that suits both overloads takes the first.
[[nodiscard]] Corpus concat(const std::vector<std::pair<std::string, Corpus>>& sources) {
  return detail::concat_sources(sources);
}

}  // namespace snugbatch

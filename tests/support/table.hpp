// Test data as plain vectors, so that neither the oracle nor a test's expectations go through Torch.
#pragma once

#include <c10/core/ScalarType.h>

#include <cstdint>
#include <optional>
#include <random>
#include <string>
#include <vector>

#include "snugbatch/role.hpp"

namespace snugbatch::test {

using Int = std::int64_t;
using Ints = std::vector<Int>;
using Rows = std::vector<Ints>;

inline constexpr Int kIgnore = -100;

/// A tensor on the host. Floats are held as the bits of a double, so that every comparison is exact.
struct Array {
  c10::ScalarType dtype = c10::kLong;
  Ints shape{};
  Ints values{};

  [[nodiscard]] Rows rows() const;
  friend bool operator==(const Array&, const Array&) = default;
};

/// How an `Array` of this dtype holds `value`.
Int encode(c10::ScalarType dtype, double value);

struct TableColumn {
  std::string name;
  Array data;
  Ints offsets{};  ///< Empty for a per-example column.
  std::optional<Role> role{};

  /// Padding that only `as_stored` adds, by example. Everything else sees the column without it.
  Ints pad_before{};
  Ints pad_after{};
  Int pad_value = 0;

  [[nodiscard]] bool is_ragged() const { return !offsets.empty(); }
  [[nodiscard]] Int examples() const { return is_ragged() ? std::ssize(offsets) - 1 : data.shape[0]; }
  [[nodiscard]] Int length(Int example) const { return offsets.at(example + 1) - offsets.at(example); }
  [[nodiscard]] Int value(Int example, Int token) const { return data.values[offsets[example] + token]; }
  [[nodiscard]] Ints lengths() const;
  [[nodiscard]] Int frame_size() const;  ///< The values that a ragged column has for each token.
  [[nodiscard]] Ints entries(Int example) const;
};

using Table = std::vector<TableColumn>;

/// The column with its padding. Positions count the padding before their sequence.
TableColumn as_stored(const TableColumn& column);

/// Null if there is none.
const TableColumn* find_column(const Table& table, const std::string& name);

TableColumn ragged(std::string name, const Rows& rows, c10::ScalarType dtype = c10::kLong);
TableColumn per_example(std::string name, Ints values, c10::ScalarType dtype = c10::kLong);

/// A ragged column of ids from 1 to 30,011, which differ between neighbouring tokens and examples.
TableColumn tokens(const Ints& lengths, std::string name = "input_ids");

/// A ragged column whose entries have this shape. Its values are whole numbers that every dtype holds
/// exactly.
TableColumn frames(const Ints& lengths, const Ints& shape, c10::ScalarType dtype = c10::kFloat,
                   std::string name = "input_features");

/// The same draws on every platform, which the standard distributions do not promise.
class Random {
 public:
  explicit Random(std::uint64_t seed) : engine_(seed) {}

  Int between(Int low, Int high);  ///< Both included.
  double unit();                   ///< From 0 up to 1.
  bool chance(double probability) { return unit() < probability; }

  template <class T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[between(0, std::ssize(choices) - 1)];
  }

  /// A permutation of 0 to `count` - 1.
  Ints permutation(Int count);

 private:
  std::mt19937_64 engine_;
};

/// Lengths from 1 to `longest`, most of them short, as in real text.
Ints skewed_lengths(Int count, Int longest, std::uint64_t seed = 1);

/// `first`, `first + 1`, and so on.
Ints counting(Int count, Int first = 0);

Ints sorted(Ints values);
Ints joined(const Rows& rows);
Int sum(const Ints& values);
Int largest(const Ints& values);  ///< 0 if there are none.
Int round_up(Int value, Int multiple);
double ratio(Int numerator, Int denominator);

}  // namespace snugbatch::test

#include "support/table.hpp"

#include <algorithm>
#include <bit>
#include <functional>
#include <numeric>
#include <utility>

namespace snugbatch::test {

Rows Array::rows() const {
  Rows rows(shape.at(0));
  for (Int row = 0; row < shape[0]; ++row) {
    const Int width = std::ssize(values) / shape[0];
    rows[row].assign(values.begin() + (row * width), values.begin() + ((row + 1) * width));
  }
  return rows;
}

Int encode(c10::ScalarType dtype, double value) {
  return c10::isFloatingType(dtype) ? std::bit_cast<Int>(value) : static_cast<Int>(value);
}

Ints TableColumn::lengths() const {
  Ints lengths(examples());
  for (Int example = 0; example < examples(); ++example) lengths[example] = length(example);
  return lengths;
}

Int TableColumn::frame_size() const {
  return std::reduce(data.shape.begin() + 1, data.shape.end(), Int{1}, std::multiplies<>());
}

TableColumn as_stored(const TableColumn& column) {
  if (column.pad_before.empty()) return column;
  TableColumn stored{.name = column.name, .data = column.data, .role = column.role};
  Ints& values = stored.data.values;
  values.clear();
  if (column.is_ragged()) stored.offsets = {0};
  for (Int example = 0; example < column.examples(); ++example) {
    const Int before = column.pad_before[example];
    if (column.is_ragged()) values.insert(values.end(), before * column.frame_size(), column.pad_value);
    for (const Int value : column.entries(example))
      values.push_back(column.role == Role::position && value >= 0 ? value + before : value);
    if (!column.is_ragged()) continue;
    values.insert(values.end(), column.pad_after[example] * column.frame_size(), column.pad_value);
    stored.offsets.push_back(std::ssize(values) / column.frame_size());
  }
  if (column.is_ragged()) stored.data.shape[0] = stored.offsets.back();
  return stored;
}

Ints TableColumn::entries(Int example) const {
  const auto first = data.values.begin() + ((is_ragged() ? offsets[example] : example) * frame_size());
  return {first, first + ((is_ragged() ? length(example) : 1) * frame_size())};
}

const TableColumn* find_column(const Table& table, const std::string& name) {
  const auto found = std::ranges::find(table, name, &TableColumn::name);
  return found == table.end() ? nullptr : &*found;
}

TableColumn ragged(std::string name, const Rows& rows, c10::ScalarType dtype) {
  Ints offsets = {0};
  for (const Ints& row : rows) offsets.push_back(offsets.back() + std::ssize(row));
  return {.name = std::move(name),
          .data = {.dtype = dtype, .shape = {offsets.back()}, .values = joined(rows)},
          .offsets = offsets};
}

TableColumn per_example(std::string name, Ints values, c10::ScalarType dtype) {
  const Int count = std::ssize(values);
  return {.name = std::move(name), .data = {.dtype = dtype, .shape = {count}, .values = std::move(values)}};
}

TableColumn tokens(const Ints& lengths, std::string name) {
  TableColumn column{.name = std::move(name), .data = {}, .offsets = {0}};
  for (const Int length : lengths) column.offsets.push_back(column.offsets.back() + length);
  column.data.shape = {column.offsets.back()};
  column.data.values = counting(column.offsets.back());
  for (Int& value : column.data.values) value = 1 + (value * 7919 % 30'011);
  return column;
}

TableColumn frames(const Ints& lengths, const Ints& shape, c10::ScalarType dtype, std::string name) {
  TableColumn column = tokens(lengths, std::move(name));
  column.data = {.dtype = dtype, .shape = joined({{column.offsets.back()}, shape})};
  column.data.values = tokens({column.offsets.back() * column.frame_size()}).data.values;
  const Int range = dtype == c10::kBool ? 2 : 241;
  for (Int& value : column.data.values)
    value = encode(dtype, static_cast<double>((value % range) - (c10::isSignedType(dtype) ? 120 : 0)));
  return column;
}

Int Random::between(Int low, Int high) {
  return low + static_cast<Int>(engine_() % static_cast<std::uint64_t>(high - low + 1));
}

double Random::unit() { return static_cast<double>(engine_() >> 11U) * 0x1p-53; }

Ints Random::permutation(Int count) {
  Ints order = counting(count);
  for (Int i = count - 1; i > 0; --i) std::swap(order[i], order[between(0, i)]);
  return order;
}

Ints skewed_lengths(Int count, Int longest, std::uint64_t seed) {
  Random random(seed);
  Ints lengths(count);
  for (Int& length : lengths) length = random.between(1, random.between(1, longest));
  return lengths;
}

Ints counting(Int count, Int first) {
  Ints values(count);
  std::iota(values.begin(), values.end(), first);
  return values;
}

Ints sorted(Ints values) {
  std::ranges::sort(values);
  return values;
}

Ints joined(const Rows& rows) {
  Ints all;
  for (const Ints& row : rows) all.insert(all.end(), row.begin(), row.end());
  return all;
}

Int sum(const Ints& values) { return std::accumulate(values.begin(), values.end(), Int{0}); }

Int largest(const Ints& values) { return values.empty() ? 0 : std::ranges::max(values); }

Int round_up(Int value, Int multiple) { return (value + multiple - 1) / multiple * multiple; }

double ratio(Int numerator, Int denominator) {
  return static_cast<double>(numerator) / static_cast<double>(denominator);
}

}  // namespace snugbatch::test

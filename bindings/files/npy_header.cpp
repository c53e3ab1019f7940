#include "files/npy_header.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <limits>
#include <optional>
#include <stdexcept>
#include <string>
#include <system_error>
#include <utility>

namespace snugbatch::detail {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr std::size_t kMaxDimensions = 64;  // NumPy's own limit.

[[noreturn]] void refuse(const std::string& cause) { throw std::invalid_argument(cause); }

/// The start of some bytes from a file, safe to print.
std::string excerpt(std::string_view bytes, std::size_t most = 24) {
  constexpr std::string_view kDigits = "0123456789abcdef";
  std::string text = "\"";
  for (const char c : bytes.substr(0, most)) {
    const auto byte = static_cast<unsigned char>(c);
    if (byte >= ' ' && byte <= '~') {
      text += c;
    } else {
      text += {'\\', 'x', kDigits[byte / 16U], kDigits[byte % 16U]};
    }
  }
  return text + (bytes.size() > most ? "...\"" : "\"");
}

void check_magic(std::string_view file) {
  if (file.empty()) refuse("is empty (0 bytes)");
  // A file that ends inside the magic string is truncated rather than foreign.
  if (kMagic.starts_with(file.substr(0, kMagic.size()))) return;
  if (file.starts_with("PK\x03\x04") || file.starts_with("PK\x05\x06")) {
    refuse("is a zip archive (.npz or torch.save), not a .npy file; write each array with numpy.save");
  }
  if (file.size() >= 2 && file[0] == '\x80' && file[1] >= 2 && file[1] <= 5) {
    refuse("is a Python pickle, not a .npy file; write the array with numpy.save");
  }
  if (file.starts_with("version https://git-lfs")) {
    refuse("is a Git LFS pointer, not a .npy file; fetch the data with `git lfs pull`");
  }
  refuse("is not a .npy file: it starts with " + excerpt(file) + " instead of " + excerpt(kMagic));
}

void check_header_fits(std::string_view file, std::size_t needed) {
  if (file.size() >= needed) return;
  refuse("is truncated inside its header: expected at least " + std::to_string(needed) + " bytes, found " +
         std::to_string(file.size()));
}

/// Reads the few Python literals that a header can hold.
class Literals {
 public:
  explicit Literals(std::string_view text) : rest_(text) {}

  bool accept(std::string_view token) {
    skip_spaces();
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  void expect(std::string_view token) {
    if (!accept(token)) fail("'" + std::string(token) + "'");
  }

  void expect_end() {
    skip_spaces();
    if (!rest_.empty()) fail("nothing more");
  }

  /// Calls `item` for each entry up to `closer`. Python allows a comma after the last.
  template <class Item>
  void items_until(std::string_view closer, const Item& item) {
    while (!accept(closer)) {
      item();
      if (accept(",")) continue;
      expect(closer);
      return;
    }
  }

  std::string_view string() {
    const bool single = accept("'");
    if (!single && !accept("\"")) fail("a string");
    const std::size_t end = rest_.find(single ? '\'' : '"');
    if (end == std::string_view::npos) fail("a closing quote");
    const std::string_view text = rest_.substr(0, end);
    rest_.remove_prefix(end + 1);
    return text;
  }

  bool boolean() {
    if (accept("True")) return true;
    if (!accept("False")) fail("True or False");
    return false;
  }

  std::int64_t dimension() {
    skip_spaces();
    std::int64_t value = 0;
    const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), value);
    if (error == std::errc::invalid_argument) fail("a dimension");
    const std::string_view digits = rest_.substr(0, static_cast<std::size_t>(end - rest_.data()));
    if (error != std::errc{} || value < 0) refuse("claims an impossible dimension, " + excerpt(digits, 40));
    rest_.remove_prefix(digits.size());
    accept("L");  // Python 2 wrote long integers as 3L.
    return value;
  }

 private:
  void skip_spaces() { rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size())); }

  [[noreturn]] void fail(const std::string& wanted) const {
    refuse("has a malformed header: expected " + wanted + " at " + excerpt(rest_));
  }

  std::string_view rest_;
};

[[noreturn]] void refuse_dtype(std::string_view descr, std::string_view code) {
  const std::string dtype = " (dtype " + excerpt(descr) + "); ";
  if (code.starts_with('O')) {
    refuse("holds pickled Python objects" + dtype +
           "store ragged data as numpy.concatenate(rows) in <column>.npy, and the running total of their "
           "lengths, from 0, in <column>.offsets.npy");
  }
  if (code.starts_with('U') || code.starts_with('S')) {
    refuse("holds strings" + dtype + "tokenize text, and number the classes, before saving");
  }
  const std::string supported = "booleans, integers and floats of up to 64 bits are supported";
  if (code.starts_with('c')) refuse("holds complex numbers" + dtype + supported);
  refuse("holds an unsupported type" + dtype + supported);
}

/// A dtype is written as a byte order, a kind and a size in bytes, such as '<i4'.
void read_dtype(Literals& text, NpyHeader& header) {
  static constexpr auto kCodes = std::to_array<std::pair<std::string_view, DType>>({
      {"b1", DType::boolean},
      {"u1", DType::uint8},
      {"i1", DType::int8},
      {"u2", DType::uint16},
      {"i2", DType::int16},
      {"u4", DType::uint32},
      {"i4", DType::int32},
      {"u8", DType::uint64},
      {"i8", DType::int64},
      {"f2", DType::float16},
      {"f4", DType::float32},
      {"f8", DType::float64},
  });
  if (text.accept("[")) refuse("holds a structured dtype; save each field in a file of its own");
  const std::string_view descr = text.string();
  const std::string_view code = descr.substr(descr.find_first_of("<>|=") == 0 ? 1 : 0);
  const auto* known = std::ranges::find(kCodes, code, &std::pair<std::string_view, DType>::first);
  if (known == kCodes.end()) refuse_dtype(descr, code);
  header.dtype = known->second;
  header.swapped =
      size_of(header.dtype) > 1 && descr[0] == (std::endian::native == std::endian::little ? '>' : '<');
}

void read_shape(Literals& text, NpyHeader& header) {
  text.expect("(");
  text.items_until(")", [&] {
    if (header.shape.size() == kMaxDimensions) {
      refuse("claims more than " + std::to_string(kMaxDimensions) + " dimensions");
    }
    header.shape.push_back(text.dimension());
  });
}

NpyHeader read_dictionary(std::string_view dictionary) {
  NpyHeader header;
  Literals text(dictionary);
  std::vector<std::string_view> missing = {"descr", "fortran_order", "shape"};
  text.expect("{");
  text.items_until("}", [&] {
    const std::string_view key = text.string();
    if (std::erase(missing, key) == 0)
      refuse("has a malformed header: unknown or repeated key " + excerpt(key));
    text.expect(":");
    if (key == "descr") {
      read_dtype(text, header);
    } else if (key == "shape") {
      read_shape(text, header);
    } else {
      header.fortran_order = text.boolean();
    }
  });
  text.expect_end();
  if (!missing.empty()) refuse("has a malformed header: it lacks the key " + excerpt(missing.front()));
  return header;
}

/// The bytes that the elements take, or nothing if that, or a stride of an empty array, is past 63 bits.
std::optional<std::size_t> element_bytes(const NpyHeader& header) {
  auto bytes = static_cast<std::int64_t>(size_of(header.dtype));
  bool empty = false;
  for (const std::int64_t dimension : header.shape) {
    if (dimension > std::numeric_limits<std::int64_t>::max() / bytes) return std::nullopt;
    empty = empty || dimension == 0;
    bytes *= std::max<std::int64_t>(dimension, 1);
  }
  return empty ? 0 : static_cast<std::size_t>(bytes);
}

void check_elements(const NpyHeader& header, std::size_t found) {
  const std::optional<std::size_t> expected = element_bytes(header);
  if (expected == found) return;

  std::string array = std::string(name_of(header.dtype)) + " of shape [";
  for (std::size_t i = 0; i < header.shape.size(); ++i) {
    array += (i == 0 ? "" : ", ") + std::to_string(header.shape[i]);
  }
  array += "]";
  if (!expected) refuse("claims " + array + ", whose size overflows 64 bits");
  const std::string sizes =
      "expected " + std::to_string(*expected) + " bytes for " + array + ", found " + std::to_string(found);
  if (found < *expected) refuse("is truncated: " + sizes);
  refuse("has " + std::to_string(found - *expected) + " trailing bytes: " + sizes +
         "; a file holds one array, so call numpy.save on it once");
}

}  // namespace

NpyHeader parse_npy_header(std::string_view file) {
  const auto byte = [&](std::size_t i) -> std::size_t { return static_cast<unsigned char>(file[i]); };
  check_magic(file);

  const std::size_t length_at = kMagic.size() + 2;
  check_header_fits(file, length_at);
  const std::size_t major = byte(kMagic.size());
  const std::size_t minor = byte(kMagic.size() + 1);
  if (major < 1 || major > 3 || minor != 0) {
    refuse("has .npy format version " + std::to_string(major) + "." + std::to_string(minor) +
           "; versions 1.0, 2.0 and 3.0 are supported");
  }

  // Version 2 widens the little-endian length. Version 3 allows UTF-8, which only field names need.
  const std::size_t text_at = length_at + (major == 1 ? 2 : 4);
  check_header_fits(file, text_at);
  std::size_t length = 0;
  for (std::size_t i = text_at; i > length_at; --i) length = (length * 256) + byte(i - 1);
  check_header_fits(file, text_at + length);

  NpyHeader header = read_dictionary(file.substr(text_at, length));
  header.size = text_at + length;
  check_elements(header, file.size() - header.size);
  return header;
}

}  // namespace snugbatch::detail

// A .npy file holds a magic string, a version, the length of a Python dictionary, that dictionary, and then
// the elements. The dictionary looks like {'descr': '<i4', 'fortran_order': False, 'shape': (3, 2)}.
#include <algorithm>
#include <array>
#include <charconv>
#include <cstring>
#include <limits>
#include <span>
#include <system_error>

#include "files/formats.hpp"
#include "files/mapped_file.hpp"

namespace snugbatch::detail {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr std::size_t kMaxDimensions = 64;  // NumPy's own limit.

// NumPy's code for each DType: a kind and a size in bytes. NumPy has no bfloat16.
constexpr std::array<std::string_view, kDTypeCount> kCodes = {"b1", "u1", "i1", "u2", "i2", "u4", "i4",
                                                              "u8", "i8", "f2", "",   "f4", "f8"};

struct NpyHeader {
  DType dtype = DType::uint8;
  bool big_endian = false;
  bool fortran_order = false;
  std::vector<std::int64_t> shape;
  std::size_t size = 0;  ///< In bytes, so also where the elements start.
};

/// `read_npy` puts the file's name before the cause.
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
  // A file that ends inside the magic string is reported later, as truncated.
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
  if (text.accept("[")) refuse("holds a structured dtype; save each field in a file of its own");
  const std::string_view descr = text.string();
  const std::string_view code = descr.substr(descr.find_first_of("<>|=") == 0 ? 1 : 0);
  const auto* known = std::ranges::find(kCodes, code);
  if (code.empty() || known == kCodes.end()) refuse_dtype(descr, code);
  header.dtype = static_cast<DType>(known - kCodes.begin());
  header.big_endian = size_of(header.dtype) > 1 && descr[0] == '>';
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

/// The elements' size in bytes. Nothing if that size, or a stride of an empty array, needs over 63 bits.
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

/// Reads the header at the start of a whole file, and checks that exactly its elements follow.
NpyHeader parse_header(std::string_view file) {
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

/// C order and Fortran order differ only if two dimensions are above 1.
bool needs_transposing(const NpyHeader& header) {
  return header.fortran_order &&
         std::ranges::count_if(header.shape, [](std::int64_t n) { return n > 1; }) > 1;
}

/// Fills `out` in C order. An index for each axis tracks the matching place in the Fortran-order input.
void transpose(const NpyHeader& header, std::string_view in, std::span<char> out) {
  struct Axis {
    std::size_t size, stride, index;
  };
  const std::size_t item = size_of(header.dtype);
  std::vector<Axis> axes;
  std::size_t stride = item;
  for (const std::int64_t dimension : header.shape) {
    axes.push_back({.size = static_cast<std::size_t>(dimension), .stride = stride, .index = 0});
    stride *= axes.back().size;
  }
  std::ranges::reverse(axes);

  std::size_t from = 0;
  for (std::size_t to = 0; to < out.size(); to += item) {
    std::memcpy(&out[to], &in[from], item);
    for (Axis& axis : axes) {
      from += axis.stride;
      if (++axis.index < axis.size) break;
      from -= axis.size * axis.stride;
      axis.index = 0;
    }
  }
}

std::shared_ptr<const void> native_copy(const NpyHeader& header, std::string_view elements) {
  const auto copy = std::make_shared<std::vector<char>>(elements.size());  // Aligned for any number.
  if (needs_transposing(header)) {
    transpose(header, elements, *copy);
  } else {
    std::ranges::copy(elements, copy->begin());
  }
  if (header.big_endian) {
    const auto item = static_cast<std::ptrdiff_t>(size_of(header.dtype));
    for (auto at = copy->begin(); at != copy->end(); at += item) std::reverse(at, at + item);
  }
  return {copy, copy->data()};
}

}  // namespace

bool is_npy(const MappedFile& file) {
  return file.path.extension() == ".npy" || file.bytes.starts_with(kMagic);
}

RawArray read_npy(const MappedFile& file) {
  NpyHeader header;
  try {
    header = parse_header(file.bytes);
  } catch (const std::invalid_argument& cause) {
    refuse_path(file.path, cause.what());
  }
  const std::string_view elements = file.bytes.substr(header.size);
  const bool usable = elements.empty() || (!header.big_endian && !needs_transposing(header) &&
                                           header.size % size_of(header.dtype) == 0);
  return immutable_array(
      header.dtype, header.shape,
      usable ? std::shared_ptr<const void>(file.mapping, elements.data()) : native_copy(header, elements),
      file.identity);
}

std::string npy_header(DType dtype, const std::vector<std::int64_t>& shape) {
  constexpr std::size_t kAlignment = 64;
  std::string text = size_of(dtype) == 1 ? "{'descr': '|" : "{'descr': '<";
  text += std::string(kCodes[static_cast<std::size_t>(dtype)]) + "', 'fortran_order': False, 'shape': (";
  for (const std::int64_t size : shape) text += std::to_string(size) + ", ";
  text += "), }";
  const std::size_t unpadded = kMagic.size() + 4 + text.size() + 1;  // With version, length and newline.
  text.append((kAlignment - (unpadded % kAlignment)) % kAlignment, ' ').push_back('\n');
  const std::string version_and_length = {1, 0, static_cast<char>(text.size() % 256),
                                          static_cast<char>(text.size() / 256)};
  return std::string(kMagic) + version_and_length + text;
}

}  // namespace snugbatch::detail

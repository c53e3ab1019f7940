#include "files/megatron.hpp"

#include <array>
#include <cstring>
#include <string>
#include <vector>

#include "files/mapped_file.hpp"

namespace snugbatch::detail {
namespace {

namespace fs = std::filesystem;
using std::to_string;

constexpr std::string_view kMagic("MMIDIDX\0\0", 9);
constexpr std::size_t kVersionAt = 9;
constexpr std::size_t kTypeAt = 17;
constexpr std::size_t kCountAt = 18;
constexpr std::size_t kFairseqHeader = 26;
constexpr std::size_t kMegatronHeader = 34;  // It adds the size of a document index.
constexpr std::size_t kBytesPerSequence = sizeof(std::int32_t) + sizeof(std::int64_t);

// Nothing in the file is aligned.
template <class T>
T read_at(std::string_view bytes, std::size_t offset) {
  T value{};
  std::memcpy(&value, bytes.data() + offset, sizeof(T));
  return value;
}

DType token_type(std::uint8_t code) {
  // Codes 6 and 7 are floats, in an order that the two formats do not agree on. Only fairseq has 9 and 10.
  constexpr std::array kTypes = {DType::uint8,   DType::int8,    DType::int16,  DType::int32,  DType::int64,
                                 DType::float64, DType::float32, DType::uint16, DType::uint32, DType::uint64};
  if (code == 0 || code > kTypes.size())
    throw std::invalid_argument("has the unknown type code " + to_string(code));
  if (!is_integer(kTypes[code - 1U])) {
    throw std::invalid_argument("has the type code " + to_string(code) +
                                ", a float, but token ids must be integers");
  }
  return kTypes[code - 1U];
}

// The two formats have the same magic and version, so only the size tells them apart.
std::size_t header_size(std::string_view bytes, std::uint64_t count) {
  const auto too_short = [&] {
    return std::invalid_argument("is truncated or damaged: " + to_string(bytes.size()) +
                                 " bytes fit neither Megatron's nor fairseq's index of " + to_string(count) +
                                 " sequences");
  };
  if (count > (bytes.size() - kFairseqHeader) / kBytesPerSequence) throw too_short();
  const std::size_t rest = bytes.size() - (count * kBytesPerSequence);
  if (rest == kFairseqHeader) return kFairseqHeader;
  if (rest < kMegatronHeader) throw too_short();
  const auto documents = read_at<std::uint64_t>(bytes, kFairseqHeader);
  if (documents > (rest - kMegatronHeader) / sizeof(std::int64_t)) throw too_short();
  const std::size_t modes = rest - kMegatronHeader - (documents * sizeof(std::int64_t));
  if (modes != 0 && modes != count) throw too_short();
  return kMegatronHeader;
}

struct Index {
  DType dtype;
  std::vector<std::int64_t> offsets;
};

Index parse_index(std::string_view bytes) {
  if (!bytes.starts_with(kMagic))
    throw std::invalid_argument("is not a Megatron or fairseq index: it does not start with MMIDIDX");
  if (bytes.size() < kFairseqHeader)
    throw std::invalid_argument("is truncated: it has only " + to_string(bytes.size()) + " bytes");
  if (const auto version = read_at<std::uint64_t>(bytes, kVersionAt); version != 1) {
    throw std::invalid_argument("has version " + to_string(version) + ", but only version 1 is known");
  }
  const auto count = read_at<std::uint64_t>(bytes, kCountAt);
  const std::size_t lengths_at = header_size(bytes, count);
  const std::size_t pointers_at = lengths_at + (count * sizeof(std::int32_t));
  Index index{token_type(read_at<std::uint8_t>(bytes, kTypeAt)), std::vector<std::int64_t>(count + 1)};
  for (std::size_t i = 0; i < count; ++i) {
    const auto length = read_at<std::int32_t>(bytes, lengths_at + (i * sizeof(std::int32_t)));
    const auto pointer = read_at<std::uint64_t>(bytes, pointers_at + (i * sizeof(std::int64_t)));
    const std::uint64_t expected = static_cast<std::uint64_t>(index.offsets[i]) * size_of(index.dtype);
    if (length < 0)
      throw std::invalid_argument("gives sequence " + to_string(i) + " the length " + to_string(length));
    if (pointer != expected) {
      throw std::invalid_argument("puts sequence " + to_string(i) + " at byte " + to_string(pointer) +
                                  ", but the sequences before it end at byte " + to_string(expected));
    }
    index.offsets[i + 1] = index.offsets[i] + length;
  }
  return index;
}

fs::path with_suffix(fs::path stem, const char* suffix) { return stem += suffix; }

}  // namespace

std::optional<fs::path> indexed_stem(const fs::path& path) {
  if (path.extension() == ".idx" || path.extension() == ".bin") {
    fs::path stem = fs::path(path).replace_extension();
    if (path.extension() == ".idx" || fs::exists(with_suffix(stem, ".idx"))) return stem;
  }
  return fs::exists(with_suffix(path, ".idx")) ? std::optional(path) : std::nullopt;
}

RawColumn read_indexed(const fs::path& stem) {
  const fs::path index_file = with_suffix(stem, ".idx");
  const fs::path token_file = with_suffix(stem, ".bin");
  const auto index = std::make_shared<const Index>(
      reading(index_file, [&] { return parse_index(MappedFile(index_file).bytes()); }));
  RawColumn column{
      .name = "input_ids",
      .values = map_bare_values(token_file, index->dtype),
      .bounds = immutable_array(DType::int64, {std::ssize(index->offsets)}, {index, index->offsets.data()}),
      .file = token_file.string()};
  if (column.values.shape.front() != index->offsets.back()) {
    refuse_path(token_file, "has " + to_string(column.values.shape.front()) + " tokens, but " +
                                index_file.filename().string() + " lists " +
                                to_string(index->offsets.back()));
  }
  return column;
}

}  // namespace snugbatch::detail

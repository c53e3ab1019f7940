#include <array>
#include <utility>

#include "files/formats.hpp"
#include "files/mapped_file.hpp"

namespace snugbatch::detail {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kMagic("MMIDIDX\0\0", 9);
constexpr std::size_t kVersionAt = 9;
constexpr std::size_t kTypeAt = 17;
constexpr std::size_t kCountAt = 18;
constexpr std::size_t kFairseqHeader = 26;
constexpr std::size_t kMegatronHeader = 34;  // Megatron adds the size of a document index.
constexpr std::size_t kBytesPerSequence = sizeof(std::int32_t) + sizeof(std::int64_t);

DType token_type(const fs::path& path, std::size_t code) {
  // Codes 6 and 7 are floats, in an order that the two formats do not agree on. Only fairseq has 9 and 10.
  constexpr std::array kTypes = {DType::uint8,   DType::int8,    DType::int16,  DType::int32,  DType::int64,
                                 DType::float64, DType::float32, DType::uint16, DType::uint32, DType::uint64};
  if (code == 0 || code > kTypes.size()) refuse_path(path, "has the unknown type code ", code);
  if (!is_integer(kTypes[code - 1]))
    refuse_path(path, "has the type code ", code, ", a float, but token ids must be integers");
  return kTypes[code - 1];
}

// A multimodal index ends with a mode for each sequence. Text has mode 0, and the bytes of an image have 1.
void require_text(const fs::path& path, std::string_view modes) {
  const std::size_t other = modes.find_first_not_of('\0');
  if (other == std::string_view::npos) return;
  refuse_path(
      path, "is a multimodal index: sequence ", other, " has mode ", int{read_at<std::int8_t>(modes, other)},
      ", so it holds something other than tokens; write the sequences of mode 0 to a dataset of their own");
}

// The two formats have the same magic and version, so only the file's size tells them apart.
std::size_t header_size(const fs::path& path, std::string_view bytes, std::uint64_t count) {
  const auto refuse_size = [&] {
    refuse_path(path, "is truncated or damaged: ", bytes.size(),
                " bytes fit neither Megatron's nor fairseq's index of ", count, " sequences");
  };
  if (count > (bytes.size() - kFairseqHeader) / kBytesPerSequence) refuse_size();
  const std::size_t rest = bytes.size() - (count * kBytesPerSequence);
  if (rest == kFairseqHeader) return kFairseqHeader;
  if (rest < kMegatronHeader) refuse_size();
  const auto documents = read_at<std::uint64_t>(bytes, kFairseqHeader);
  if (documents > (rest - kMegatronHeader) / sizeof(std::int64_t)) refuse_size();
  const std::size_t modes = rest - kMegatronHeader - (documents * sizeof(std::int64_t));
  if (modes != 0 && modes != count) refuse_size();
  require_text(path, bytes.substr(bytes.size() - modes));
  return kMegatronHeader;
}

std::vector<std::int64_t> read_offsets(const MappedFile& index, std::size_t lengths_at, std::uint64_t count,
                                       DType dtype) {
  const std::size_t pointers_at = lengths_at + (count * sizeof(std::int32_t));
  std::vector<std::int64_t> offsets(count + 1);
  for (std::size_t i = 0; i < count; ++i) {
    const auto length = read_at<std::int32_t>(index.bytes, lengths_at + (i * sizeof(std::int32_t)));
    const auto pointer = read_at<std::uint64_t>(index.bytes, pointers_at + (i * sizeof(std::int64_t)));
    const std::uint64_t expected = static_cast<std::uint64_t>(offsets[i]) * size_of(dtype);
    if (length < 0) refuse_path(index.path, "gives sequence ", i, " the length ", length);
    if (pointer != expected) {
      refuse_path(index.path, "puts sequence ", i, " at byte ", pointer,
                  ", but the sequences before it end at byte ", expected);
    }
    offsets[i + 1] = offsets[i] + length;
  }
  return offsets;
}

RawColumn read_pair(const fs::path& index_path, const fs::path& token_path, const ScanCache* cache) {
  const MappedFile index = map_file(index_path);
  const std::string_view bytes = index.bytes;
  if (!bytes.starts_with(kMagic))
    refuse_path(index_path, "is not a Megatron or fairseq index: it does not start with MMIDIDX");
  if (bytes.size() < kFairseqHeader)
    refuse_path(index_path, "is truncated: it has only ", bytes.size(), " bytes");
  if (const auto version = read_at<std::uint64_t>(bytes, kVersionAt); version != 1)
    refuse_path(index_path, "has version ", version, ", but only version 1 is known");
  const auto count = read_at<std::uint64_t>(bytes, kCountAt);
  const std::size_t lengths_at = header_size(index_path, bytes, count);
  const DType dtype = token_type(index_path, read_at<std::uint8_t>(bytes, kTypeAt));

  const RawArray tokens = bare_values(map_file(token_path), dtype);
  return token_column(token_path, tokens, cache, index.identity, [&] {
    std::vector<std::int64_t> offsets = read_offsets(index, lengths_at, count, dtype);
    if (tokens.shape.front() != offsets.back()) {
      refuse_path(token_path, "has ", tokens.shape.front(), " tokens, but ", index_path.filename().string(),
                  " lists ", offsets.back());
    }
    return offsets;
  });
}

}  // namespace

std::optional<RawColumn> read_megatron(const fs::path& path, const ScanCache* cache) {
  const std::string stem = fs::path(path).replace_extension().string();
  if (path.extension() == ".idx" || (path.extension() == ".bin" && fs::exists(stem + ".idx")))
    return read_pair(stem + ".idx", stem + ".bin", cache);
  if (!fs::exists(path.string() + ".idx")) return std::nullopt;
  return read_pair(path.string() + ".idx", path.string() + ".bin", cache);
}

}  // namespace snugbatch::detail

// The data files of llm.c start with 256 int32s: a magic number, a version, the number of tokens, and zeros.
#include <algorithm>
#include <array>

#include "files/formats.hpp"
#include "files/mapped_file.hpp"

namespace snugbatch::detail {
namespace {

struct Kind {
  std::int32_t magic;
  std::int32_t version;
  DType dtype;
};

constexpr std::array kKinds = {Kind{20240520, 1, DType::uint16},   // GPT-2
                               Kind{20240801, 7, DType::uint32}};  // Llama 3
constexpr std::size_t kVersionAt = 4;
constexpr std::size_t kCountAt = 8;
constexpr std::size_t kHeader = 256 * sizeof(std::int32_t);

}  // namespace

std::optional<RawArray> read_llm_c(const MappedFile& file) {
  const std::string_view bytes = file.bytes;
  if (bytes.size() < sizeof(std::int32_t)) return std::nullopt;
  const auto* kind = std::ranges::find(kKinds, read_at<std::int32_t>(bytes, 0), &Kind::magic);
  if (kind == kKinds.end()) return std::nullopt;

  if (bytes.size() < kHeader)
    refuse_path(file.path, "is truncated inside its llm.c header: it has only ", bytes.size(), " bytes");
  if (const auto version = read_at<std::int32_t>(bytes, kVersionAt); version != kind->version) {
    refuse_path(file.path, "has an llm.c header of version ", version,
                ", but token files with its magic number ", kind->magic, " have version ", kind->version);
  }
  const std::int64_t count = read_at<std::int32_t>(bytes, kCountAt);
  if (count * static_cast<std::int64_t>(size_of(kind->dtype)) != std::ssize(bytes.substr(kHeader))) {
    refuse_path(file.path, "is truncated or damaged: its llm.c header lists ", count, " ",
                name_of(kind->dtype), " tokens, but ", bytes.size() - kHeader, " bytes follow it");
  }
  return bare_values(file, kind->dtype, kHeader);
}

}  // namespace snugbatch::detail

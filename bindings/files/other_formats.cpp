// Any bytes can be read as tokens, so a file in another format would give a wrong corpus and no error.
#include <array>

#include "files/formats.hpp"
#include "files/mapped_file.hpp"

namespace snugbatch::detail {
namespace {

using namespace std::string_view_literals;

// Each has at least four bytes, so that real tokens are most unlikely to match.
struct Signature {
  std::string_view format;
  std::string_view remedy;
  std::string_view magic;
  std::size_t magic_at = 0;
  std::string_view ending{};
};

constexpr std::string_view kUnpack = "unpack it first";
constexpr std::string_view kConvert =
    "read it with the library that wrote it, and make a Corpus of its tokens";

constexpr std::array kSignatures = {
    Signature{"a gzip file", kUnpack, "\x1f\x8b\x08\x00"sv},
    Signature{"a gzip file", kUnpack, "\x1f\x8b\x08\x08"sv},  // With the original name.
    Signature{"a gzip file", kUnpack, "\x1f\x8b\x08\x04"sv},  // From bgzip.
    Signature{"a Zstandard file", kUnpack, "\x28\xb5\x2f\xfd"sv},
    Signature{"an xz file", kUnpack, "\xfd\x37zXZ\0"sv},
    Signature{"a bzip2 file", kUnpack, "1AY&SY", 4},
    Signature{"an LZ4 file", kUnpack, "\x04\x22\x4d\x18"sv},
    Signature{"a tar archive", kUnpack, "ustar\0"sv, 257},
    Signature{"a tar archive", kUnpack, "ustar  \0"sv, 257},  // From GNU tar.
    Signature{"a zip archive, such as .npz or torch.save", kConvert, "PK\x03\x04"sv},
    Signature{"an old torch.save file", kConvert, "\x80\x02\x8a\x0a\x6c\xfc\x9c\x46"sv},
    Signature{"a Python pickle", kConvert, "\x80\x04\x95"sv, 0, "."},
    Signature{"a Python pickle", kConvert, "\x80\x05\x95"sv, 0, "."},
    Signature{"a safetensors file", kConvert, "\0\0\0\0\0{\""sv, 3},
    Signature{"an HDF5 file", kConvert, "\x89HDF\r\n\x1a\n"sv},
    Signature{"an Arrow file", kConvert, "ARROW1\0\0"sv},
    Signature{"an Arrow stream", kConvert, "\xff\xff\xff\xff"sv, 0, "\xff\xff\xff\xff\0\0\0\0"sv},
    Signature{"a Parquet file", "name it *.parquet, and give it to `snugbatch prepare`", "PAR1", 0, "PAR1"},
    Signature{"a Megatron or fairseq index",
              "name the pair *.idx and *.bin, and load it with no end_of_text_id or dtype", "MMIDIDX\0\0"sv},
    Signature{"an old fairseq index", kConvert, "TNTIDX\0\0"sv},
    Signature{"a packed dataset of lit-gpt", kConvert, "LITPKDS"},
    Signature{"an evaluation file of llm.c", kConvert, "\x8a\xd8\x34\x01"sv},  // 20240522
    Signature{"a Git LFS pointer", "fetch the data with `git lfs pull`", "version https://git-lfs"},
};

bool matches(std::string_view bytes, const Signature& signature) {
  return bytes.size() >= signature.magic_at &&
         bytes.substr(signature.magic_at).starts_with(signature.magic) && bytes.ends_with(signature.ending);
}

// litdata and MDS have no magic number. They start with uint32s: the number of samples, the byte at which
// each sample starts, and the size of the file.
bool lists_its_samples(std::string_view bytes) {
  const auto word = [&](std::size_t i) -> std::size_t { return read_at<std::uint32_t>(bytes, 4 * i); };
  if (bytes.size() < 4) return false;
  const std::size_t samples = word(0);
  const std::size_t header = 4 * (samples + 2);
  if (samples == 0 || header > bytes.size() || word(1) < header || word(samples + 1) != bytes.size())
    return false;
  for (std::size_t i = 1; i <= samples; ++i) {
    if (word(i) > word(i + 1)) return false;
  }
  return true;
}

}  // namespace

void refuse_other_formats(const MappedFile& file) {
  for (const Signature& signature : kSignatures) {
    if (matches(file.bytes, signature))
      refuse_path(file.path, "is ", signature.format, ", not bare tokens; ", signature.remedy);
  }
  if (lists_its_samples(file.bytes))
    refuse_path(file.path, "is a litdata or MDS shard, not bare tokens; ", kConvert);
}

}  // namespace snugbatch::detail

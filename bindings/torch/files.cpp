#include "snugbatch/files.hpp"

#include "files/folder.hpp"
#include "files/folder_cache.hpp"
#include "files/mapped_file.hpp"
#include "files/megatron.hpp"
#include "files/token_file.hpp"
#include "torch/access.hpp"
#include "torch/runtime.hpp"

namespace snugbatch {
namespace {

std::vector<detail::RawColumn> read_columns(const std::filesystem::path& path, const LoadOptions& options,
                                            const detail::ScanCache* cache) {
  if (options.end_of_text_id) {
    const auto dtype =
        options.dtype ? std::optional(detail::dtype_of(*options.dtype, "the token file")) : std::nullopt;
    return {detail::read_token_file(path, *options.end_of_text_id, dtype, cache)};
  }
  if (options.dtype)
    detail::refuse_path(path,
                        "is given a dtype, which only a file of bare tokens takes, but no end_of_text_id");
  if (!std::filesystem::is_directory(path)) {
    if (const auto stem = detail::indexed_stem(path)) return {detail::read_indexed(*stem)};
    if (std::filesystem::exists(path)) {
      detail::refuse_path(
          path,
          "is not a corpus folder, and has no .idx file beside it; for bare tokens, set end_of_text_id");
    }
  }
  return detail::read_folder(path);
}

}  // namespace

Corpus load(const std::filesystem::path& path, const LoadOptions& options) {
  const auto cache = options.cache.empty() ? nullptr : detail::open_folder_cache(options.cache);
  detail::TorchRuntime host({});
  return detail::Access::corpus(detail::make_corpus(read_columns(path, options, cache.get()), host, cache));
}

void save(const Corpus& corpus, const std::filesystem::path& folder) {
  detail::write_folder(detail::Access::data(corpus.to(at::kCPU)), folder);
}

}  // namespace snugbatch

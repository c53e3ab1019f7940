// Contenders that start from files: streaming mapped shards, and uploading them.
#include <unistd.h>

#include <filesystem>
#include <optional>

#include "collate/workload.hpp"
#include "snugbatch/files.hpp"
#include "tensors.hpp"

namespace snugbatch::bench {
namespace {

Column slice(const char* name, const Ragged& tokens, std::int64_t first, std::int64_t end) {
  const at::Tensor offsets = as_tensor(tokens.offsets).slice(0, first, end + 1);
  return Column::from_offsets(name,
                              as_tensor(tokens.values).slice(0, tokens.offsets[first], tokens.offsets[end]),
                              offsets.sub(tokens.offsets[first]));
}

}  // namespace

Corpus mapped_shards(const Text& text) {
  constexpr std::int64_t kShards = 4;
  const auto folder =
      std::filesystem::temp_directory_path() / ("snugbatch-bench-" + std::to_string(getpid()));
  std::vector<Corpus> shards;
  for (std::int64_t i = 0; i < kShards; ++i) {
    const std::int64_t first = text.on_host.size() * i / kShards;
    const std::int64_t end = text.on_host.size() * (i + 1) / kShards;
    save({slice("input_ids", text.source, first, end)}, folder);
    shards.push_back(load(folder));
    std::filesystem::remove_all(folder);  // The mapping keeps the files.
  }
  return concat(shards);
}

Job upload_job(const Text& text) {
  const Corpus shards = mapped_shards(text);
  const c10::Device device = text.corpus.device();
  require(to_vector(shards.to(device).lengths()) == to_vector(text.on_host.lengths()),
          "the uploaded lengths");
  return {[shards, device] {
    std::optional<Corpus> uploaded;
    return wall_seconds(device, [&] { uploaded = shards.to(device); });
  }};
}

Job tensor_upload_job(const Text& text) {
  return {[&text, device = text.corpus.device()] {
    std::vector<at::Tensor> uploaded;
    return wall_seconds(device, [&] {
      uploaded = {as_tensor(text.source.values).to(device), as_tensor(text.source.offsets).to(device)};
    });
  }};
}

}  // namespace snugbatch::bench

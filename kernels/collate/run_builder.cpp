#include "collate/run_builder.hpp"

#include <algorithm>
#include <utility>

#include "backend.hpp"
#include "common/errors.hpp"

namespace snugbatch::detail {
namespace {

// Whoever holds or saves one tensor holds or saves its whole slab, so only small runs share slabs.
constexpr i64 kMostSharedBytes = i64{1} << 20;

u32 claim(u32& total, u32 entries) {
  return std::exchange(total, total + round_up(entries, kBlockAlignment));
}

}  // namespace

RunBuilder::RunBuilder(std::shared_ptr<const BatchSpec> spec) {
  run_.spec = std::move(spec);
  run_.batches.reserve(kMaxBlocks);
  run_.blocks.reserve(kMaxBlocks);
}

i64 RunBuilder::bytes(const Totals& totals) const {
  i64 sum = 0;
  for (const OutputSpec& output : run_.spec->outputs) {
    sum += totals[output.sequence][static_cast<std::size_t>(output.extent)] * output.entry_size *
           static_cast<i64>(size_of(output.dtype));
  }
  return sum;
}

bool RunBuilder::add(std::span<const Block> blocks, const BatchCounts& counts) {
  const std::size_t before = run_.blocks.size();
  if (before + blocks.size() > kMaxBlocks) return false;
  Totals totals = totals_;
  for (Block block : blocks) {
    auto& [cells, examples, bounds] = totals[block.sequence];
    block.cells_at = claim(cells, block.cells);
    block.examples_at = claim(examples, block.example_rows);
    block.bounds_at = claim(bounds, block.bounds);
    run_.blocks.push_back(block);
  }
  if (before > 0 && bytes(totals) > kMostSharedBytes) {
    run_.blocks.resize(before);
    return false;
  }
  totals_ = totals;
  run_.batches.push_back(counts);
  return true;
}

void RunBuilder::allocate(Runtime& runtime) {
  const std::vector<OutputSpec>& outputs = run_.spec->outputs;
  const bool shared = bytes(totals_) <= kMostSharedBytes;
  std::array<DType, kMaxOutputs> dtypes{};
  std::array<i64, kMaxOutputs> sizes{};
  std::size_t slabs = 0;
  run_.regions.reserve(outputs.size());
  for (const OutputSpec& output : outputs) {
    std::size_t slab = shared ? 0 : slabs;
    while (slab < slabs && dtypes[slab] != output.dtype) ++slab;
    if (slab == slabs) dtypes[slabs++] = output.dtype;
    const Block& last = run_.block(run_.batches.size() - 1, output.sequence);
    const i64 first = round_up<i64>(sizes[slab], kBlockAlignment);
    sizes[slab] =
        first + ((i64{last.first_entry(output.extent)} + last.entries(output.extent)) * output.entry_size);
    run_.regions.push_back({slab, first});
  }
  const std::string purpose =
      shared ? "a batch" : text("a tensor of a batch that takes ", bytes(totals_), " bytes");
  run_.slabs.reserve(slabs);
  for (std::size_t slab = 0; slab < slabs; ++slab) {
    run_.slabs.push_back(backend_for(runtime).allocate(
        static_cast<std::size_t>(sizes[slab]) * size_of(dtypes[slab]), purpose, runtime));
  }
}

std::shared_ptr<const Run> RunBuilder::collate(CollateTask& task, Runtime& runtime, const Run* buffer) && {
  if (buffer != nullptr) {
    run_.slabs = buffer->slabs;
    run_.regions = buffer->regions;
  } else {
    allocate(runtime);
  }
  for (std::size_t i = 0; i < run_.regions.size(); ++i) {
    const Run::Region& region = run_.regions[i];
    Output& output = task.outputs[i];
    output.data = static_cast<u8*>(run_.slabs[region.slab].data) +
                  (static_cast<std::size_t>(region.first) * size_of(output.dtype));
  }
  task.block_count = static_cast<u32>(run_.blocks.size());
  std::ranges::copy(run_.blocks, std::begin(task.blocks));
  backend_for(runtime).collate(task, runtime);
  return std::make_shared<const Run>(std::move(run_));
}

}  // namespace snugbatch::detail

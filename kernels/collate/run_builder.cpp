#include "collate/run_builder.hpp"

#include <utility>

#include "common/errors.hpp"

namespace snugbatch::detail {
namespace {

// Holding or saving one tensor holds or saves its whole slab, so only small runs share slabs.
constexpr i64 kMostSharedBytes = i64{1} << 20;

u32 claim(u32& total, u32 entries) {
  return std::exchange(total, total + round_up(entries, kMatrixAlignment));
}

}  // namespace

RunBuilder::RunBuilder(std::shared_ptr<const BatchSpec> spec, const Arrangement& arrangement)
    : arrangement_(arrangement) {
  run_.spec = std::move(spec);
}

u32 RunBuilder::own_entries(const Matrix& matrix, Extent extent) const {
  const u32 ranks = run_.spec->context_size;
  return extent == Extent::cells && ranks > 1 ? matrix.cells / ranks : matrix.entries(extent);
}

i64 RunBuilder::bytes(const Sizes& sizes) const {
  i64 sum = 0;
  for (const OutputSpec& output : run_.spec->outputs) {
    sum += sizes[output.sequence][static_cast<std::size_t>(output.extent)] * output.entry_size *
           static_cast<i64>(size_of(output.dtype));
  }
  return sum;
}

bool RunBuilder::add(std::span<const Matrix> matrices, const BatchCounts& counts) {
  u32 count = arrangement_.matrix_count;
  if (count + matrices.size() > kMaxMatrices) return false;
  Sizes sizes = sizes_;
  for (const Matrix& given : matrices) {
    Matrix& matrix = arrangement_.matrices[count++] = given;
    auto& [cells, examples, bounds] = sizes[matrix.sequence];
    matrix.cells_at = claim(cells, own_entries(matrix, Extent::cells));
    matrix.examples_at = claim(examples, matrix.example_rows);
    matrix.bounds_at = claim(bounds, matrix.bounds);
  }
  if (!run_.batches.empty() && bytes(sizes) > kMostSharedBytes) return false;
  arrangement_.matrix_count = count;
  sizes_ = sizes;
  if (run_.batches.size() == 1) run_.batches.reserve(kMaxMatrices);
  run_.batches.push_back(counts);
  return true;
}

void RunBuilder::add_host_lengths(const std::function<u32(u32, u32)>& length) {
  const i64 least = run_.spec->least_length;
  for (const Matrix& matrix : arrangement_.all_matrices().subspan(run_.host_lengths.size())) {
    std::vector<i64>& own = run_.host_lengths.emplace_back(matrix.example_rows, least);
    for (u32 i = 0; i < matrix.examples; ++i)
      own[i] = greater<i64>(length(matrix.sequence, matrix.first_slot + i), least);
  }
}

void RunBuilder::allocate_slabs(const Allocate& allocate) {
  const std::vector<OutputSpec>& outputs = run_.spec->outputs;
  const bool shared = bytes(sizes_) <= kMostSharedBytes;
  std::array<DType, kMaxOutputs> dtypes{};
  std::array<i64, kMaxOutputs> sizes{};
  std::size_t slabs = 0;
  run_.regions.reserve(outputs.size());
  for (const OutputSpec& output : outputs) {
    std::size_t slab = shared ? 0 : slabs;
    while (slab < slabs && dtypes[slab] != output.dtype) ++slab;
    if (slab == slabs) dtypes[slabs++] = output.dtype;
    const Matrix& last = run_.matrix(run_.batches.size() - 1, output.sequence);
    const i64 first = round_up<i64>(sizes[slab], kMatrixAlignment);
    sizes[slab] = first + ((i64{last.first_entry(output.extent)} + own_entries(last, output.extent)) *
                           output.entry_size);
    run_.regions.push_back({slab, first});
  }
  const std::string purpose =
      shared ? "a batch" : text("a tensor of a batch that takes ", bytes(sizes_), " bytes");
  run_.slabs.reserve(slabs);
  for (std::size_t slab = 0; slab < slabs; ++slab) {
    run_.slabs.push_back(allocate(bytes_of(sizes[slab], dtypes[slab]), purpose));
  }
}

std::shared_ptr<const Run> RunBuilder::finish(Outputs& outputs, const Allocate& allocate,
                                              std::span<const Run* const> buffers) && {
  run_.matrices.assign(arrangement_.all_matrices().begin(), arrangement_.all_matrices().end());
  if (buffers.empty()) {
    allocate_slabs(allocate);
  } else {
    run_.slabs = buffers[run_.batches.front().bucket]->slabs;
    run_.regions = buffers[run_.batches.front().bucket]->regions;
  }
  for (std::size_t i = 0; i < run_.regions.size(); ++i) {
    const auto [slab, first] = run_.regions[i];
    outputs.each[i].data = static_cast<u8*>(run_.slabs[slab].data) + bytes_of(first, outputs.each[i].dtype);
  }
  return std::make_shared<const Run>(std::move(run_));
}

}  // namespace snugbatch::detail

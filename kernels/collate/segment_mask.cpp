#include "collate/segment_mask.hpp"

#include "backend.hpp"
#include "collate/fill.hpp"
#include "common/errors.hpp"

namespace snugbatch::detail {

Buffer make_segment_mask(const Run& run, std::size_t batch, std::size_t sequence, bool causal, DType dtype,
                         Runtime& runtime) {
  if (run.spec->layout == Layout::padded) {
    refuse("segment_mask is for flat and packed batches; a padded one has its attention_mask");
  }
  if (is_integer(dtype)) refuse("segment_mask needs a floating or boolean dtype, not ", name_of(dtype));
  const Block& block = run.block(batch, sequence);
  const std::size_t output = run.spec->sequences[sequence].bounds_output;
  const Buffer& slab = run.slabs[run.regions[output].slab];
  runtime.share_with_stream(slab);
  Buffer mask = runtime.allocate(std::size_t{block.cells} * block.width * size_of(dtype), "a segment mask");
  const bool additive = dtype != DType::boolean;
  const WriteSegmentMask write{.bounds = static_cast<const u32*>(slab.data) + run.offset(batch, output),
                               .bound_count = block.bounds,
                               .width = block.width,
                               .causal = causal,
                               .out = mask.data,
                               .dtype = dtype,
                               .seen = additive ? 0 : 1,
                               .hidden = additive ? lowest_bits(dtype) : 0};
  backend_for(runtime).segment_mask(write, i64{block.cells} * write.groups_in_row(), runtime);
  return mask;
}

}  // namespace snugbatch::detail

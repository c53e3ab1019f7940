#include "counts/micro.hpp"

#include <algorithm>

#include "counts/keeping_runtime.hpp"
#include "snugbatch/detail/micro_batcher.hpp"

namespace snugbatch::bench {
namespace {

using detail::Buffer;
using detail::DType;
using detail::MicroBatcher;
using detail::RawColumn;
using Int = std::int64_t;

RawColumn ragged_ids(Ragged& tokens) {
  return {.name = "input_ids",
          .values = borrow(tokens.values, DType::int16),
          .bounds = borrow(tokens.offsets, DType::int64)};
}

RawColumn matrix_on_gpu(const std::string& name, const std::vector<Int>& values, Int rows) {
  const Buffer memory = KeepingRuntime().allocate(values.size() * sizeof(Int), "");
  check_cuda(cudaMemcpy(memory.data, values.data(), memory.bytes, cudaMemcpyHostToDevice));
  return {.name = name, .values = {DType::int64, {rows, std::ssize(values) / rows}, memory}};
}

}  // namespace

Int take_micro_batches(bool on_gpu, int calls) {
  constexpr Int kRequests = 8;
  const Lengths lengths = draw_lengths(kHeavyTailed, kRequests);
  Ragged tokens = draw_tokens(lengths, 1);
  std::vector<RawColumn> columns = {ragged_ids(tokens)};
  if (on_gpu) {
    const Int width = std::ranges::max(lengths);
    std::vector<Int> ids(kRequests * width);
    std::vector<Int> mask(ids.size());
    for (Int i = 0; i < kRequests; ++i) {
      std::copy_n(tokens.row(i), lengths[i], ids.begin() + (i * width));
      std::fill_n(mask.begin() + (i * width), lengths[i], 1);
    }
    columns = {matrix_on_gpu("input_ids", ids, kRequests), matrix_on_gpu("attention_mask", mask, kRequests)};
  }
  KeepingRuntime gpu;
  for (int call = 0; call < calls; ++call) {
    const MicroBatcher parts(columns, {.cuda = on_gpu}, {.plan = {.max_tokens = 512}},
                             {.objective = CausalLM{}}, kGpu, 1, keeping_runtime);
    for (Int part = 0; part < parts.size(); ++part) static_cast<void>(parts.part(part, gpu));
  }
  return kRequests;
}

Int go_back(const std::string& way, Int entry_bytes, int calls) {
  const bool unpads = way == "unpad" || way == "pad_again";
  const Lengths lengths = draw_lengths(kRollouts, entry_bytes > 4 ? 16 : 192);
  Ragged tokens = draw_tokens(lengths, 1);
  const PlanOptions plan = unpads ? PlanOptions{} : PlanOptions{.max_tokens = 16384, .layout = Layout::flat};
  const MicroBatcher parts({ragged_ids(tokens)}, {}, {.plan = plan}, {}, kGpu, 1, keeping_runtime);
  KeepingRuntime gpu;
  const auto array = [&](Int entries) {
    return gpu.allocate(static_cast<std::size_t>(entries * entry_bytes), "");
  };
  const Buffer whole = array(std::ssize(lengths) * std::ranges::max(lengths));
  const Buffer real = array(std::ssize(tokens.values));
  std::vector<const void*> outputs;
  outputs.reserve(parts.size());
  for (Int part = 0; part < parts.size(); ++part)
    outputs.push_back(array(parts.part(part, gpu).counts().tokens).data);
  const detail::BatchSegments segments = segments_of(parts.part(0, gpu), 0);
  auto* offsets = static_cast<Int*>(gpu.allocate((lengths.size() + 1) * sizeof(Int), "").data);
  for (int call = 0; call < calls; ++call) {
    if (way == "restore") parts.inverse(0)->restore(outputs, entry_bytes, whole.data, gpu);
    if (way == "scatter")
      parts.inverse(0)->scatter(whole.data, entry_bytes, real.data, std::ssize(tokens.values), gpu);
    if (way == "unpad") unpad(segments, whole.data, entry_bytes, real.data, offsets, gpu);
    if (way == "pad_again") pad_again(segments, real.data, entry_bytes, whole.data, gpu);
  }
  return static_cast<Int>(way == "scatter" || way == "unpad" ? real.bytes : whole.bytes);
}

}  // namespace snugbatch::bench

#include <ATen/ops/arange.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/sort.h>

#include <algorithm>
#include <bit>

#include "clock.hpp"
#include "gpu.hpp"
#include "plan/plan.hpp"
#include "tensors.hpp"

namespace snugbatch::bench {
namespace {

// Positive floats order as their bits do, so integer sorts can take these keys too.
float noisy(std::int32_t length, Random& random) {
  static const double noise = PlanOptions{}.noise;
  return static_cast<float>(length * (1 + noise * (2 * random.unit() - 1)));
}

std::vector<float> noisy_keys(const Lengths& lengths) {
  Random random(0);
  std::vector<float> keys(lengths.size());
  std::transform(lengths.begin(), lengths.end(), keys.begin(),
                 [&](std::int32_t length) { return noisy(length, random); });
  return keys;
}

// A large order is sampled: following all of it through memory would take longer than the benchmarks do.
void check_order(const at::Tensor& order, const std::vector<float>& keys) {
  require(order.numel() == std::ssize(keys), "the order's size");
  const std::int64_t stretch = std::min<std::int64_t>(order.numel(), 100'000);
  const std::int64_t stride = std::max(stretch, order.numel() / 10);
  std::vector<bool> seen(keys.size());
  float last = 0;
  for (std::int64_t start = 0; start + stretch <= order.numel(); start += stride) {
    for (const std::int64_t id : to_vector(order.narrow(0, start, stretch))) {
      require(!seen.at(id) && keys[id] >= last, "the order is not sorted");
      seen[id] = true;
      last = keys[id];
    }
  }
}

}  // namespace

Job std_sort_job(const Lengths& lengths) {
  const auto pairs = std::make_shared<std::vector<std::int64_t>>(lengths.size());
  const auto sort = [&lengths, pairs] {
    Random random(0);
    for (std::int64_t i = 0; i < std::ssize(lengths); ++i) {
      (*pairs)[i] = std::int64_t{std::bit_cast<std::int32_t>(noisy(lengths[i], random))} << 32 | i;
    }
    std::sort(pairs->begin(), pairs->end());
  };

  sort();
  check_order(as_tensor(*pairs).bitwise_and(0xffffffffL), noisy_keys(lengths));
  return {[sort] { return wall_seconds(c10::kCPU, sort); }};
}

Job aten_sort_job(const Lengths& lengths, c10::Device device) {
  const std::vector<float> host_keys = noisy_keys(lengths);
  const at::Tensor keys = as_tensor(host_keys).to(device, at::kFloat, /*non_blocking=*/false, /*copy=*/true);

  check_order(std::get<1>(at::sort(keys)), host_keys);
  return {[keys] { return wall_seconds(keys.device(), [&] { at::sort(keys); }); }};
}

Job cub_sort_job(const Lengths& lengths, c10::Device device) {
  const std::vector<float> host_keys = noisy_keys(lengths);
  const std::int64_t count = std::ssize(lengths);
  const at::Tensor keys = as_tensor(host_keys).to(device);
  const at::Tensor ids = at::arange(count, at::kInt).to(device);
  const at::Tensor sorted_keys = at::empty({count}, keys.options());
  const at::Tensor order = at::empty({count}, ids.options());

  const auto sort = [=](void* scratch, std::size_t scratch_bytes) {
    const auto words = [](const at::Tensor& tensor) {
      return static_cast<std::uint32_t*>(tensor.data_ptr());
    };
    cub_sort_pairs(scratch, scratch_bytes,
                   {words(keys), words(ids), words(sorted_keys), words(order), static_cast<int>(count)},
                   current_stream(device).native_handle());
    return static_cast<std::int64_t>(scratch_bytes);
  };
  const at::Tensor scratch = at::empty({sort(nullptr, 0)}, at::device(device).dtype(at::kByte));
  const auto run = [=] { return wall_seconds(device, [&] { sort(scratch.data_ptr(), scratch.nbytes()); }); };

  run();
  check_order(order, host_keys);
  return {run};
}

}  // namespace snugbatch::bench

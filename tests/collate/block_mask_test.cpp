// Block masks of the random recipes' batches, against a test of every pair of cells.
#include <algorithm>

#include "runs/jobs.hpp"
#include "support/require.hpp"

namespace snugbatch::test {
namespace {

SNUG_BACKEND_SUITE(BlockMasks);

/// A number for each cell, which is the same within a segment.
Ints segments_of(const Recipe& recipe, const HostBatch& batch, const Sequence& sequence) {
  const Array& ids = batch[sequence.name];
  Ints segments;
  if (recipe.plan.layout != Layout::padded) {
    const Ints& bounds = batch[sequence.prefix + "cu_seq_lens_q"].values;
    for (std::size_t i = 1; i < bounds.size(); ++i) segments.resize(bounds[i], static_cast<Int>(i) - 1);
    return segments;
  }
  for (const Int length : batch.lengths.at(sequence.name)) {
    const Int edge = sequence.pad_left ? ids.shape[1] - length : length;
    for (Int cell = 0; cell < ids.shape[1]; ++cell) segments.push_back(cell < edge ? 0 : 1);
  }
  return segments;
}

/// The counts and the indices of the partial blocks, and then of the full ones.
Rows expected_lists(const Ints& segments, Int width, const BlockMaskOptions& options, bool transposed) {
  const Int size = options.block_size;
  const Int blocks = round_up(width, size) / size;
  const auto pairs_in = [&](Int row, Int own, Int other) {
    Int pairs = 0;
    for (Int a = own * size; a < std::min((own + 1) * size, width); ++a) {
      for (Int b = other * size; b < std::min((other + 1) * size, width); ++b) {
        const bool in_order = !options.causal || (transposed ? a <= b : b <= a);
        const bool near = std::abs(a - b) < options.sliding_window.value_or(width);
        pairs += segments[(row * width) + a] == segments[(row * width) + b] && in_order && near ? 1 : 0;
      }
    }
    return pairs;
  };
  Rows lists(4);
  for (Int list = 0; list < std::ssize(segments) / width * blocks; ++list) {
    Ints pairs;
    for (Int other = 0; other < blocks; ++other)
      pairs.push_back(pairs_in(list / blocks, list % blocks, other));
    for (const bool full : {false, true}) {
      Ints order = counting(blocks);
      const auto is_listed = [&](Int other) {
        return pairs[other] > 0 && (pairs[other] == size * size) == full;
      };
      lists[full ? 2 : 0].push_back(std::ranges::stable_partition(order, is_listed).begin() - order.begin());
      lists[full ? 3 : 1].insert(lists[full ? 3 : 1].end(), order.begin(), order.end());
    }
  }
  return lists;
}

TEST_P(BlockMasks, ListTheBlocksInWhichCellsAttend) {
  for_random_jobs(on_gpu() ? 60 : 400, 1, [](const Recipe& recipe, Random& random) {
    Loader loader = make_loader(recipe);
    if (loader.size() == 0) return;
    const Batch batch = loader.next();
    const HostBatch host = to_host(batch);
    for (const Sequence& sequence : sequences_of(recipe)) {
      const Int width = host[sequence.name].shape[1];
      if (host[sequence.name].shape[0] * width * width > 2'000'000) continue;
      BlockMaskOptions options{random.chance(0.6), random.pick<Int>({1, 2, 3, 8, 128})};
      if (random.chance(0.4)) options.sliding_window = random.between(1, 20);
      const BlockMask mask = block_mask(batch, options, sequence.name);
      const Ints segments = segments_of(recipe, host, sequence);
      require(to_array(mask.segments).values == segments, "the segments differ");
      const auto values = [](const at::Tensor& tensor) { return to_array(tensor).values; };
      require(Rows{values(mask.kv_num_blocks), values(mask.kv_indices), values(mask.full_kv_num_blocks),
                   values(mask.full_kv_indices)} == expected_lists(segments, width, options, false),
              "the keys' lists differ, in blocks of ", options.block_size);
      require(Rows{values(mask.q_num_blocks), values(mask.q_indices), values(mask.full_q_num_blocks),
                   values(mask.full_q_indices)} == expected_lists(segments, width, options, true),
              "the queries' lists differ, in blocks of ", options.block_size);
    }
  });
}

TEST_P(BlockMasks, RefuseSizesThatAreNotPositiveOrTooFine) {
  const Batch batch = make_loader({{tokens({40'000})}, {.batch_size = 1}}).next();
  EXPECT_TRUE(refuses([&] { std::ignore = block_mask(batch, {.block_size = 0}); }, {"block_size is 0"}));
  EXPECT_TRUE(
      refuses([&] { std::ignore = block_mask(batch, {.sliding_window = -1}); }, {"sliding_window is -1"}));
  EXPECT_TRUE(refuses([&] { std::ignore = block_mask(batch, {.block_size = 1}); }, {"raise block_size"}));
}

}  // namespace
}  // namespace snugbatch::test

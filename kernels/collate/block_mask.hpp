// FlexAttention's block lists, from the segments' bounds alone.
//
// The cells that a cell attends to are one range, whose two ends rise with the cell. So a block of cells
// touches one run of blocks, and covers a shorter run within that in full. The same holds for the cells that
// attend to it.
#pragma once

#include <functional>
#include <numeric>

#include "common/errors.hpp"
#include "common/executor.hpp"
#include "snugbatch/detail/stages.hpp"

namespace snugbatch::detail {

// Thread:  some entries of one block's two lists, or one cell's segment number.
// Traffic: two searches in the bounds, and then only stores, on which neighbouring threads stay neighbours.
struct WriteBlockMask {
  static constexpr u32 kEntriesAtOnce = 16;

  const u32* bounds;   // Null for padded rows, whose tokens are one segment and whose padding is another.
  const i64* lengths;  // Of padded rows.
  u32 bound_count;
  bool pad_left;
  u32 rows;
  u32 width;
  u32 block_size;
  u32 blocks;
  bool causal;
  u32 reach;                    // The farthest that a cell attends.
  i32* out[kBlockMaskTensors];  // In the order of `BlockMaskData`.

  struct Range {
    u32 begin;
    u32 end;
    [[nodiscard]] SNUG_HD u32 size() const { return end - begin; }
  };

  struct Segment {
    u32 number;
    Range cells;
  };

  [[nodiscard]] SNUG_HD Segment segment_of(u32 row, u32 cell) const {
    if (bounds == nullptr) {
      const auto length = static_cast<u32>(lesser<i64>(greater<i64>(lengths[row], 0), width));
      const u32 edge = pad_left ? width - length : length;
      return cell < edge ? Segment{0, {0, edge}} : Segment{1, {edge, width}};
    }
    const u32 first = row * width;
    const u32 number = last_starting_by(bounds, bound_count - 1, first + cell);
    // Bounds are the user's to change, so the range is kept within the row, and around the cell.
    return {number,
            {lesser(greater(bounds[number], first) - first, cell),
             lesser(greater(bounds[number + 1], first + cell + 1) - first, width)}};
  }

  // The keys of a query, or the queries of a key.
  [[nodiscard]] SNUG_HD Range partners(u32 row, u32 cell, bool of_key) const {
    const Range own = segment_of(row, cell).cells;
    return {causal && of_key ? cell : cell - lesser(reach, cell - own.begin),
            1 + (causal && !of_key ? cell : cell + lesser(reach, own.end - 1 - cell))};
  }

  // As Torch lists them: the blocks of `outer` that are not in `inner`, and then the others, each rising.
  SNUG_HD static u32 entry(Range outer, Range inner, u32 index) {
    const u32 used = outer.size() - inner.size();
    if (index < used) return outer.begin + index + (outer.begin + index < inner.begin ? 0 : inner.size());
    index -= used;
    if (index < outer.begin) return index;
    index -= outer.begin;
    return index < inner.size() ? inner.begin + index : outer.end + index - inner.size();
  }

  [[nodiscard]] SNUG_HD u32 threads_for_list() const { return divide_up(blocks, kEntriesAtOnce); }
  [[nodiscard]] SNUG_HD i64 list_threads() const { return 2 * i64{rows} * blocks * threads_for_list(); }
  [[nodiscard]] SNUG_HD i64 cell_threads() const { return i64{rows} * width; }

  SNUG_HD void write_lists(i64 list, u32 thread, bool of_key) const {
    const auto row = static_cast<u32>(list / blocks);
    const u32 first = static_cast<u32>(list % blocks) * block_size;
    const u32 count = lesser(block_size, width - first);
    const Range of_first = partners(row, first, of_key);
    const Range of_last = partners(row, first + count - 1, of_key);
    const Range touched{of_first.begin / block_size, divide_up(of_last.end, block_size)};
    Range full{divide_up(of_last.begin, block_size), of_first.end / block_size};
    if (count < block_size || full.end <= full.begin) full = {touched.end, touched.end};

    i32* const* own = out + (of_key ? 4 : 0);
    if (thread == 0) {
      own[0][list] = static_cast<i32>(touched.size() - full.size());
      own[2][list] = static_cast<i32>(full.size());
    }
    for (u32 i = thread; i < blocks; i += threads_for_list()) {
      own[1][(list * blocks) + i] = static_cast<i32>(entry(touched, full, i));
      own[3][(list * blocks) + i] = static_cast<i32>(entry(full, {full.end, full.end}, i));
    }
  }

  SNUG_HD void operator()(i64 i) const {
    if (i < cell_threads()) {
      const auto cell = static_cast<u32>(i);
      out[kBlockMaskTensors - 1][i] = static_cast<i32>(segment_of(cell / width, cell % width).number);
      return;
    }
    const i64 list = (i - cell_threads()) / threads_for_list();
    const i64 lists = i64{rows} * blocks;
    write_lists(list % lists, static_cast<u32>((i - cell_threads()) % threads_for_list()), list >= lists);
  }
};

template <class Exec>
BlockMaskData write_block_mask(Exec& exec, const SegmentBounds& segments, const BlockMaskOptions& options) {
  require_within("block_size", options.block_size, 1, kMaxCells);
  if (options.sliding_window) require_within("sliding_window", *options.sliding_window, 1, kMaxCells);
  require_within("the number of cells", segments.rows * segments.width, 1, kMaxCells);
  if (segments.bounds != nullptr)
    require_within("the size of cu_seq_lens", segments.bound_count, 2, kMaxExamples);
  const i64 blocks = divide_up(segments.width, options.block_size);
  if (segments.rows * blocks * blocks > kMaxCells) {
    refuse("block_size is ", options.block_size, ", so the mask would list ", segments.rows * blocks * blocks,
           " pairs of blocks, above the limit of ", kMaxCells, "; raise block_size");
  }
  WriteBlockMask write{.bounds = static_cast<const u32*>(segments.bounds),
                       .lengths = segments.lengths,
                       .bound_count = static_cast<u32>(segments.bound_count),
                       .pad_left = segments.pad_left,
                       .rows = static_cast<u32>(segments.rows),
                       .width = static_cast<u32>(segments.width),
                       .block_size = static_cast<u32>(options.block_size),
                       .blocks = static_cast<u32>(blocks),
                       .causal = options.causal,
                       .reach = static_cast<u32>(options.sliding_window.value_or(kMaxCells) - 1),
                       .out = {}};
  BlockMaskData mask;
  for (std::size_t i = 0; i < kBlockMaskTensors; ++i) {
    auto& [memory, shape] = mask[i];
    shape = {segments.rows, 1, blocks};
    if (i % 2 == 1) shape.push_back(blocks);
    if (i + 1 == kBlockMaskTensors) shape = {segments.rows, segments.width};
    const i64 entries = std::accumulate(shape.begin(), shape.end(), i64{1}, std::multiplies<>());
    memory = exec.allocate(static_cast<std::size_t>(entries) * sizeof(i32), "a block mask");
    write.out[i] = static_cast<i32*>(memory.data);
  }
  exec.for_each(write.cell_threads() + write.list_threads(), write);
  return mask;
}

}  // namespace snugbatch::detail

// Writes a tile's cells to each output, 16 bytes at a time.
#pragma once

#include "cuda/cells.cuh"

namespace snugbatch::detail {

// Where a warp regroups values narrower than int64, so that a lane gets 16 neighbouring bytes.
struct alignas(16) TileStaging {
  u8 bytes[kTileCells * sizeof(u32)];
};

template <class T>
struct alignas(2 * sizeof(T)) CellPair {
  T first;
  T second;
};

template <Goal kGoal>
class TileWriter {
 public:
  __device__ TileWriter(const CollateTask& task, const Block& block, u32 tile,
                        const Cell (&cells)[kCellsPerLane], TileStaging& staging)
      : task_(task), block_(block), tile_(tile), cells_(cells), staging_(staging) {}

  __device__ void write(const Output& output) {
    const i64 fill = output.fill;
    if (output.content == Content::tokens || output.content == Content::masked_ids) {
      load(output.values(), fill, [](const Cell& cell) { return Wanted{cell.real, cell.source}; });
      if (kGoal == Goal::masked && output.content == Content::masked_ids) {
        set([](const Cell& cell, i64 id) { return cell.extra >= 0 ? cell.extra : id; });
      }
    } else if (output.content == Content::mask) {
      set([&](const Cell& cell, i64 /*old*/) { return cell.real ? fill : 0; });
    } else if (output.content == Content::positions) {
      const i32 last = task_.padded ? static_cast<i32>(kMaxCells) : task_.last_position;
      set([&](const Cell& cell, i64 /*old*/) {
        return cell.real || !task_.padded ? task_.position_offset + lesser(cell.position, last) : 0;
      });
    } else if (output.content == Content::segment_index) {
      set([](const Cell& cell, i64 /*old*/) { return i64{cell.segment}; });
    } else {
      load_for_objective(output);
    }
    with_element_type(output.dtype, [&](auto zero) {
      store(static_cast<std::make_unsigned_t<decltype(zero)>*>(output.data));
    });
  }

 private:
  struct Wanted {
    bool wanted;
    i64 source;
  };

  __device__ void load_for_objective(const Output& output) {
    if constexpr (kGoal == Goal::causal) {
      const bool shifted = output.content == Content::shifted_labels;
      const Values mask = task_.sequences.each[block_.sequence].loss_mask;
      const auto label = [&](const Cell& cell) {
        return shifted ? Wanted{cell.extra != 0, cell.source + cell.extra}
                       : Wanted{cell.labelled, cell.source};
      };
      u32 ignored = 0;
      if (mask.present()) {
        load(mask, 1, label);
#pragma unroll
        for (u32 i = 0; i < kCellsPerLane; ++i) ignored |= (values_[i] == 0 ? 1U : 0U) << i;
      }
      load(output.values(), output.fill, label, ignored);
    } else if constexpr (kGoal == Goal::masked) {
      load(output.values(), output.fill,
           [](const Cell& cell) { return Wanted{cell.extra != kNotChosen, cell.source}; });
    } else if constexpr (kGoal == Goal::seq2seq) {
      load(output.values(), output.fill,
           [](const Cell& cell) { return Wanted{cell.extra != 0, cell.source - cell.extra}; });
      set([&](const Cell& cell, i64 label) {
        return cell.labelled ? task_.decoder_start_id : task_.decoder_id(label);
      });
    }
  }

  // The type is chosen once for all eight cells, so their loads are in flight together.
  template <class Choose>
  __device__ void load(Values from, i64 fill, const Choose& choose, u32 ignored = 0) {
    with_element_type(from.dtype, [&](auto zero) {
#pragma unroll
      for (u32 i = 0; i < kCellsPerLane; ++i) {
        const Wanted cell = choose(cells_[i]);
        values_[i] =
            cell.wanted && ((ignored >> i) & 1) == 0 ? __ldg(from.as<decltype(zero)>() + cell.source) : fill;
      }
    });
  }

  template <class Compute>
  __device__ void set(const Compute& compute) {
#pragma unroll
    for (u32 i = 0; i < kCellsPerLane; ++i) values_[i] = compute(cells_[i], values_[i]);
  }

  // Tiles are cut from the batch's cells as one array, not from its rows, so odd widths misalign nothing.
  template <class T>
  __device__ void store(T* data) {
    T* out = data + block_.cells_at + tile_;
    const u32 count = block_.cells - tile_;
    if (count < kTileCells) {
#pragma unroll
      for (u32 i = 0; i < kCellsPerLane; ++i) {
        if (cell_in_tile(i) < count) out[cell_in_tile(i)] = static_cast<T>(values_[i]);
      }
      return;
    }
    constexpr bool kStaged = sizeof(T) < sizeof(i64);
    auto* pairs = reinterpret_cast<CellPair<T>*>(kStaged ? static_cast<void*>(staging_.bytes) : out);
    if constexpr (kStaged) __syncwarp();
#pragma unroll
    for (u32 i = 0; i < kCellsPerLane; i += 2) {
      pairs[cell_in_tile(i) / 2] = {static_cast<T>(values_[i]), static_cast<T>(values_[i + 1])};
    }
    if constexpr (kStaged) {
      constexpr u32 kVectors = kTileCells * sizeof(T) / sizeof(uint4);
      __syncwarp();
#pragma unroll
      for (u32 first = 0; first < kVectors; first += kWarpSize) {
        const u32 vector = first + lane_id();
        if (vector < kVectors)
          reinterpret_cast<uint4*>(out)[vector] = reinterpret_cast<const uint4*>(staging_.bytes)[vector];
      }
    }
  }

  const CollateTask& task_;
  const Block& block_;
  u32 tile_;
  const Cell (&cells_)[kCellsPerLane];
  TileStaging& staging_;
  i64 values_[kCellsPerLane] = {};
};

}  // namespace snugbatch::detail

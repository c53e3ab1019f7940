// Writes a stretch of cells to each output, 16 bytes at a time.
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

// A lane keeps only its cells' places in the window, and reads the rest from there for each output: that
// leaves it few registers, and so the multiprocessor many warps. kGaps: truncation may have left a gap within
// a span. kSolid: `is_solid` holds, so no cell needs testing.
template <Goal kGoal, bool kGaps, bool kSolid>
class StretchWriter {
 public:
  __device__ StretchWriter(const CollateTask& task, const Block& block, const Stretch& stretch,
                           TileStaging& staging)
      : task_(task), block_(block), stretch_(stretch), staging_(staging) {
    if constexpr (!kSolid) {
      find_places<kGoal>(stretch, cell(0), places_);
      if (stretch.end - stretch.begin < kTileCells) {
        outside_ = cells_where(
            [&](u32 i) { return static_cast<u32>(cell(i)) - stretch.begin >= stretch.end - stretch.begin; });
      }
    }
    if constexpr (kGoal == Goal::masked) {
#pragma unroll
      for (u32 i = 0; i < kCellsPerLane; ++i) replacements_[i] = draw_replacement(i);
    }
  }

  __device__ void write_all() const {
    const OutputRange range = task_.ranges[block_.sequence];
    for (u32 i = range.first; i < range.first_listed; ++i) write(task_.outputs[i]);
  }

 private:
  using Loaded = i64[kCellsPerLane];

  __device__ void write(const Output& output) const {
    const i64 fill = output.fill;
    if (output.content == Content::mask) {
      store_any(output, [&](u32 i) { return real(i) ? fill : 0; });
    } else if (output.content == Content::positions) {
      const bool padded = task_.padded;
      const i32 last = padded ? static_cast<i32>(kMaxCells) : task_.last_position;
      const auto offset = static_cast<u32>(task_.position_offset);
      store<u64>(output, [&](u32 i) {
        return padded && !real(i) ? 0 : offset + static_cast<u32>(lesser(position(i), last));
      });
    } else if (output.content == Content::segment_index) {
      store<u32>(output, [&](u32 i) { return place(i) + stretch_.place_to_segment; });
    } else {
      i64 values[kCellsPerLane];
      load_content(output, values);
      store_any(output, [&](u32 i) { return values[i]; });
    }
  }

  [[nodiscard]] __device__ i32 cell(u32 i) const {
    return static_cast<i32>(stretch_.tile + (lane_id() * 2)) + cell_step(i);
  }
  [[nodiscard]] __device__ u32 place(u32 i) const { return kSolid ? stretch_.first_place : places_[i]; }
  [[nodiscard]] __device__ const SegmentEntry<kGoal>& segment(u32 i) const {
    return window_entry<kGoal>(place(i));
  }
  [[nodiscard]] __device__ i32 position(u32 i) const { return cell(i) - segment(i).first_cell; }
  [[nodiscard]] __device__ bool real(u32 i, i32 shift = 0) const {
    return kSolid || segment(i).holds(position(i) + shift);
  }

  // Of the token `shift` cells on, less the cell's own number.
  [[nodiscard]] __device__ i64 origin(u32 i, i32 shift) const {
    const SegmentEntry<kGoal>& own = segment(i);
    return kGaps && position(i) + shift >= own.head ? own.origin + own.gap : own.origin;
  }

  [[nodiscard]] __device__ i32 draw_replacement(u32 i) const {
    const Masking& masking = task_.masking;
    const i64 token = origin(i, 0) + cell(i);
    if (!real(i) || !masking.index.maskable(token)) return kNotChosen;
    const SegmentEntry<kGoal>& own = segment(i);
    const SegmentExtra<kGoal>& draw = own.extra;
    const u32 rank = masking.index.before(token) -
                     (kGaps && position(i) >= own.head ? draw.before_tail : draw.before_head);
    return Permutation(draw.maskable, draw.key).inverse(rank) < draw.chosen
               ? masking.replacement(draw.key, rank)
               : kNotChosen;
  }

  __device__ void load_content(const Output& output, Loaded& values) const {
    // Which cells show a token, and how many cells on it is.
    i32 shift = 0;
    u32 unwanted = 0;
    if constexpr (kGoal == Goal::causal) {
      if (output.content != Content::tokens) {
        shift = output.content == Content::shifted_labels ? 1 : 0;
        unwanted = unlabelled_cells(shift);
      }
    } else if constexpr (kGoal == Goal::masked) {
      if (output.content == Content::masked_labels)
        unwanted = cells_where([&](u32 i) { return replacements_[i] == kNotChosen; });
    } else if constexpr (kGoal == Goal::seq2seq) {
      if (output.content == Content::decoder_ids) shift = -1;
    }
    load(output.values(), output.fill, shift, unwanted, values);

#pragma unroll
    for (u32 i = 0; i < kCellsPerLane; ++i) {
      if (kGoal == Goal::masked && output.content == Content::masked_ids && replacements_[i] >= 0)
        values[i] = replacements_[i];
      if (kGoal == Goal::seq2seq && shift != 0) {
        values[i] =
            !kSolid && cell(i) == segment(i).start ? task_.decoder_start_id : task_.decoder_id(values[i]);
      }
    }
  }

  [[nodiscard]] __device__ u32 unlabelled_cells(i32 shift) const {
    const u32 cells = kSolid ? 0 : cells_where([&](u32 i) {
      return position(i) < greater(segment(i).extra.unlabelled - shift, 0);
    });
    const Values mask = task_.sequences.each[block_.sequence].loss_mask;
    if (!mask.present()) return cells;
    i64 counted[kCellsPerLane];
    load(mask, 0, shift, cells, counted);
    return cells_where([&](u32 i) { return counted[i] == 0; });
  }

  // A bit for each of the lane's cells.
  template <class Test>
  [[nodiscard]] __device__ static u32 cells_where(const Test& test) {
    u32 cells = 0;
#pragma unroll
    for (u32 i = 0; i < kCellsPerLane; ++i) cells |= test(i) ? 1U << i : 0;
    return cells;
  }

  // The type is chosen once for all of a lane's cells, and none is widened until all are loaded, so the loads
  // are in flight together.
  __device__ void load(Values from, i64 fill, i32 shift, u32 unwanted, Loaded& values) const {
    with_element_type(from.dtype, [&](auto zero) {
      using T = decltype(zero);
      const T* row = from.as<T>() + (cell(0) + shift);
      T loaded[kCellsPerLane];
      bool wanted[kCellsPerLane];
#pragma unroll
      for (u32 i = 0; i < kCellsPerLane; ++i) {
        wanted[i] = real(i, shift) && ((unwanted >> i) & 1) == 0;
        const T* source = row + origin(i, shift);
        loaded[i] = wanted[i] ? __ldg(source + cell_step(i)) : T{};
      }
#pragma unroll
      for (u32 i = 0; i < kCellsPerLane; ++i) values[i] = wanted[i] ? loaded[i] : fill;
    });
  }

  template <class Value>
  __device__ void store_any(const Output& output, const Value& value) const {
    if (output.dtype == DType::int64) return store<u64>(output, value);
    with_element_type(output.dtype,
                      [&](auto zero) { store<std::make_unsigned_t<decltype(zero)>>(output, value); });
  }

  // Tiles are cut from the batch's cells as one array, not from its rows, so odd widths misalign nothing.
  template <class T, class Value>
  __device__ void store(const Output& output, const Value& value) const {
    T* out = static_cast<T*>(output.data) + (block_.cells_at + stretch_.tile);
    CellPair<T> own[kCellsPerLane / 2];
#pragma unroll
    for (u32 i = 0; i < kCellsPerLane; i += 2)
      own[i / 2] = {static_cast<T>(value(i)), static_cast<T>(value(i + 1))};

    if (!kSolid && outside_ != kNone) {
      T* first = out + (std::size_t{lane_id()} * 2);
#pragma unroll
      for (u32 i = 0; i < kCellsPerLane; ++i) {
        if (((outside_ >> i) & 1) == 0)
          first[cell_step(i)] = i % 2 == 0 ? own[i / 2].first : own[i / 2].second;
      }
      return;
    }
    constexpr bool kStaged = sizeof(T) < sizeof(i64);
    auto* pairs = static_cast<CellPair<T>*>(kStaged ? static_cast<void*>(staging_.bytes) : out) + lane_id();
    if constexpr (kStaged) __syncwarp();
#pragma unroll
    for (u32 i = 0; i < kCellsPerLane / 2; ++i) pairs[std::size_t{i} * kWarpSize] = own[i];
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
  const Stretch& stretch_;
  TileStaging& staging_;
  u32 places_[kCellsPerLane] = {};
  u32 outside_ = kNone;  // A bit for each cell beyond the stretch, unless that is a whole tile.
  i32 replacements_[kCellsPerLane] = {};  // Under MaskedLM.
};

}  // namespace snugbatch::detail

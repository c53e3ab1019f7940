// Writes a stretch of cells to each output.
#pragma once

#include "cuda/mask_draws.cuh"
#include "cuda/staging.cuh"

namespace snugbatch::detail {

static_assert(most_stretch_cells(Goal::none) <= kTableSize);

template <Goal kGoal>
struct GoalMemory {
  Marks labelled;
};

template <>
struct GoalMemory<Goal::none> {};

template <>
struct GoalMemory<Goal::masked> {
  alignas(16) i32 replacements[most_stretch_cells(Goal::masked)];
};

// A warp's shared memory.
template <Goal kGoal>
struct WarpMemory : GoalMemory<kGoal> {
  union {
    Directory<MaskedSegment> masked;  // Done with before the first column is staged.
    Staging staging;
  };
  Marks real;
  Directory<u32> by_segment;
};

// Each lane describes its segment to the warp's tables, and then takes cells from them, whichever segment
// those are in.
template <Goal kGoal>
class StretchWriter {
 public:
  __device__ StretchWriter(const CollateTask& task, const Block& block, const Stretch& stretch,
                           WarpMemory<kGoal>& memory)
      : task_(task), block_(block), stretch_(stretch), memory_(memory) {}

  // Outputs from `first_apart` on are left to other warps. Under MaskedLM the replacements are drawn already.
  __device__ __forceinline__ void write_all(u32 first_apart) {
    memory_.real.set(stretch_.cells_at(0, span().length).within(stretch_.cells));
    const OutputRange range = task_.ranges[block_.sequence];
    for (u32 i = range.first; i < range.first_listed; ++i) write(task_.outputs[i]);
    if (task_.padded) write_row_facts(range.first_listed, first_apart);
  }

 private:
  [[nodiscard]] __device__ const Span& span() const { return stretch_.segment.span; }
  [[nodiscard]] __device__ Range own_cells() const { return stretch_.segment_cells.within(stretch_.cells); }

  __device__ __forceinline__ void write(const Output& output) {
    const u8* real = memory_.real.at;
    Directory<u32>& by_segment = memory_.by_segment;
    if (output.content == Content::mask) {
      with_bits_type(output.dtype, [&](auto zero) {
        using T = decltype(zero);
        // A mask of bytes is the marks as they are.
        const auto one = sizeof(T) == 1 ? T{1} : static_cast<T>(output.fill);
        store<T>(output, [&](i32 /*cell*/, u8 mark) { return mark * one; }, real);
      });
    } else if (output.content == Content::positions) {
      const auto offset = static_cast<u32>(task_.position_offset);
      by_segment.build(own_cells(), offset - static_cast<u32>(stretch_.segment.first_cell));
      const u32 last = offset + static_cast<u32>(task_.last_position);
      const auto in_row = [](i32 cell, u32 shift, u8 mark) { return mark != 0 ? cell + shift : 0; };
      const auto in_segment = [&](i32 cell, u32 shift) { return lesser(cell + shift, last); };
      if (task_.padded) return store<u64>(output, in_row, &by_segment, real);
      store<u64>(output, in_segment, &by_segment);
    } else if (output.content == Content::segment_index) {
      by_segment.build(own_cells(), stretch_.number);
      store<u32>(output, [](i32 /*cell*/, u32 number) { return number; }, &by_segment);
    } else {
      if (output.content != Content::tokens) mark_labels(output.content);
      stage(output.values());
      with_element_type(output.source_dtype, [&](auto zero) {
        write_column(output, memory_.staging.template values<decltype(zero)>());
      });
    }
  }

  // Ids and the labels that are made of them share one load.
  __device__ void stage(Values column) {
    if (column.data == staged_) return;
    memory_.staging.load(column, stretch_, kGoal == Goal::causal || kGoal == Goal::seq2seq ? 1 : 0);
    staged_ = column.data;
  }

  template <class T>
  __device__ void write_column(const Output& output, const T* values) const {
    const u8* real = memory_.real.at;
    const i64 fill = output.fill;
    const auto token = [&](i32 /*cell*/, u8 shown, T value) { return shown != 0 ? i64{value} : fill; };
    if (output.content == Content::tokens) {
      // Integers are widened. All else keeps its type, and moves as unsigned.
      if constexpr (std::is_unsigned_v<T>) {
        if (output.dtype != DType::int64) return store<T>(output, token, real, values);
      }
      store<i64>(output, token, real, values);
    } else if constexpr (kGoal == Goal::causal) {
      const T* labels = values + (output.content == Content::shifted_labels ? 1 : 0);
      const auto label = [&](i32 cell, u8 mark) { return token(cell, mark, labels[cell]); };
      store<i64>(output, label, memory_.labelled.at);
    } else if constexpr (kGoal == Goal::seq2seq) {
      const auto id = [&](i32 cell, u8 mark) {
        const i64 shifted = task_.decoder_id(token(cell, mark, values[cell - 1]));
        return mark == kStartsRow ? task_.decoder_start_id : shifted;
      };
      store<i64>(output, id, memory_.labelled.at);
    } else if constexpr (kGoal == Goal::masked) {
      const auto label = [&](i32 cell, i32 drawn, T value) {
        return token(cell, drawn != kNotChosen, value);
      };
      const auto id = [&](i32 cell, i32 drawn, u8 shown, T value) {
        return drawn >= 0 ? drawn : token(cell, shown, value);
      };
      if (output.content == Content::masked_labels)
        return store<i64>(output, label, memory_.replacements, values);
      store<i64>(output, id, memory_.replacements, real, values);
    }
  }

  // The window has looked these up already. A group is written with the stretch in which it begins.
  __device__ void write_row_facts(u32 first, u32 end) const {
    const u32 row = stretch_.number;
    if (!stretch_.cells.holds(of_first_in_group(stretch_.segment_cells.begin)) || row >= block_.example_rows)
      return;
#pragma unroll 1
    for (u32 i = first; i < end; ++i) {
      const Output& output = task_.outputs[i];
      i64 value = output.fill;
      if (row < block_.examples) {
        value = output.content == Content::lengths ? i64{span().length}
                                                   : task_.origin(stretch_.segment.piece).example;
      }
      static_cast<i64*>(output.data)[block_.examples_at + row] = value;
    }
  }

  // Marks the cells that show a label.
  __device__ void mark_labels(Content content) {
    if constexpr (kGoal == Goal::causal) {
      const i32 shift = content == Content::shifted_labels ? 1 : 0;
      const Sequence& sequence = task_.sequences.each[block_.sequence];
      const i32 unlabelled = span().length > 0 ? task_.unlabelled_tokens(sequence, stretch_.segment) : 0;
      const Range cells =
          stretch_.cells_at(greater(unlabelled - shift, 0), greater(span().length - shift, 0));
      memory_.labelled.set(cells.within(stretch_.cells));
      const Values mask = sequence.loss_mask;
      if (!mask.present()) return;
      stage(mask);
      with_bits_type(mask.dtype, [&](auto zero) {
        const auto* counted = memory_.staging.template values<decltype(zero)>() + shift;
        each_cell([&](i32 cell) {
          if (counted[cell] == 0) memory_.labelled.at[cell] = 0;
        });
      });
    } else if constexpr (kGoal == Goal::seq2seq) {
      const Range own = own_cells();
      memory_.labelled.set(stretch_.cells_at(1, span().length + 1).within(own));
      const i32 start = stretch_.segment_cells.begin;
      if (own.holds(start)) memory_.labelled.at[start] = kStartsRow;
      __syncwarp();
    }
  }

  template <class Visit>
  __device__ void each_cell(const Visit& visit) const {
#pragma unroll 1
    for (i32 cell = stretch_.cells.begin + lane(); cell < stretch_.cells.end; cell += kWarpSize) {
      visit(cell);
    }
    __syncwarp();
  }

  // Writes `value(cell, its entry in each table...)` to each cell, 16 bytes at a time. Stretches are cut from
  // the batch's cells as one array, not from its rows, so odd widths misalign nothing.
  template <class T, class Value, class... Tables>
  __device__ void store(const Output& output, const Value& value, const Tables*... tables) const {
    constexpr i32 kSize = kVectorBytes / sizeof(T);
    constexpr i32 kStep = kWarpSize * kSize;
    T* out = static_cast<T*>(output.data) + (block_.cells_at + stretch_.base);
    const auto store_vector = [&](i32 cell) {
      *reinterpret_cast<Vector<T>*>(out + cell) = [&](auto... entries) {
        Vector<T> vector;
#pragma unroll
        for (i32 i = 0; i < kSize; ++i) vector.at[i] = static_cast<T>(value(cell + i, entries.at[i]...));
        return vector;
      }(vector_at<kSize>(tables, cell)...);
    };
    // Whole vectors of any type.
    constexpr i32 kWhole = kVectorBytes;
    const Range cells = stretch_.cells;
    const Range whole{(cells.begin + kWhole - 1) & -kWhole, cells.end & -kWhole};

    i32 cell = whole.begin + (lane() * kSize);
    if constexpr (sizeof(T) == sizeof(i64)) {
      constexpr i32 kAtOnce = 4;
#pragma unroll 1
      for (; cell + ((kAtOnce - 1) * kStep) < whole.end; cell += kAtOnce * kStep) {
#pragma unroll
        for (i32 i = 0; i < kAtOnce; ++i) store_vector(cell + (i * kStep));
      }
    }
#pragma unroll 1
    for (; cell < whole.end; cell += kStep) store_vector(cell);

    // What lies before and after those is less than a cell for each lane.
    cell = cells.begin + lane();
    if (cell >= whole.begin) cell += greater(whole.end - whole.begin, 0);
    if (cell < cells.end) out[cell] = static_cast<T>(value(cell, vector_at<1>(tables, cell).at[0]...));
  }

  static constexpr u8 kStartsRow = 2;

  const CollateTask& task_;
  const Block& block_;
  const Stretch& stretch_;
  WarpMemory<kGoal>& memory_;
  const void* staged_ = nullptr;
};

}  // namespace snugbatch::detail

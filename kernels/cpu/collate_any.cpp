// The CPU's collator for what the tuned one cannot write: frames, any objective, and any span. It applies the
// plain collator's rules, but looks each segment up once, and copies stored tokens a run at a time.
#include <algorithm>

#include "cpu/exec.hpp"
#include "cpu/piece_rules.hpp"

namespace snugbatch::detail {
namespace {

// Consecutive cells of one segment, from `cell` on. Those at the positions [first_real, end_real) are real.
struct Chunk {
  Cell cell;
  u32 segment;
  i64 at;  // In the outputs.
  i32 count;

  [[nodiscard]] i32 first_real() const { return std::clamp(0, cell.position, cell.position + count); }
  [[nodiscard]] i32 end_real() const { return std::clamp(cell.length, first_real(), cell.position + count); }
};

// Fills the chunk's padding, and returns where its real cells go.
template <class T>
T* pad(const Output& output, const Chunk& chunk, i64 fill) {
  const i64 size = output.entry_size;
  T* out = static_cast<T*>(output.data) + (chunk.at * size);
  T* real = std::fill_n(out, (chunk.first_real() - chunk.cell.position) * size, static_cast<T>(fill));
  std::fill(real + ((chunk.end_real() - chunk.first_real()) * size), out + (chunk.count * size),
            static_cast<T>(fill));
  return real;
}

// Returns false if the output needs its rule for each cell.
bool copy_chunk(const CollateTask& task, const Matrix& matrix, u32 index, const Chunk& chunk) {
  constexpr std::size_t kCachedBytes = std::size_t{4} << 20;
  const Output& output = task.outputs.each[index];
  const bool is_mask = output.content == Content::mask && chunk.cell.length > 0;
  const bool is_stored = output.content == Content::frames ||
                         (output.content == Content::tokens && ((task.outputs.relabelled >> index) & 1) == 0);
  if (!is_mask && !is_stored) return false;
  with_element_type(output.dtype, [&]<class T>(T /*zero*/) {
    T* real = pad<T>(output, chunk, is_mask ? 0 : output.fill);
    if (is_mask) {
      std::fill_n(real, chunk.end_real() - chunk.first_real(), static_cast<T>(output.fill));
    } else {
      copy_entries(chunk.cell.tokens, output.column, output.entry_size, chunk.first_real(), chunk.end_real(),
                   real, bytes_of(i64{matrix.cells} * output.entry_size, output.dtype) > kCachedBytes);
    }
  });
  return true;
}

// Draws once for all outputs and chunks of a segment.
template <class Objective>
struct DrawnSegment {
  PieceRule<Objective> rule;
  u32 segment = kNone;
  std::vector<i64> row;

  void write(const Objective& objective, const Output& output, const Chunk& chunk) {
    i64* real = pad<i64>(output, chunk, output.fill);
    const i32 count = chunk.end_real() - chunk.first_real();
    if (count == 0) return;
    if (std::exchange(segment, chunk.segment) != chunk.segment)
      rule.draw(objective, chunk.cell.tokens, chunk.cell.key);
    if (count == chunk.cell.length) return rule.write(objective, output, chunk.cell, real);
    row.resize(static_cast<std::size_t>(chunk.cell.length));
    rule.write(objective, output, chunk.cell, row.data());
    std::copy_n(row.begin() + chunk.first_real(), count, real);
  }
};

template <class Objective>
void derive_chunk(const CollateTask& task, const Objective& objective, u32 index, const Chunk& chunk,
                  DrawnSegment<Objective>& drawn) {
  const Output output = task.outputs.each[index];
  if constexpr (!std::is_empty_v<PieceRule<Objective>>) {
    if (output.content == Content::derived) return drawn.write(objective, output, chunk);
  }
  Cell cell = chunk.cell;
  for (i64 at = chunk.at; at < chunk.at + chunk.count; ++at, ++cell.position) {
    store_value(output.data, output.dtype, at,
                task.relabel(index, task.cell_value(objective, output, chunk.segment, cell)));
    cell.starts_segment = false;
  }
}

// Writes the segments that start in the cells [begin, end).
template <class Objective>
void write_segments(const CollateTask& task, const Objective& objective, const Matrix& matrix, u32 begin,
                    u32 end, DrawnSegment<Objective>& drawn) {
  const Arrangement& arrangement = task.arrangement;
  const OutputRange range = task.outputs.ranges[matrix.sequence];
  const u32 ranks = task.outputs.context_size;
  for (u32 segment = arrangement.segment_holding(matrix, begin);
       arrangement.segment_start(matrix, segment) < end; ++segment) {
    const u32 start = arrangement.segment_start(matrix, segment);
    if (start < begin) continue;
    const u32 stop = arrangement.segment_start(matrix, segment + 1) / ranks;
    const u32 count = (stop - (start / ranks)) / (ranks > 1 ? 2 : 1);
    for (u32 own = start / ranks; own < stop; own += count) {
      const Chunk chunk{task.cell(matrix, segment, task.cell_of_rank(matrix, segment, own)), segment,
                        i64{matrix.cells_at} + own, static_cast<i32>(count)};
      for (u32 k = range.first_frames; k < range.first_list; ++k) {
        if (!copy_chunk(task, matrix, k, chunk)) derive_chunk(task, objective, k, chunk, drawn);
      }
    }
  }
}

}  // namespace

void collate_any(CpuExec& exec, const CollateTask& task, const AnyObjective& any, bool /*cells_are_tuned*/) {
  for (const Matrix& matrix : task.arrangement.all_matrices()) {
    const OutputRange range = task.outputs.ranges[matrix.sequence];
    constexpr i64 kValuesInAnItem = 4;
    i64 values = 0;
    for (u32 k = range.first_frames; k < range.first_list; ++k)
      values += i64{matrix.cells} * task.outputs.each[k].entry_size;
    const i64 threads = std::min<i64>(exec.threads_for(values / kValuesInAnItem), matrix.cells);
    in_slices(matrix.cells, threads, [&](i64 /*slice*/, i64 begin, i64 end) {
      const auto write = [&]<class Objective>(const Objective& objective) {
        DrawnSegment<Objective> drawn;  // Out here, since a read that fails runs no destructor.
        const auto own = [&] {
          write_segments(task, objective, matrix, static_cast<u32>(begin), static_cast<u32>(end), drawn);
        };
        exec.guarded([&] { run_vectorised(own); });
      };
      std::visit(write, any);
    });
    exec.guarded([&] {
      for (i64 i = 0, size = task.longest_list(matrix); i < size; ++i) task.write_lists_at(matrix, i);
    });
  }
}

}  // namespace snugbatch::detail

// The CPU's collator for what the tuned one cannot write: frames, any objective, and any span. It applies the
// plain collator's rules, but looks each segment up once, and copies stored tokens a run at a time.
#include <algorithm>
#include <cstring>

#include "common/images.hpp"
#include "cpu/exec.hpp"

namespace snugbatch::detail {
namespace {

// Copies the entries at the positions [begin, end), which the tokens must hold.
template <class To>
void copy_entries(const Tokens& tokens, ColumnId column, i64 entry_size, i32 begin, i32 end, To* out) {
  const Values values = tokens.sources->column(column, tokens.shard);
  with_element_type(values.dtype, [&]<class From>(From /*zero*/) {
    for (u32 run = 0; run < Span::kRuns; ++run) {
      const i32 first = std::max(tokens.span.run_start(run), begin);
      const i64 count = (std::min(tokens.span.run_start(run + 1), end) - first) * entry_size;
      if (count <= 0) continue;
      const From* from = values.as<From>() + (tokens.span.source(first) * entry_size);
      To* to = out + ((first - begin) * entry_size);
      if constexpr (std::is_same_v<From, To>) {
        std::memcpy(to, from, static_cast<std::size_t>(count) * sizeof(To));
      } else if constexpr (std::is_same_v<To, i64>) {  // Only integers change their type.
        std::copy_n(from, count, to);
      }
    }
  });
}

// Derives all real cells of a piece at once, for the objectives whose rule would make each cell start afresh.
class RowWriter {
 public:
  const i64* write(const Masked& masked, const Output& output, const Cell& cell) {
    const Tokens& tokens = cell.tokens;
    const Sources& sources = *tokens.sources;
    read(tokens, output.column, ids_);
    if (masked.whole_words) read(tokens, sources.word_starts, row_);
    starts_.resize(ids_.size() + 1);
    u32 words = 0;
    for (auto i = static_cast<u32>(tokens.repeated_first); std::cmp_less(i, tokens.end_of_new()); ++i) {
      starts_[words] = i;
      words += !sources.special.contains(ids_[i]) && (!masked.whole_words || row_[i] != 0) ? 1 : 0;
    }
    starts_[words] = static_cast<u32>(tokens.end_of_new());
    if (output.variant == Masked::labels) {
      row_.assign(ids_.size(), output.fill);
    } else {
      row_ = ids_;
    }
    if (words == 0) return row_.data();
    for_each_image(Permutation(words, cell.key), 0, masked.chosen_words(cell.key, words), [&](u32 word) {
      for (u32 i = starts_[word]; i < starts_[word + 1]; ++i) {
        if (!sources.special.contains(ids_[i]))
          row_[i] = masked.chosen_value(output, cell.key, word, static_cast<i32>(i), ids_[i]);
      }
    });
    return row_.data();
  }

  const i64* write(const Corrupted& corrupted, const Output& output, const Cell& cell) {
    read(cell.tokens, output.column, ids_);
    row_.resize(static_cast<std::size_t>(cell.length));
    if (!ids_.empty()) row_.front() = ids_.front();  // A single token has no span.
    corrupted.for_each_run(cell.tokens, cell.key, 0, [&](const Corrupted::Run& run) {
      std::copy_n(ids_.begin() + run.source, run.tokens, row_.begin() + run.cell);
      row_[run.sentinel_cell] = run.sentinel;
      return true;
    });
    row_.back() = corrupted.eos;
    return row_.data();
  }

 private:
  static void read(const Tokens& tokens, ColumnId column, std::vector<i64>& into) {
    into.resize(static_cast<std::size_t>(tokens.span.length));
    copy_entries(tokens, column, 1, 0, tokens.span.length, into.data());
  }

  std::vector<i64> ids_;
  std::vector<i64> row_;
  std::vector<u32> starts_;  // Of each word, and then the end.
};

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
bool copy_chunk(const CollateTask& task, u32 index, const Chunk& chunk) {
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
                   real);
    }
  });
  return true;
}

template <class Objective>
void derive_chunk(const CollateTask& task, const Objective& objective, u32 index, const Chunk& chunk,
                  RowWriter& rows) {
  const Output output = task.outputs.each[index];
  if constexpr (requires { rows.write(objective, output, chunk.cell); }) {
    if (output.content == Content::derived) {
      i64* real = pad<i64>(output, chunk, output.fill);
      if (chunk.first_real() < chunk.end_real())
        std::copy_n(rows.write(objective, output, chunk.cell) + chunk.first_real(),
                    chunk.end_real() - chunk.first_real(), real);
      return;
    }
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
                    u32 end) {
  const Arrangement& arrangement = task.arrangement;
  const OutputRange range = task.outputs.ranges[matrix.sequence];
  const u32 ranks = task.outputs.context_size;
  RowWriter rows;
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
        if (!copy_chunk(task, k, chunk)) derive_chunk(task, objective, k, chunk, rows);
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
      const auto write = [&](const auto& objective) {
        write_segments(task, objective, matrix, static_cast<u32>(begin), static_cast<u32>(end));
      };
      exec.guarded([&] { run_vectorised([&] { std::visit(write, any); }); });
    });
    exec.guarded([&] {
      for (i64 i = 0, size = task.longest_list(matrix); i < size; ++i) task.write_lists_at(matrix, i);
    });
  }
}

}  // namespace snugbatch::detail

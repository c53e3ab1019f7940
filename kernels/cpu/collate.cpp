// Collates segment by segment, so that each is a few plain copies and fills that the compiler vectorises.
#include <algorithm>
#include <array>
#include <span>

#include "corpus/read_guard.hpp"
#include "cpu/exec.hpp"
#include "cpu/masker.hpp"
#include "cpu/token_pass.hpp"
#include "cpu/vectorised.hpp"

namespace snugbatch::detail {
namespace {

using Segments = std::span<const Placed>;

SpecialIds unindexed_special_ids(const CollateTask& task) {
  if (task.streamed == nullptr) return {};
  return {task.streamed->special_ids.data(), static_cast<u32>(task.streamed->special_ids.size())};
}

class BlockWriter {
 public:
  // Of the segments that start within the cells [begin, stop) of each block.
  BlockWriter(const CollateTask& task, std::span<const Block> blocks, u32 begin, u32 stop)
      : task_(task),
        blocks_(blocks),
        writes_listed_(begin == 0),
        queue_(task, blocks, begin, stop),
        masker_(task.masking, unindexed_special_ids(task)) {}

  void write() {
    for (const Block& block : blocks_) {
      block_ = block;
      listed_rows_ = 0;
      sequence_ = task_.sequences.each[block.sequence];
      const OutputRange range = task_.ranges[block.sequence];
      pass_ = {task_, block};
      run_vectorised([&] {
        while (SegmentGroup* group = queue_.next_in(block)) write_group(*group, range);
      });
      for (u32 i = range.first_listed; writes_listed_ && i < range.end; ++i) {
        if (!is_looked_up(task_.outputs[i]) || listed_rows_ < block.example_rows) write_listed(i);
      }
    }
  }

 private:
  void write_group(SegmentGroup& group, OutputRange range) {
    const Segments rest = pass_.write(group.segments(), queue_.upcoming(), rest_.data());
    for (u32 i = range.first; i < range.first_listed; ++i) {
      segments_ = pass_.writes(i) ? rest : group.segments();
      if (!segments_.empty()) write_cells(i, group.first);
    }
    segments_ = group.segments();
    if (task_.goal == Goal::masked) mask_tokens(range);
    if (writes_listed_) list_looked_up(range);
  }

  template <class T>
  [[nodiscard]] T* cells(const Output& output) const {
    return static_cast<T*>(output.data) + block_.cells_at;
  }

  // `segment_number` is of the group's first segment.
  void write_cells(u32 index, u32 segment_number) {
    const Output& output = task_.outputs[index];
    switch (output.content) {
      case Content::mask:
        with_element_type(output.dtype,
                          [&]<class T>(T /*zero*/) { write_mask(cells<T>(output), output.fill); });
        break;
      case Content::positions:
        write_positions(cells<i64>(output));
        break;
      case Content::segment_index:
        for (const Placed& each : segments_) {
          std::fill(cells<u32>(output) + each.start, cells<u32>(output) + each.end, segment_number++);
        }
        break;
      case Content::masked_labels:
        std::fill(cells<i64>(output) + segments_.front().start, cells<i64>(output) + segments_.back().end,
                  output.fill);
        break;
      default:
        write_column(index);
    }
  }

  // In a sharded corpus, each segment has columns of its own, and maybe of another width.
  void write_column(u32 index) {
    const Output& output = task_.outputs[index];
    const Segments all = segments_;
    const std::size_t step = queue_.sharded() ? 1 : all.size();
    for (std::size_t i = 0; i < all.size(); i += step) {
      Values values = output.values();
      if (queue_.sharded()) {
        values = values_of(*task_.streamed->output_sources[index], all[i].shard);
        turn_to_shard(all[i].shard);
      }
      with_element_type(values.dtype, [&]<class T>(T /*zero*/) {
        write_from(values.as<T>(), output, all.subspan(i, step));
      });
    }
  }

  void turn_to_shard(u32 shard) {
    const SequenceSources& sources = task_.streamed->sequence_sources[block_.sequence];
    if (sources.loss_mask != nullptr) sequence_.loss_mask = values_of(*sources.loss_mask, shard);
    if (sources.prompt_lengths != nullptr)
      sequence_.prompt_lengths = values_of(*sources.prompt_lengths, shard);
  }

  template <class From>
  void write_from(const From* values, const Output& output, Segments some) const {
    if (output.content == Content::causal_labels || output.content == Content::shifted_labels) {
      write_causal_labels(values, output, output.content == Content::shifted_labels ? 1 : 0, some);
    } else if (output.content == Content::decoder_ids) {
      write_decoder_ids(values, output, some);
    } else if (output.dtype == DType::int64) {
      write_tokens(values, cells<i64>(output), output.fill, some);
    } else {
      write_tokens(values, cells<From>(output), output.fill, some);
    }
  }

  template <class From, class To>
  static void write_tokens(const From* values, To* out, i64 fill, Segments some) {
    for (const Placed& each : some) {
      copy_span(values, each.segment.span, 0, each.segment.span.length, out + each.first());
      pad(out, each, fill);
    }
  }

  // Most cells are real, so it is cheapest to say that all are and then correct the few.
  template <class T>
  void write_mask(T* out, i64 real) const {
    std::fill(out + segments_.front().start, out + segments_.back().end, static_cast<T>(real));
    for (const Placed& each : segments_) pad(out, each, 0);
  }

  void write_positions(i64* out) const {
    const i64 offset = task_.position_offset;
    for (const Placed& each : segments_) {
      const i32 last = each.last();
      i64 position = offset;
      for (i32 cell = each.first(); cell < last; ++cell) out[cell] = position++;
      if (task_.padded) {
        pad(out, each, 0);
        continue;
      }
      for (i32 cell = last; cell < each.end; ++cell)
        out[cell] = offset + std::min(cell - each.first(), task_.last_position);
    }
  }

  template <class From>
  void write_causal_labels(const From* values, const Output& output, i32 shift, Segments some) const {
    const i64 fill = output.fill;
    i64* out = cells<i64>(output);
    for (const Placed& each : some) {
      const Span span = each.segment.span;
      const i32 first =
          std::min(std::max(task_.unlabelled_tokens(sequence_, each.segment), shift), span.length);
      if (first == span.length) {
        std::fill(out + each.start, out + each.end, fill);
        continue;
      }
      i64* labelled = out + each.first() + first - shift;
      std::fill(out + each.start, labelled, fill);
      copy_span(values, span, first, span.length, labelled);
      std::fill(out + each.last() - shift, out + each.end, fill);
      if (!sequence_.loss_mask.present()) continue;
      with_element_type(sequence_.loss_mask.dtype, [&]<class T>(T /*zero*/) {
        const T* mask = sequence_.loss_mask.as<T>();
        for (i32 i = first; i < span.length; ++i)
          labelled[i - first] = mask[span.source(i)] != 0 ? labelled[i - first] : fill;
      });
    }
  }

  template <class From>
  void write_decoder_ids(const From* labels, const Output& output, Segments some) const {
    i64* out = cells<i64>(output);
    const i64 pad_id = task_.pad_id;
    for (const Placed& each : some) {
      const i32 first = std::min(each.first() + 1, each.end);
      const i32 last = std::min(each.last() + 1, each.end);
      std::fill(out + each.start, out + first, task_.decoder_id(output.fill));
      copy_span(labels, each.segment.span, 0, last - first, out + first);
      if constexpr (std::is_signed_v<From>) std::replace(out + first, out + last, kNoLabel, pad_id);
      std::fill(out + last, out + each.end, task_.decoder_id(output.fill));
      out[each.start] = task_.decoder_start_id;
    }
  }

  void mask_tokens(OutputRange range) {
    const Output* outputs = &task_.outputs[range.first];
    i64* ids = cells<i64>(outputs[0]);
    i64* labels = cells<i64>(*std::ranges::find(outputs, task_.outputs + range.first_listed,
                                                Content::masked_labels, &Output::content));
    for (const Placed& each : segments_) {
      if (each.segment.span.length > 0)
        masker_.mask(task_.origin(each.segment.piece), each.segment.span, ids + each.first(),
                     labels + each.first());
    }
  }

  static bool is_looked_up(const Output& output) {
    return output.content == Content::lengths || output.content == Content::example_ids;
  }

  // Saves looking each example up again.
  void list_looked_up(OutputRange range) {
    i64* lengths = nullptr;
    i64* ids = nullptr;  // Only the first sequence has them.
    for (u32 i = range.first_listed; i < range.end; ++i) {
      const Output& output = task_.outputs[i];
      if (is_looked_up(output))
        (output.content == Content::lengths ? lengths : ids) =
            static_cast<i64*>(output.data) + block_.examples_at;
    }
    const Piece* const origins = task_.origins;  // Set only where tests/thread-check poses as a GPU.
    i64 row = listed_rows_;
    for (const Placed& each : segments_) {
      if (each.piece == kNone) continue;
      const u32 example = each.segment.piece.example;
      if (ids != nullptr) ids[row] = origins != nullptr ? origins[example].example : example;
      lengths[row++] = each.segment.span.length;
    }
    listed_rows_ = static_cast<u32>(row);
  }

  void write_listed(u32 index) const {
    // Copies that no store can change, which lets the compiler take their tests out of the loops.
    const Block block = block_;
    Output output = task_.outputs[index];
    with_element_type(output.dtype, [&]<class T>(T /*zero*/) {
      T* out = static_cast<T*>(output.data) + CollateTask::listed_offset(block, output);
      const i64 size = CollateTask::listed_size(block, output);
      i64 i = is_looked_up(output) ? listed_rows_ : 0;
      if (output.content == Content::bounds) {
        const u32* starts = block.segments > 0 ? task_.listed_starts(block) : nullptr;
        for (const u32 base = starts != nullptr ? *starts : 0; i < block.segments; ++i)
          out[i] = static_cast<T>(starts[i] - base);
      } else if (output.content == Content::example_values && queue_.sharded()) {
        for (u32 row = 0; row < block.examples; ++row) {
          const u32 shard =
              shard_of(*task_.streamed->corpus, task_.pieces[task_.piece_in_row(block, row)].example);
          const Values values = values_of(*task_.streamed->output_sources[index], shard);
          output.source = values.data;
          output.source_dtype = values.dtype;
          for (const i64 end = i + output.entry_size; i < end; ++i)
            out[i] = static_cast<T>(task_.listed_value(block, output, i));
        }
      }
      for (; i < size; ++i) out[i] = static_cast<T>(task_.listed_value(block, output, i));
    });
  }

  const CollateTask& task_;
  std::span<const Block> blocks_;
  bool writes_listed_;
  SegmentQueue queue_;
  Masker masker_;

  // Of the block and the group that are being written.
  Block block_;
  Sequence sequence_;
  TokenPass pass_;
  Segments segments_;
  std::array<Placed, SegmentGroup::kMostSegments> rest_{};
  u32 listed_rows_ = 0;  // By `list_looked_up`.
};

void write_blocks(const CollateTask& task, std::span<const Block> blocks, i64 begin, i64 stop) {
  BlockWriter writer(task, blocks, static_cast<u32>(begin), static_cast<u32>(stop));
  if (task.streamed == nullptr) return writer.write();
  read_or_throw(*task.streamed->corpus, [&] { writer.write(); });
}

}  // namespace

void collate_blocks(CpuExec& exec, const CollateTask& task) {
  constexpr i64 kCellsInAnItem = 4;  // A cell takes well under a nanosecond.
  const auto threads_for = [&](const Block& block) { return exec.threads_for(block.cells / kCellsInAnItem); };
  const std::span<const Block> blocks(static_cast<const Block*>(task.blocks), task.block_count);
  if (std::ranges::all_of(blocks, [&](const Block& block) { return threads_for(block) == 1; }))
    return write_blocks(task, blocks, 0, kMaxCells);
  for (const Block& block : blocks) {
    in_slices(block.cells, threads_for(block),
              [&](i64 /*slice*/, i64 begin, i64 end) { write_blocks(task, {&block, 1}, begin, end); });
  }
}

}  // namespace snugbatch::detail

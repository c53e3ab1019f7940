// Everything that one collate launch needs, and the rules that both backends follow.
//
// In every layout a batch's cells, row after row, fall into consecutive *segments*: a padded row, an example
// of a flat or packed row, or a tail of padding. Layouts differ only in where segments start.
#pragma once

#include "collate/masking.hpp"
#include "corpus/span.hpp"
#include "snugbatch/detail/run.hpp"

namespace snugbatch::detail {

inline constexpr u32 kMaxBlocks = 32;  // In one launch.

// Blocks start at multiples of this many entries, so that even one-byte outputs fill whole sectors.
inline constexpr u32 kBlockAlignment = 32;

enum class Goal : u8 { none, causal, masked, seq2seq };

enum class Content : u8 {
  // For each cell.
  tokens,
  mask,
  positions,
  segment_index,
  causal_labels,
  shifted_labels,
  masked_ids,
  masked_labels,
  decoder_ids,
  // For each example.
  example_values,
  example_ids,
  lengths,
  // For each segment, and one more.
  bounds,
};

struct Output {
  const void* source = nullptr;
  void* data = nullptr;
  i64 fill = 0;  // As bits of `dtype`. For a mask, the value of real tokens.
  u32 entry_size = 1;
  Content content = Content::tokens;
  DType source_dtype = DType::int64;
  DType dtype = DType::int64;

  [[nodiscard]] SNUG_HD Values values() const { return {source, source_dtype}; }
};

// A sequence's outputs: [first, first_listed) have an entry for each cell, and [first_listed, end) do not.
struct OutputRange {
  u8 first = 0;
  u8 first_listed = 0;
  u8 end = 0;
};

struct Segment {
  Span span{};
  Piece piece{};
  i32 first_cell = 0;  // Of the span, within the batch.
};

struct Recipe;

struct CollateTask {
  Goal goal = Goal::none;
  bool padded = true;
  bool pad_left = false;
  i32 last_position = 0;  // Where positions in a tail stop.
  i64 position_offset = 0;
  i64 pad_id = 0;
  i64 decoder_start_id = 0;
  Masking masking{};

  PieceTable pieces{};
  // When streaming to a GPU, each piece is an example of an excerpt. These are the corpus's own pieces.
  const Piece* origins = nullptr;
  // When streaming to the CPU, this has the columns' shards, and their reads are guarded.
  const Recipe* streamed = nullptr;
  const u32* order = nullptr;           // The piece in each slot.
  const u32* segment_pieces = nullptr;  // The piece in each listed segment, or kNone.
  const u32* segment_starts = nullptr;  // In cells, modulo 2^32. Sequence after sequence.
  i64 segment_stride = 0;

  Sequences sequences{};
  OutputRange ranges[kMaxSequences];
  Output outputs[kMaxOutputs];
  u32 block_count = 0;
  Block blocks[kMaxBlocks];

  [[nodiscard]] SNUG_HD Piece origin(Piece piece) const {
    return origins != nullptr ? origins[piece.example] : piece;
  }

  [[nodiscard]] SNUG_HD const u32* listed_starts(const Block& block) const {
    return segment_starts + (block.sequence * segment_stride) + block.first_segment;
  }

  // Any index will do: segments past the last are empty, and start at the batch's end.
  [[nodiscard]] SNUG_HD u32 segment_start(const Block& block, u32 index) const {
    if (index < block.segments) return listed_starts(block)[index] - listed_starts(block)[0];
    const u64 start = block.covered + (u64{index - block.segments} * block.width);
    return static_cast<u32>(lesser<u64>(start, block.cells));
  }

  [[nodiscard]] SNUG_HD u32 piece_in_row(const Block& block, u32 row) const {
    return row < block.examples ? order[block.first_slot + row] : kNone;
  }

  [[nodiscard]] SNUG_HD u32 piece_in_segment(const Block& block, u32 index) const {
    if (padded) return piece_in_row(block, index);
    return index < block.segments ? segment_pieces[block.first_segment + index] : kNone;
  }

  [[nodiscard]] SNUG_HD Segment segment(const Block& block, u32 piece, u32 start) const {
    Segment result;
    if (piece != kNone) {
      result.piece = pieces[piece];
      result.span = sequences.each[block.sequence].span(result.piece);
    }
    result.first_cell =
        static_cast<i32>(start) + (pad_left ? static_cast<i32>(block.width) - result.span.length : 0);
    return result;
  }

  // How many of a segment's first cells get no causal label. In a padded row the model's shift drops the
  // first.
  [[nodiscard]] SNUG_HD i32 unlabelled_tokens(const Sequence& sequence, const Segment& segment) const {
    return greater(sequence.prompt_tokens(segment.piece, segment.span), padded ? 0 : 1);
  }

  [[nodiscard]] SNUG_HD i64 decoder_id(i64 label) const { return label == kNoLabel ? pad_id : label; }

  [[nodiscard]] SNUG_HD static i64 listed_size(const Block& block, const Output& output) {
    return output.content == Content::bounds ? block.bounds : i64{block.example_rows} * output.entry_size;
  }

  [[nodiscard]] SNUG_HD static i64 listed_offset(const Block& block, const Output& output) {
    return output.content == Content::bounds ? block.bounds_at : i64{block.examples_at} * output.entry_size;
  }

  // Element `index` of an output that has no entry for each cell.
  [[nodiscard]] SNUG_HD i64 listed_value(const Block& block, const Output& output, i64 index) const {
    if (output.content == Content::bounds) return segment_start(block, static_cast<u32>(index));
    const i64 row = output.entry_size == 1 ? index : index / output.entry_size;
    const u32 found = piece_in_row(block, static_cast<u32>(row));
    if (found == kNone) return output.fill;
    const Piece piece = pieces[found];
    if (output.content == Content::example_ids) return origin(piece).example;
    if (output.content == Content::lengths) return sequences.each[block.sequence].span(piece).length;
    return output.values()[((piece.example - row) * output.entry_size) + index];
  }
};

}  // namespace snugbatch::detail

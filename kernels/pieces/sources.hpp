// The columns that batches are made from. Rules name a column by its number here, so the same rule reads a
// resident corpus, any shard of one, or a streamed excerpt.
#pragma once

#include "pieces/token_index.hpp"
#include "snugbatch/detail/corpus_data.hpp"

namespace snugbatch::detail {

using ColumnId = u8;
inline constexpr ColumnId kNoColumn = 0xFF;

// Values that count or index a sequence's tokens change when a piece has only some of them.
enum class Meaning : u8 { plain, leading_tokens, token_index };

// What the host knows of a numbered column.
struct ColumnUse {
  const ColumnData* column = nullptr;
  u32 sequence = 0;
  Meaning meaning = Meaning::plain;

  friend bool operator==(const ColumnUse&, const ColumnUse&) = default;
};

struct Sources {
  Sequences sequences{};
  Values columns[kMaxColumns];  // Of the first shard.
  ColumnId column_count = 0;
  u64 ragged_columns = 0;  // A bit for each.

  ColumnId indexed_column = kNoColumn;  // The ids that the next two describe, if any id is special.
  ColumnId word_starts = kNoColumn;
  IdSet special{};
  TokenIndex ordinary{};  // Left out for a corpus that is streamed, whose tokens are read only as needed.
  // A bit for each token of an excerpt, whose device cannot read `special`.
  const u32* not_special = nullptr;

  // An answer's start and end, which are cut away together.
  ColumnId answer_start = kNoColumn;
  ColumnId answer_end = kNoColumn;

  // Only a corpus on the host has several shards.
  u32 shard_count = 1;
  const u32* shard_starts = nullptr;      // Each shard's first example, and then the number of examples.
  const Values* shard_columns = nullptr;  // Shard after shard.
  const CorpusData* guarded = nullptr;    // If set, a failed read of its files throws. See read_guard.hpp.

  [[nodiscard]] SNUG_HD u32 shard_of(u32 example) const {
    return shard_count == 1 ? 0 : last_starting_by(shard_starts, shard_count, example);
  }

  [[nodiscard]] SNUG_HD Values column(ColumnId id, u32 shard) const {
    return shard_count == 1 ? columns[id] : shard_columns[(shard * column_count) + id];
  }
};

// One piece of one sequence, as a rule reads it. Positions count from the piece's first kept token.
struct Tokens {
  const Sources* sources = nullptr;
  u32 sequence = 0;
  Piece piece{};
  Span span{};
  u32 shard = 0;
  i32 repeated_first = 0;  // Tokens at either end whose labels are in another part.
  i32 repeated_last = 0;

  [[nodiscard]] SNUG_HD static Tokens of(const Sources& sources, u32 sequence, Piece piece) {
    const Sequence& own = sources.sequences.each[sequence];
    const Repeats& repeats = sources.sequences.repeats;
    Tokens tokens{&sources, sequence, piece, own.span(piece), sources.shard_of(piece.example)};
    if (repeats.of_parts != nullptr) {
      tokens.repeated_first = static_cast<i32>(repeats.of_parts[2 * i64{piece.example}]);
      tokens.repeated_last = static_cast<i32>(repeats.of_parts[(2 * i64{piece.example}) + 1]);
    }
    const i32 length = tokens.span.length;
    if (!repeats.any() || own.ranges.length(piece.example) == length) return tokens;
    const auto prefix = static_cast<i32>(repeats.prefix_of(piece.example));
    const auto skip = static_cast<i32>(piece.skip);
    const i32 left = own.ranges.length(piece.example) - skip - length;
    tokens.span = {tokens.span.begin - skip, length, prefix, skip, static_cast<i32>(repeats.suffix), left};
    tokens.repeated_first = skip > 0 ? prefix + static_cast<i32>(repeats.overlap) : 0;
    tokens.repeated_last = left > 0 ? tokens.span.suffix : 0;
    return tokens;
  }

  // With one token more, if the piece has a token and its example goes on.
  [[nodiscard]] SNUG_HD Tokens with_next() const {
    if (span.length == 0) return *this;
    return of(*sources, sequence, {piece.example, piece.skip, static_cast<u32>(span.length) + 1});
  }

  [[nodiscard]] SNUG_HD bool holds(i32 position) const { return position >= 0 && position < span.length; }

  // Whether this part is the one that has the token's label.
  [[nodiscard]] SNUG_HD bool is_new(i32 position) const {
    return position >= repeated_first && position < end_of_new();
  }
  [[nodiscard]] SNUG_HD i32 end_of_new() const { return span.length - repeated_last; }

  [[nodiscard]] SNUG_HD i64 at(ColumnId column, i32 position) const {
    return sources->column(column, shard)[span.source(position)];
  }

  // The piece's values in any column: its tokens', or its example's.
  [[nodiscard]] SNUG_HD Span span_in(bool ragged, i32 entry_size) const {
    return ragged ? span : Span{i64{piece.example} * entry_size, entry_size, entry_size, 0};
  }
  [[nodiscard]] Span span_in(const ColumnData& column) const {
    return span_in(column.ragged, static_cast<i32>(column.entry_size()));
  }

  // The position of the token at `index` of the stored row, or -1 if the piece lacks it. The index just past
  // the example, which is an exclusive end, goes with its last token.
  [[nodiscard]] SNUG_HD i64 position_of(i64 index) const {
    const TokenRanges& ranges = sources->sequences.each[sequence].ranges;
    const i64 token = ranges.offsets[piece.example] + lesser(index, kMaxStoredLength + 1);
    const i64 past = token == ranges.ends[piece.example] ? 1 : 0;
    const i64 position = span.position_of(token - past - span.begin);
    return position >= 0 ? position + past : -1;
  }

  // An index that is negative or beyond the example is how people say "no token".
  [[nodiscard]] SNUG_HD bool names_token(i64 index) const {
    const TokenRanges& ranges = sources->sequences.each[sequence].ranges;
    return index >= 0 && index <= ranges.ends[piece.example] - ranges.offsets[piece.example];
  }

  // As `position_of`, for an element of a column of positions. Half an answer is none.
  [[nodiscard]] SNUG_HD i64 position_in(ColumnId column, i64 element) const {
    if (column == sources->answer_start || column == sources->answer_end) {
      const ColumnId other = column == sources->answer_start ? sources->answer_end : sources->answer_start;
      const i64 index = sources->column(other, shard)[element];
      if (names_token(index) && position_of(index) < 0) return -1;
    }
    return position_of(sources->column(column, shard)[element]);
  }

  // What the batch shows for that element, if the piece's first token is at `origin`.
  [[nodiscard]] SNUG_HD i64 moved_index(ColumnId column, i64 element, i64 origin) const {
    const i64 index = sources->column(column, shard)[element];
    return names_token(index) ? origin + greater<i64>(position_in(column, element), 0) : index;
  }

  // How many of the piece's tokens are among the leading ones that `column` counts, such as a prompt.
  [[nodiscard]] SNUG_HD i32 leading(ColumnId column) const {
    if (column == kNoColumn) return 0;
    const u32 skipped = sources->sequences.repeats.any() ? 0 : piece.skip;  // Before the span begins.
    return span.kept_of_first(sources->column(column, shard)[piece.example] - skipped);
  }

  [[nodiscard]] SNUG_HD bool is_ordinary(i32 position) const {
    if (sources->not_special != nullptr)
      return TokenIndex{sources->not_special}.contains(span.source(position));
    return sources->indexed_column == kNoColumn ||
           !sources->special.contains(at(sources->indexed_column, position));
  }

  // Without `word_starts`, each ordinary token is a word.
  [[nodiscard]] SNUG_HD bool starts_word(i32 position) const {
    return is_ordinary(position) &&
           (sources->word_starts == kNoColumn || at(sources->word_starts, position) != 0);
  }

  // How many words start in the first `count` tokens. Without an index, this reads them.
  [[nodiscard]] SNUG_HD u32 words_in_first(i32 count) const {
    if (sources->ordinary.bits != nullptr || sources->indexed_column == kNoColumn)
      return sources->ordinary.in_first(span, count);
    u32 found = 0;
    for (i32 i = 0; i < count; ++i) found += starts_word(i) ? 1 : 0;
    return found;
  }
};

}  // namespace snugbatch::detail

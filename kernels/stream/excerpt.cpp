#include "stream/excerpt.hpp"

#include <algorithm>
#include <numeric>

#include "corpus/read_guard.hpp"

namespace snugbatch::detail {
namespace {

constexpr std::size_t kAlignment = 32;
constexpr std::size_t kPrefetchDistance = 8;

template <class From, class To>
To* append(const From* from, i64 count, To* to) {
  if constexpr (std::is_same_v<From, To>) return std::copy_n(from, count, to);
  return std::transform(from, from + count, to, [](From value) { return static_cast<To>(value); });
}

DType dtype_in_excerpt(const ColumnUse& use) {
  if (use.meaning == Meaning::plain) return narrowest_type(*use.column);
  return use.meaning == Meaning::leading_tokens ? DType::int32 : DType::int64;
}

}  // namespace

// Hands out consecutive arrays of the host buffer.
class ExcerptWriter::Cursor {
 public:
  Cursor(void* host, const void* destination)
      : host_(static_cast<u8*>(host)), destination_(static_cast<const u8*>(destination)) {}

  template <class T>
  T* claim(std::size_t count) {
    return reinterpret_cast<T*>(host_ +
                                std::exchange(used_, used_ + round_up(count * sizeof(T), kAlignment)));
  }

  // Where a claimed array will be.
  template <class T>
  const T* sent(const T* array) const {
    return reinterpret_cast<const T*>(destination_ + (reinterpret_cast<const u8*>(array) - host_));
  }

  [[nodiscard]] std::size_t used() const { return used_; }

 private:
  u8* host_;
  const u8* destination_;
  std::size_t used_ = 0;
};

bool ExcerptWriter::carries() const {
  return std::ranges::any_of(collator_->contents->labels, &LabelRule::carries);
}

std::size_t ExcerptWriter::bytes(const BatchBound& size) const {
  const std::vector<ColumnUse>& columns = collator_->contents->columns;
  const i64 sequences = collator_->schema.size();
  // Origins and order; offsets; the segments' pieces and starts; the index of ordinary tokens.
  i64 total =
      (size.pieces * 12) + ((size.pieces + 1) * sequences * 8) + (size.segments * 4 * (1 + sequences));
  if (collator_->contents->spec.context_size > 1)
    total += ((size.segments + 1) * 4 * sequences) + static_cast<i64>(kAlignment);
  const i64 carried = carries() ? size.pieces : 0;  // Tokens beyond the pieces, whose lengths then go too.
  total += carried > 0 ? (4 * carried) + static_cast<i64>(kAlignment) : 0;
  if (collator_->sources.sequences.repeats.any()) total += (8 * size.pieces) + static_cast<i64>(kAlignment);
  if (collator_->sources.indexed_column != kNoColumn) total += TokenIndex::words_for(size.tokens) * 8;
  if (collator_->sources.word_starts != kNoColumn)
    total += (TokenIndex::words_for(size.tokens) * 4) + static_cast<i64>(kAlignment);
  std::array<std::size_t, kMaxSequences> token_bytes{};
  for (const ColumnUse& use : columns) {
    if (use.column->ragged) {
      token_bytes[use.sequence] += bytes_of(use.column->entry_size(), dtype_in_excerpt(use));
    } else {
      total += static_cast<i64>(bytes_of(size.pieces * use.column->entry_size(), dtype_in_excerpt(use)));
    }
  }
  const std::size_t arrays = 6 + static_cast<std::size_t>(sequences) + columns.size();
  std::size_t ragged = static_cast<std::size_t>(size.tokens + carried) * std::ranges::max(token_bytes);
  // Under span corruption the inputs are shorter than the stored tokens.
  if (size.by_sequence.size() > 1 && !collator_->schema.makes_target) {
    std::size_t sum = 0;
    for (std::size_t i = 0; i < size.by_sequence.size(); ++i)
      sum += static_cast<std::size_t>(std::min(size.by_sequence[i], size.tokens)) * token_bytes[i];
    ragged = std::min(ragged, sum);
  }
  return static_cast<std::size_t>(total) + ragged + (arrays * kAlignment);
}

std::size_t ExcerptWriter::write(Arrangement& arrangement, Sources& sources, void* host,
                                 const void* destination) {
  Cursor cursor(host, destination);
  stored_ = collator_->sources;
  stored_.sequences.draw_crops(arrangement.key);
  list_pieces(arrangement, cursor);
  if (arrangement.shares_rows) copy_segments(arrangement, cursor);
  sources = stored_;
  sources.shard_count = 1;
  for (u32 i = 0; i < sources.sequences.count; ++i) copy_sequence(sources, i, cursor);
  return cursor.used();
}

void ExcerptWriter::list_pieces(Arrangement& arrangement, Cursor& cursor) {
  pieces_.clear();
  u32 first = 0;
  for (Matrix& matrix : std::span(arrangement.matrices).first(arrangement.matrix_count)) {
    if (matrix.sequence == 0) {
      first = static_cast<u32>(pieces_.size());
      for (u32 i = 0; i < matrix.examples; ++i)
        pieces_.push_back(arrangement.pieces[arrangement.piece_of_example(matrix, i)]);
    }
    matrix.first_slot = first;
  }
  auto* examples = cursor.claim<u32>(2 * pieces_.size());
  u32* starts = std::ranges::transform(pieces_, examples, &Piece::example).out;
  const Sequence& first_sequence = stored_.sequences.each[0];
  std::ranges::transform(pieces_, starts, [&](Piece piece) {
    return collator_->contents->spec.starts_output ? first_sequence.start(piece) : 0;
  });
  auto* order = cursor.claim<u32>(pieces_.size());
  std::iota(order, order + pieces_.size(), 0U);
  // Pieces that skip tokens are not truncated, so their starts are their skips.
  arrangement.origin_starts = cursor.sent(starts);
  arrangement.origins = {cursor.sent(examples),
                         arrangement.pieces.skips != nullptr ? cursor.sent(starts) : nullptr};
  arrangement.pieces = {};
  if (carries()) {
    auto* lengths = cursor.claim<u32>(pieces_.size());
    std::ranges::transform(pieces_, lengths, &Piece::length);
    arrangement.pieces.lengths = cursor.sent(lengths);
    for (Piece& piece : pieces_) ++piece.length;
  }
  arrangement.order = cursor.sent(order);
}

void ExcerptWriter::copy_segments(Arrangement& arrangement, Cursor& cursor) const {
  const u32 sequences = collator_->schema.size();
  std::size_t segments = 0;
  for (const Matrix& matrix : arrangement.all_matrices())
    segments += matrix.sequence == 0 ? matrix.segments : 0;
  auto* pieces = cursor.claim<u32>(segments);
  auto* starts = cursor.claim<u32>(segments * sequences);
  u32* gaps = arrangement.gaps_before != nullptr ? cursor.claim<u32>((segments + 1) * sequences) : nullptr;
  u32 first = 0;
  for (Matrix& matrix : std::span(arrangement.matrices).first(arrangement.matrix_count)) {
    if (gaps != nullptr) {
      u32* own = gaps + (matrix.sequence * (segments + 1)) + first;
      const u32 before = first == 0 ? 0 : *own;
      for (u32 i = 0; i <= matrix.segments; ++i)
        own[i] = before + arrangement.segment_start(matrix, i) - arrangement.start_without_gaps(matrix, i);
    }
    std::copy_n(arrangement.starts_of(matrix), matrix.segments,
                starts + (matrix.sequence * segments) + first);
    for (u32 i = 0, slot = matrix.first_slot; i < matrix.segments; ++i)
      pieces[first + i] = arrangement.piece_in_segment(matrix, i) == kNone ? kNone : slot++;
    matrix.first_segment = first;
    if (matrix.sequence + 1 == sequences) first += matrix.segments;
  }
  arrangement.segment_pieces = cursor.sent(pieces);
  arrangement.segment_starts = cursor.sent(starts);
  arrangement.segment_stride = static_cast<i64>(segments);
  if (gaps != nullptr) arrangement.gaps_before = cursor.sent(gaps);
  arrangement.gap_stride = arrangement.segment_stride + 1;
}

void ExcerptWriter::copy_sequence(Sources& sources, u32 sequence, Cursor& cursor) {
  const Sources& stored = stored_;
  const std::size_t count = pieces_.size();
  tokens_.resize(count);
  auto* offsets = cursor.claim<i64>(count + 1);
  offsets[0] = 0;
  for (std::size_t i = 0; i < count; ++i) {
    if (i + kPrefetchDistance < count)
      __builtin_prefetch(stored.sequences.each[sequence].ranges.begins +
                         pieces_[i + kPrefetchDistance].example);
    tokens_[i] = Tokens::of(stored, sequence, pieces_[i]);
    offsets[i + 1] = offsets[i] + tokens_[i].span.length;
  }
  sources.sequences.each[sequence] = {TokenRanges::whole(cursor.sent(offsets)), offsets[count]};

  if (stored.sequences.repeats.any()) {
    auto* repeated = cursor.claim<u32>(2 * count);
    sources.sequences.repeats = {.of_parts = cursor.sent(repeated)};
    for (const Tokens& tokens : tokens_) {
      *repeated++ = static_cast<u32>(tokens.repeated_first);
      *repeated++ = static_cast<u32>(tokens.repeated_last);
    }
  }

  Values ids;
  Values word_starts;
  for (ColumnId id = 0; id < stored.column_count; ++id) {
    const ColumnUse& use = collator_->contents->columns[id];
    if (use.sequence != sequence) continue;
    const DType dtype = dtype_in_excerpt(use);
    const i64 entries = use.column->ragged ? offsets[count] : std::ssize(pieces_);
    u8* values = cursor.claim<u8>(bytes_of(entries * use.column->entry_size(), dtype));
    read_or_throw(*collator_->corpus, [&] { copy_column(id, dtype, values); });
    sources.columns[id] = {cursor.sent(values), dtype};
    if (id == stored.indexed_column) ids = {values, dtype};
    if (id == stored.word_starts) word_starts = {values, dtype};
  }
  if (ids.data == nullptr) return;
  const auto words = static_cast<std::size_t>(TokenIndex::words_for(offsets[count]));
  IndexTokens index{ids, offsets[count], stored.special, cursor.claim<u32>(words), cursor.claim<u32>(words)};
  const u32* not_special = index.bits;
  for (std::size_t word = 0; word < words; ++word) index(static_cast<i64>(word));
  if (word_starts.data != nullptr) {  // The index then has only the tokens that start a word.
    index.bits = cursor.claim<u32>(words);
    index.word_starts = word_starts;
    for (std::size_t word = 0; word < words; ++word) index(static_cast<i64>(word));
  }
  std::exclusive_scan(index.counts, index.counts + words, index.counts, 0U);
  sources.ordinary = {cursor.sent(index.bits), cursor.sent(index.counts)};
  sources.not_special = cursor.sent(not_special);
}

void ExcerptWriter::copy_column(ColumnId id, DType dtype, void* to) const {
  const ColumnUse& use = collator_->contents->columns[id];
  if (use.meaning == Meaning::leading_tokens) {
    std::ranges::transform(tokens_, static_cast<i32*>(to),
                           [&](const Tokens& tokens) { return tokens.leading(id); });
    return;
  }
  const auto values_of = [&](const Tokens& tokens) { return collator_->sources.column(id, tokens.shard); };
  if (use.meaning == Meaning::token_index) {
    auto* next = static_cast<i64*>(to);
    for (const Tokens& tokens : tokens_) {
      const Span span = tokens.span_in(*use.column);
      for (i32 i = 0; i < span.length; ++i) *next++ = tokens.moved_index(id, span.source(i), 0);
    }
    return;
  }
  with_element_type(dtype, [&]<class To>(To /*zero*/) {
    To* next = static_cast<To*>(to);
    const i64 size = use.column->ragged ? use.column->entry_size() : 1;  // Of what a span counts.
    for (std::size_t i = 0; i < tokens_.size(); ++i) {
      const Tokens& later = tokens_[std::min(i + kPrefetchDistance, tokens_.size() - 1)];
      __builtin_prefetch(values_of(later).from(later.span_in(*use.column).begin * size).data);
      const Values values = values_of(tokens_[i]);
      const Span span = tokens_[i].span_in(*use.column);
      with_element_type(values.dtype, [&]<class From>(From /*zero*/) {
        for (u32 run = 0; run < Span::kRuns; ++run) {
          const i32 first = span.run_start(run);
          if (const i64 count = span.run_start(run + 1) - first; count > 0)
            next = append(values.as<From>() + (span.source(first) * size), count * size, next);
        }
      });
    }
  });
}

}  // namespace snugbatch::detail

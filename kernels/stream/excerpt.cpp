#include "stream/excerpt.hpp"

#include <algorithm>
#include <numeric>

#include "corpus/checks.hpp"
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

ExcerptWriter::ExcerptWriter(const Recipe& recipe) : recipe_(&recipe) {
  for (const ColumnUse& use : recipe.columns_read()) sources_.push_back({use, narrowest_type(*use.column)});
}

std::size_t ExcerptWriter::bytes(const ExcerptSize& size) const {
  const i64 sequences = recipe_->task.sequences.count;
  // Origins and order; offsets and prompts; the segments' pieces and starts; the index of special tokens.
  i64 total =
      (size.pieces * 12) + ((size.pieces + 1) * sequences * 12) + (size.segments * 4 * (1 + sequences));
  if (!recipe_->special_ids.empty()) total += ((size.tokens / 32) + 1) * 8;
  std::array<std::size_t, kMaxSequences> token_bytes{};
  for (const Source& source : sources_) {
    if (source.column->ragged) {
      token_bytes[source.sequence] += size_of(source.dtype);
    } else {
      total += static_cast<i64>(bytes_of(size.pieces * source.entry_size, source.dtype));
    }
  }
  const std::size_t arrays = 6 + (2 * static_cast<std::size_t>(sequences)) + sources_.size();
  return static_cast<std::size_t>(total) +
         (static_cast<std::size_t>(size.tokens) * std::ranges::max(token_bytes)) + (arrays * kAlignment);
}

std::size_t ExcerptWriter::write(CollateTask& task, std::span<Block> blocks, void* host,
                                 const void* destination) {
  Cursor cursor(host, destination);
  list_pieces(task, blocks, cursor);
  if (!task.padded) copy_segments(task, blocks, cursor);
  for (u32 i = 0; i < task.sequences.count; ++i) copy_sequence(task, i, cursor);
  return cursor.used();
}

void ExcerptWriter::list_pieces(CollateTask& task, std::span<Block> blocks, Cursor& cursor) {
  pieces_.clear();
  u32 first = 0;
  for (Block& block : blocks) {
    if (block.sequence == 0) {
      first = static_cast<u32>(pieces_.size());
      for (u32 row = 0; row < block.examples; ++row)
        pieces_.push_back(task.pieces[task.order[block.first_slot + row]]);
    }
    block.first_slot = first;
  }
  shards_.resize(pieces_.size());
  std::ranges::transform(pieces_, shards_.begin(),
                         [&](Piece piece) { return shard_of(*recipe_->corpus, piece.example); });

  auto* origins = cursor.claim<Piece>(pieces_.size());
  auto* order = cursor.claim<u32>(pieces_.size());
  std::ranges::copy(pieces_, origins);
  std::iota(order, order + pieces_.size(), 0U);
  task.pieces = {};
  task.origins = cursor.sent(origins);
  task.order = cursor.sent(order);
}

void ExcerptWriter::copy_segments(CollateTask& task, std::span<Block> blocks, Cursor& cursor) {
  std::size_t segments = 0;
  for (const Block& block : blocks) segments += block.sequence == 0 ? block.segments : 0;
  auto* pieces = cursor.claim<u32>(segments);
  auto* starts = cursor.claim<u32>(segments * task.sequences.count);
  u32 first = 0;
  for (Block& block : blocks) {
    std::copy_n(task.listed_starts(block), block.segments, starts + (block.sequence * segments) + first);
    for (u32 i = 0, slot = block.first_slot; i < block.segments; ++i) {
      pieces[first + i] = task.piece_in_segment(block, i) == kNone ? kNone : slot++;
    }
    block.first_segment = first;
    if (block.sequence + 1 == task.sequences.count) first += block.segments;
  }
  task.segment_pieces = cursor.sent(pieces);
  task.segment_starts = cursor.sent(starts);
  task.segment_stride = static_cast<i64>(segments);
}

void ExcerptWriter::copy_sequence(CollateTask& task, u32 sequence, Cursor& cursor) {
  const Sequence stored = task.sequences.each[sequence];
  const SequenceSources& sources = recipe_->sequence_sources[sequence];
  const std::size_t count = pieces_.size();
  Sequence& copy = task.sequences.each[sequence] = {};

  spans_.resize(count);
  auto* offsets = cursor.claim<i64>(count + 1);
  read_or_throw(*recipe_->corpus, [&] {
    for (std::size_t i = 0; i < count; ++i) {
      if (i + kPrefetchDistance < count)
        __builtin_prefetch(stored.offsets + pieces_[i + kPrefetchDistance].example);
      spans_[i] = stored.span(pieces_[i]);
    }
  });
  offsets[0] = 0;
  for (std::size_t i = 0; i < count; ++i) offsets[i + 1] = offsets[i] + spans_[i].length;
  copy.offsets = cursor.sent(offsets);

  if (sources.prompt_lengths != nullptr) {
    auto* prompts = cursor.claim<i32>(count);
    read_or_throw(*recipe_->corpus, [&] {
      for (std::size_t i = 0; i < count; ++i) {
        const Sequence in_shard{.prompt_lengths = values_of(*sources.prompt_lengths, shards_[i])};
        prompts[i] = in_shard.prompt_tokens(pieces_[i], spans_[i]);
      }
    });
    copy.prompt_lengths = {cursor.sent(prompts), DType::int32};
  }

  for (const Source& source : sources_) {
    if (source.sequence != sequence) continue;
    const i64 size = source.column->ragged ? offsets[count] : static_cast<i64>(count) * source.entry_size;
    u8* values = cursor.claim<u8>(bytes_of(size, source.dtype));
    read_or_throw(*recipe_->corpus, [&] { copy_column(source, values); });
    if (source.column == sources.ids) index_special_tokens(task, {values, source.dtype}, size, cursor);
    if (source.column == sources.loss_mask) copy.loss_mask = {cursor.sent(values), source.dtype};
    for (std::size_t i = 0; i < kMaxOutputs; ++i) {
      if (recipe_->output_sources[i] != source.column) continue;
      task.outputs[i].source = cursor.sent(values);
      task.outputs[i].source_dtype = source.dtype;
    }
  }
}

void ExcerptWriter::copy_column(const Source& source, void* to) const {
  const ColumnData& column = *source.column;
  const auto first_value = [&](std::size_t i) {
    return column.ragged ? spans_[i].begin : pieces_[i].example * source.entry_size;
  };
  with_element_type(source.dtype, [&]<class To>(To /*zero*/) {
    To* next = static_cast<To*>(to);
    for (std::size_t i = 0; i < pieces_.size(); ++i) {
      if (const std::size_t ahead = i + kPrefetchDistance; ahead < pieces_.size()) {
        const Values later = values_of(column, shards_[ahead]);
        __builtin_prefetch(later.as<u8>() + bytes_of(first_value(ahead), later.dtype));
      }
      const Values values = values_of(column, shards_[i]);
      with_element_type(values.dtype, [&]<class From>(From /*zero*/) {
        const From* from = values.as<From>() + first_value(i);
        const Span& span = spans_[i];
        next = append(from, column.ragged ? span.head : source.entry_size, next);
        if (column.ragged && span.head < span.length)
          next = append(from + span.head + span.gap, span.length - span.head, next);
      });
    }
  });
}

void ExcerptWriter::index_special_tokens(CollateTask& task, Values ids, i64 tokens, Cursor& cursor) const {
  const auto words = static_cast<std::size_t>(tokens / 32) + 1;
  const IndexMaskable index{ids,
                            tokens,
                            {recipe_->special_ids.data(), static_cast<u32>(recipe_->special_ids.size())},
                            cursor.claim<u32>(words),
                            cursor.claim<u32>(words)};
  for (std::size_t word = 0; word < words; ++word) index(static_cast<i64>(word));
  std::exclusive_scan(index.counts, index.counts + words, index.counts, 0U);
  task.masking.index = {cursor.sent(index.bits), cursor.sent(index.counts)};
}

}  // namespace snugbatch::detail

#include "loader/read_ahead.hpp"

#include <algorithm>

#include "corpus/read_guard.hpp"

namespace snugbatch::detail {
namespace {

// In batches. Two full runs at least, unless those would crowd the system's cache of files.
u32 window_for(std::size_t batch_bytes) {
  constexpr std::size_t kAmpleBytes = std::size_t{4} << 20;
  constexpr std::size_t kMostBytes = std::size_t{256} << 20;
  const std::size_t ample =
      std::clamp<std::size_t>(kAmpleBytes / batch_bytes, std::size_t{2} * kMaxMatrices, 1024);
  return static_cast<u32>(std::clamp<std::size_t>(kMostBytes / batch_bytes, 2, ample));
}

// Reads a byte of each page that holds one of `count` values from `first`.
void touch(Values values, i64 first, i64 count) {
  constexpr std::size_t kSmallestPage = 4096;
  if (count <= 0) return;
  const volatile u8* bytes = values.from(first).as<u8>();
  const std::size_t size = bytes_of(count, values.dtype);
  for (std::size_t i = 0; i < size; i += kSmallestPage) std::ignore = u8{bytes[i]};
  std::ignore = u8{bytes[size - 1]};
}

}  // namespace

ReadAhead::ReadAhead(const Collator& collator, std::size_t batch_bytes)
    : collator_(&collator), window_(window_for(batch_bytes)) {
  for (ColumnId id = 0; id < collator.sources.column_count; ++id) {
    if (std::ranges::any_of(collator.contents->columns[id].column->shards, &Shard::mapped))
      mapped_.push_back(id);
  }
}

void ReadAhead::advance(const Epoch& epoch, u32 position) {
  if (mapped_.empty()) return;
  if (worker_.lost_in_fork()) stop();
  if (!worker_.started()) {
    position_ = next_ = position;
    worker_.start([this, &epoch] { run(epoch); });
    return;
  }
  const auto lock = worker_.lock();
  position_ = position;
  // Waking the thread costs the trainer as much as several small batches, so it is done seldom.
  if (next_ <= position + (window_ / 2)) worker_.notify();
}

void ReadAhead::run(const Epoch& epoch) {
  for (auto lock = worker_.lock(); worker_.wait(lock, [&] { return next_ < position_ + window_; });
       lock.lock()) {
    const u32 position = next_ = std::max(next_, position_) + 1;
    lock.unlock();
    // The step that needs the batch meets any failure again, and reports it.
    if (position >= epoch.size() || find_failed_read([&] { touch_batch(epoch, position); })) return;
  }
}

void ReadAhead::touch_batch(const Epoch& epoch, u32 position) const {
  const Arrangement& arrangement = epoch.plan().arrangement;
  const Matrix matrix = epoch.matrix(position, 0);
  Sources sources = collator_->sources;
  sources.sequences.draw_crops(arrangement.key);
  for (u32 i = 0; i < matrix.examples; ++i) {
    const Piece piece = arrangement.pieces[arrangement.piece_of_example(matrix, i)];
    for (const ColumnId id : mapped_) {
      const ColumnUse& use = collator_->contents->columns[id];
      const Tokens tokens = Tokens::of(sources, use.sequence, piece);
      const Values values = sources.column(id, tokens.shard);
      const Span span = tokens.span_in(*use.column);
      const i64 size = use.column->ragged ? use.column->entry_size() : 1;  // Of what a span counts.
      for (u32 run = 0; run < Span::kRuns; ++run) {
        const i32 first = span.run_start(run);
        touch(values, span.source(first) * size, (span.run_start(run + 1) - first) * size);
      }
    }
  }
}

}  // namespace snugbatch::detail

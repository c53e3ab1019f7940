#include "stream/read_ahead.hpp"

#include <algorithm>
#include <array>

#include "corpus/checks.hpp"
#include "corpus/read_guard.hpp"

namespace snugbatch::detail {
namespace {

// In batches. Two full runs at least, unless those would crowd the system's cache of files.
u32 window_for(std::size_t batch_bytes) {
  constexpr std::size_t kAmpleBytes = std::size_t{4} << 20;
  constexpr std::size_t kMostBytes = std::size_t{256} << 20;
  const std::size_t ample = std::clamp<std::size_t>(kAmpleBytes / batch_bytes, 2 * kMaxBlocks, 1024);
  return static_cast<u32>(std::clamp<std::size_t>(kMostBytes / batch_bytes, 2, ample));
}

// Reads a byte of each page that holds one of `count` values from `first`.
void touch(Values values, i64 first, i64 count) {
  constexpr std::size_t kSmallestPage = 4096;
  if (count <= 0) return;
  const volatile u8* bytes = values.as<u8>() + bytes_of(first, values.dtype);
  const std::size_t size = bytes_of(count, values.dtype);
  for (std::size_t i = 0; i < size; i += kSmallestPage) std::ignore = u8{bytes[i]};
  std::ignore = u8{bytes[size - 1]};
}

}  // namespace

ReadAhead::ReadAhead(const Recipe& recipe, std::size_t batch_bytes)
    : recipe_(&recipe), mapped_(recipe.columns_read()), window_(window_for(batch_bytes)) {
  std::erase_if(
      mapped_, [](const ColumnUse& use) { return std::ranges::none_of(use.column->shards, &Shard::mapped); });
}

void ReadAhead::advance(const Epoch& epoch, u32 position) {
  if (mapped_.empty()) return;
  if (worker_.lost_in_fork()) stop();
  if (!worker_.started()) {
    position_ = next_ = position;
    worker_.start([this, &epoch, task = recipe_->task] { run(epoch, task); });
    return;
  }
  const auto lock = worker_.lock();
  position_ = position;
  // Waking the thread costs the trainer as much as several small batches, so it is done seldom.
  if (next_ <= position + (window_ / 2)) worker_.notify();
}

void ReadAhead::run(const Epoch& epoch, const CollateTask& task) {
  for (auto lock = worker_.lock(); worker_.wait(lock, [&] { return next_ < position_ + window_; });
       lock.lock()) {
    const u32 position = next_ = std::max(next_, position_) + 1;
    lock.unlock();
    // The step that needs the batch meets any failure again, and reports it.
    if (position >= epoch.size() || find_failed_read([&] { touch_batch(epoch, task, position); })) return;
  }
}

void ReadAhead::touch_batch(const Epoch& epoch, const CollateTask& task, u32 position) const {
  std::array<Block, kMaxSequences> blocks;
  epoch.describe(position, blocks);
  for (u32 row = 0; row < blocks[0].examples; ++row) {
    const Piece piece = task.pieces[task.piece_in_row(blocks[0], row)];
    const u32 shard = shard_of(*recipe_->corpus, piece.example);
    for (const ColumnUse& use : mapped_) {
      const Values values = values_of(*use.column, shard);
      if (use.column->ragged) {
        const Span span = task.sequences.each[use.sequence].span(piece);
        touch(values, span.begin, span.head);
        touch(values, span.source(span.head), span.length - span.head);
      } else {
        touch(values, piece.example * use.entry_size, use.entry_size);
      }
    }
  }
}

}  // namespace snugbatch::detail

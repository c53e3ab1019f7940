#include "stream/streamer.hpp"

#include <algorithm>
#include <array>
#include <memory>
#include <utility>

#include "common/errors.hpp"

namespace snugbatch::detail {
namespace {

// One berth is being collated from, one is on its way and one is being filled. More smooth over a slow read.
constexpr std::size_t kMostBerths = 4;
constexpr std::size_t kFewestBerths = 2;

// Enough for a full run of small batches.
constexpr std::size_t kAmpleBytes = std::size_t{1} << 20;

// Bounds the batches of every epoch.
ExcerptSize largest_batch(const Blueprint& blueprint) {
  const i64 budget = blueprint.options.max_tokens.value_or(kMaxCells);
  ExcerptSize most;
  for (const Bucket& bucket : blueprint.buckets) {
    const i64 rows = std::min<i64>({bucket.rows, bucket.count, blueprint.flat() ? kMaxExamples : budget});
    i64 width = 0;
    for (u32 i = 0; i < blueprint.sequences; ++i)
      width += blueprint.packed() ? bucket.widths[i] : bucket.longest[i];
    most.pieces = std::max(most.pieces, rows);
    i64 tokens = std::min(rows * width, budget);
    // An excerpt has no padding, so one long outlier does not count for every row.
    if (!blueprint.packed())
      tokens =
          std::min(tokens, std::min(static_cast<i64>(bucket.largest_sizes), budget) * blueprint.sequences);
    most.tokens = std::max(most.tokens, tokens);
  }
  if (blueprint.most_examples > 0) most.pieces = blueprint.most_examples;
  if (blueprint.options.layout != Layout::padded)
    most.segments = blueprint.packed() ? blueprint.most_bounds : most.pieces;
  return most;
}

}  // namespace

std::size_t largest_excerpt(const Recipe& recipe, const Blueprint& blueprint,
                            std::optional<i64> stream_bytes) {
  const std::size_t needed = ExcerptWriter(recipe).bytes(largest_batch(blueprint));
  if (stream_bytes && std::cmp_less(*stream_bytes, kFewestBerths * needed)) {
    refuse("stream_bytes is ", *stream_bytes, " but two of the largest batch need ", kFewestBerths * needed,
           " bytes; raise it, or make batches smaller");
  }
  return needed;
}

Streamer::Streamer(const Recipe& recipe, std::size_t needed, std::optional<i64> most_bytes, Runtime& gpu)
    : recipe_(&recipe), writer_(recipe) {
  const std::size_t ample = std::max(needed, std::min(kAmpleBytes, needed * kMaxBlocks));
  const auto budget = most_bytes ? static_cast<std::size_t>(*most_bytes) : kMostBerths * ample;
  loads_.resize(std::min(budget / needed, kMostBerths));
  berth_bytes_ = std::min(budget / loads_.size(), ample);
  ferry_ = make_ferry(loads_.size(), berth_bytes_, gpu);
}

void Streamer::stop() {
  if (worker_.lost_in_fork()) {  // What the thread was writing is leaked.
    std::construct_at(&writer_, *recipe_);
    for (Load& load : loads_) std::construct_at(&load);
  }
  worker_.stop();
  sent_ = done_ = 0;
  error_ = nullptr;
}

// Returns how many batches it took.
u32 Streamer::fill_load(std::size_t berth, const Epoch& epoch, u32 position, StepLabels& step) {
  Load& load = loads_[berth];
  load.first_position = position;
  RunBuilder& builder = load.builder = RunBuilder(recipe_->spec);
  ExcerptSize size;
  u32 taken = 0;
  for (; taken < most_batches_ && position + taken < epoch.size(); ++taken) {
    std::array<Block, kMaxSequences> blocks;
    epoch.describe(position + taken, blocks);
    size = {size.pieces + blocks[0].examples, size.segments + blocks[0].segments,
            size.tokens + epoch.tokens(position + taken)};
    if (writer_.bytes(size) > berth_bytes_ || !epoch.add_to(builder, position + taken, step)) break;
  }
  if (taken == 0)
    throw std::logic_error("snugbatch: a batch is larger than the largest that was provided for");
  load.batches = taken;
  load.task = recipe_->task;
  ferry_->send(berth,
               writer_.write(load.task, builder.blocks(), ferry_->open(berth), ferry_->destination(berth)));
  return taken;
}

void Streamer::gather(const Epoch& epoch, u32 position) {
  StepLabels step;
  auto lock = worker_.lock();
  while (position < epoch.size() && error_ == nullptr) {
    if (!worker_.wait(lock, [&] { return sent_ - done_ < loads_.size(); })) return;
    const std::size_t berth = sent_ % loads_.size();
    lock.unlock();
    try {
      position += fill_load(berth, epoch, position, step);
      lock.lock();
      ++sent_;
    } catch (...) {
      lock.lock();
      error_ = std::current_exception();
    }
    worker_.notify();
  }
}

// Gives back the berths of earlier batches, and returns this one's.
std::size_t Streamer::wait_for_load(u32 position) {
  auto lock = worker_.lock();
  for (;; ++done_, worker_.notify()) {
    worker_.wait(lock, [&] { return sent_ > done_ || error_ != nullptr; });
    if (sent_ == done_) {
      const std::exception_ptr error = error_;
      lock.unlock();
      stop();  // So that trying the step again gathers it again.
      std::rethrow_exception(error);
    }
    const Load& load = loads_[done_ % loads_.size()];
    if (position < load.first_position + load.batches) return done_ % loads_.size();
  }
}

BatchOfRun Streamer::collate(const Epoch& epoch, u32 position, std::span<const Run* const> buffers,
                             Runtime& target) {
  const u32 most_batches = buffers.empty() ? kMaxBlocks : 1;
  if (most_batches != most_batches_ || worker_.lost_in_fork()) stop();
  if (!worker_.started()) {
    most_batches_ = most_batches;
    worker_.start([this, &epoch, position] { gather(epoch, position); });
  }
  const std::size_t berth = wait_for_load(position);
  Load& load = loads_[berth];
  RunBuilder builder = load.builder;  // A copy, since a change of stream collates the run again.
  const Run* buffer = buffers.empty() ? nullptr : buffers[builder.run().batches.front().bucket];
  ferry_->before_use(berth, target);
  BatchOfRun result{.index = position - load.first_position};
  try {
    result.run = std::move(builder).collate(load.task, target, buffer);
  } catch (...) {
    ferry_->after_use(target);  // The kernel may have been launched.
    throw;
  }
  ferry_->after_use(target);
  return result;
}

}  // namespace snugbatch::detail

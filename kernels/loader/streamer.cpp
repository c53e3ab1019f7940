#include "loader/streamer.hpp"

#include <algorithm>
#include <memory>
#include <utility>

namespace snugbatch::detail {
namespace {

// One buffer is being collated from, one is on its way and one is being filled. More smooth over a slow read.
constexpr std::size_t kMostBuffers = 4;
constexpr std::size_t kFewestBuffers = 2;

// Enough for a full run of small batches.
constexpr std::size_t kAmpleBytes = std::size_t{1} << 20;

}  // namespace

std::size_t largest_excerpt(const Collator& collator, const BatchBound& largest,
                            std::optional<i64> stream_bytes) {
  const std::size_t needed = ExcerptWriter(collator).bytes(largest);
  if (stream_bytes && std::cmp_less(*stream_bytes, kFewestBuffers * needed)) {
    refuse("stream_bytes is ", *stream_bytes, " but two of the largest batch need ", kFewestBuffers * needed,
           " bytes; raise it, or make batches smaller");
  }
  return needed;
}

Streamer::Streamer(const Collator& collator, std::size_t needed, std::optional<i64> most_bytes, Runtime& gpu)
    : collator_(&collator), writer_(collator) {
  const std::size_t ample = std::max(needed, std::min(kAmpleBytes, needed * kMaxMatrices));
  const auto budget = most_bytes ? static_cast<std::size_t>(*most_bytes) : kMostBuffers * ample;
  excerpts_.resize(std::min(budget / needed, kMostBuffers));
  buffer_bytes_ = std::min(budget / excerpts_.size(), ample);
  transfer_ = make_transfer(excerpts_.size(), buffer_bytes_, gpu);
}

void Streamer::stop() {
  if (worker_.lost_in_fork()) {  // What the thread was writing is leaked.
    std::construct_at(&writer_, *collator_);
    for (Excerpt& excerpt : excerpts_) std::construct_at(&excerpt);
  }
  worker_.stop();
  sent_ = done_ = 0;
  error_ = nullptr;
}

// Returns how many batches it took.
u32 Streamer::fill_buffer(std::size_t buffer, const Epoch& epoch, u32 position, StepTotals& step) {
  Excerpt& excerpt = excerpts_[buffer];
  excerpt.first_position = position;
  RunBuilder& builder = excerpt.builder = RunBuilder(collator_->spec(), epoch.plan().arrangement);
  BatchBound size;
  u32 taken = 0;
  for (; taken < most_batches_ && position + taken < epoch.size(); ++taken) {
    size.add(epoch.matrices(position + taken));
    if (writer_.bytes(size) > buffer_bytes_ || !epoch.add_to(builder, position + taken, step)) break;
  }
  if (taken == 0)
    throw std::logic_error("snugbatch: a batch is larger than the largest that was provided for");
  excerpt.batches = taken;
  transfer_->send(buffer, writer_.write(builder.arrangement(), excerpt.sources, transfer_->open(buffer),
                                        transfer_->destination(buffer)));
  return taken;
}

void Streamer::gather(const Epoch& epoch, u32 position) {
  StepTotals step;
  auto lock = worker_.lock();
  while (position < epoch.size() && error_ == nullptr) {
    if (!worker_.wait(lock, [&] { return sent_ - done_ < excerpts_.size(); })) return;
    const std::size_t buffer = sent_ % excerpts_.size();
    lock.unlock();
    try {
      position += fill_buffer(buffer, epoch, position, step);
      lock.lock();
      ++sent_;
    } catch (...) {
      lock.lock();
      error_ = std::current_exception();
    }
    worker_.notify();
  }
}

// Gives back the buffers of earlier batches, and returns this one's.
std::size_t Streamer::wait_for_excerpt(u32 position) {
  auto lock = worker_.lock();
  for (;; ++done_, worker_.notify()) {
    worker_.wait(lock, [&] { return sent_ > done_ || error_ != nullptr; });
    if (sent_ == done_) {
      const std::exception_ptr error = error_;
      lock.unlock();
      stop();  // So that trying the step again gathers it again.
      std::rethrow_exception(error);
    }
    const Excerpt& excerpt = excerpts_[done_ % excerpts_.size()];
    if (position < excerpt.first_position + excerpt.batches) return done_ % excerpts_.size();
  }
}

BatchOfRun Streamer::collate(const Epoch& epoch, u32 position, std::span<const Run* const> into,
                             Runtime& target) {
  const u32 most_batches = into.empty() ? kMaxMatrices : 1;
  if (most_batches != most_batches_ || worker_.lost_in_fork()) stop();
  if (!worker_.started()) {
    most_batches_ = most_batches;
    worker_.start([this, &epoch, position] { gather(epoch, position); });
  }
  const std::size_t buffer = wait_for_excerpt(position);
  Excerpt& excerpt = excerpts_[buffer];
  RunBuilder builder = excerpt.builder;  // A copy, since a change of stream collates the run again.
  transfer_->before_use(buffer, target);
  BatchOfRun result{.index = position - excerpt.first_position};
  try {
    result.run = collate_run(*collator_, excerpt.sources, std::move(builder), target, into);
  } catch (...) {
    transfer_->after_use(target);  // The kernel may have been launched.
    throw;
  }
  transfer_->after_use(target);
  return result;
}

}  // namespace snugbatch::detail

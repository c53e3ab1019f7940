// The strongest host rival that we know how to write: no allocation, no dispatch, each cell written once.
#include <ATen/ops/empty.h>
#include <c10/core/Event.h>
#include <c10/util/SmallVector.h>
#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <memory>

#include "collate/workload.hpp"
#include "gpu.hpp"
#include "tensors.hpp"

// The build is portable, so the loops are compiled for AVX2 as well, and chosen when the program loads.
#ifdef __x86_64__
#define VECTORISED __attribute__((target_clones("avx2", "default")))
#else
#define VECTORISED
#endif

namespace snugbatch::bench {
namespace {

using std::int64_t;

// The loader asks for huge pages, for its corpus and its batches, so this does too.
void ask_for_huge_pages(void* first, std::size_t bytes) {
  constexpr std::size_t kHugePage = std::size_t{2} << 20;
  if (std::align(kHugePage, kHugePage, first, bytes) != nullptr)
    madvise(first, bytes - (bytes % kHugePage), MADV_HUGEPAGE);
}

template <class T>
std::vector<T> on_huge_pages(const std::vector<T>& values) {
  std::vector<T> copy;
  copy.reserve(values.size());
  ask_for_huge_pages(copy.data(), values.size() * sizeof(T));
  copy.assign(values.begin(), values.end());
  return copy;
}

Ragged on_huge_pages(const Ragged& tokens) {
  return {on_huge_pages(tokens.values), on_huge_pages(tokens.offsets)};
}

/// Where a batch is written. What it does not have is null.
struct Targets {
  int64_t* ids = nullptr;
  int64_t* labels = nullptr;
  int64_t* positions = nullptr;
  int64_t* decoder_ids = nullptr;
  int64_t* lengths = nullptr;
  int64_t* target_lengths = nullptr;
  std::int32_t* bounds = nullptr;
  bool* mask = nullptr;
};

template <class T>
[[gnu::always_inline]] inline void fill(T* __restrict out, int64_t count, T value) {
  for (int64_t i = 0; i < count; ++i) out[i] = value;
}

[[gnu::always_inline]] inline void widen(int64_t* __restrict out, const std::int16_t* row, int64_t length) {
  for (int64_t i = 0; i < length; ++i) out[i] = row[i];
}

[[gnu::always_inline]] inline void count_up(int64_t* __restrict out, int64_t count) {
  for (int64_t i = 0; i < count; ++i) out[i] = i;
}

// Draws only the tokens that it chooses. It knows that the special ones are the first and the last.
void draw_masks(int64_t* ids, int64_t* labels, int64_t length, Random& random) {
  const int64_t words = length - 2;
  const auto wanted = static_cast<int64_t>(kMaskProbability * static_cast<double>(words) + random.unit());
  for (int64_t left = std::max<int64_t>(1, wanted); left > 0;) {
    const int64_t at = 1 + random.below(words);
    if (labels[at] != kNoLabel) continue;
    labels[at] = ids[at];
    const int64_t draw = random.below(10 * int64_t{kVocabulary});
    const int64_t kept_or_masked = draw < 2 * int64_t{kVocabulary} ? ids[at] : kMask;
    ids[at] = draw < kVocabulary ? draw : kept_or_masked;
    --left;
  }
}

[[gnu::always_inline]] inline void write_example(const Targets& out, int64_t at, const std::int16_t* row,
                                                 int64_t length, Task task, Random& random) {
  widen(out.ids + at, row, length);
  if (task == Task::causal) {
    widen(out.labels + at, row, length);
  } else if (task == Task::masked) {
    fill(out.labels + at, length, kNoLabel);
    draw_masks(out.ids + at, out.labels + at, length, random);
  }
}

[[gnu::always_inline]] inline void write_padding(const Targets& out, int64_t at, int64_t count, Task task) {
  fill<int64_t>(out.ids + at, count, 0);
  if (task == Task::causal || task == Task::masked) fill(out.labels + at, count, kNoLabel);
}

// Rows lie anywhere in the corpus, so the offsets and tokens of those to come are fetched ahead.
[[gnu::always_inline]] inline void prefetch(const Ragged& tokens, const Step& step, int64_t index) {
  if (index + 8 < std::ssize(step.ids)) __builtin_prefetch(&tokens.offsets[step.ids[index + 8]]);
  if (index + 4 < std::ssize(step.ids)) __builtin_prefetch(tokens.row(step.ids[index + 4]));
}

VECTORISED void write_padded(const Targets& out, const Ragged& tokens, const Step& step, Task task,
                             Random& random) {
  const int64_t width = step.width;
  for (int64_t row = 0; row < std::ssize(step.ids); ++row) {
    prefetch(tokens, step, row);
    const int64_t length = out.lengths[row] = tokens.length(step.ids[row]);
    const int64_t at = row * width;
    write_example(out, at, tokens.row(step.ids[row]), length, task, random);
    fill(out.mask + at, length, true);
    if (length == width) continue;
    write_padding(out, at + length, width - length, task);
    fill(out.mask + at + length, width - length, false);
  }
}

VECTORISED void write_targets(const Targets& out, const Ragged& tokens, const Step& step) {
  const int64_t width = step.target_width;
  for (int64_t row = 0; row < std::ssize(step.ids); ++row) {
    prefetch(tokens, step, row);
    const std::int16_t* target = tokens.row(step.ids[row]);
    const int64_t length = out.target_lengths[row] = tokens.length(step.ids[row]);
    const int64_t shifted = std::min(length, width - 1);
    const int64_t at = row * width;
    widen(out.labels + at, target, length);
    fill(out.labels + at + length, width - length, kNoLabel);
    out.decoder_ids[at] = kCls;
    widen(out.decoder_ids + at + 1, target, shifted);
    fill<int64_t>(out.decoder_ids + at + 1 + shifted, width - 1 - shifted, 0);
  }
}

/// Returns the number of bounds.
VECTORISED int64_t write_segments(const Targets& out, const Ragged& tokens, const Step& step, Task task,
                                  Random& random) {
  std::int32_t* bound = out.bounds;
  *bound++ = 0;
  int64_t at = 0;
  int64_t next = 0;
  for (const int64_t end : step.row_ends) {
    const int64_t row_end = at + step.width;
    for (; next < end; ++next) {
      prefetch(tokens, step, next);
      const int64_t length = out.lengths[next] = tokens.length(step.ids[next]);
      write_example(out, at, tokens.row(step.ids[next]), length, task, random);
      if (task == Task::causal) out.labels[at] = kNoLabel;
      count_up(out.positions + at, length);
      at += length;
      *bound++ = static_cast<std::int32_t>(at);
    }
    if (at == row_end) continue;
    write_padding(out, at, row_end - at, task);
    count_up(out.positions + at, row_end - at);
    at = row_end;
    *bound++ = static_cast<std::int32_t>(at);
  }
  return bound - out.bounds;
}

// On the CPU one slot is written over and over. For a GPU, two halves of a ring take turns, so that the host
// fills one while the other is copied, and one event serves a whole half.
class HostCollator final : public Rival {
 public:
  explicit HostCollator(const Workload& work)
      : work_(work),
        source_(on_huge_pages(work.text->source)),
        target_(work.task == Task::seq2seq ? on_huge_pages(work.text->target) : Ragged{}),
        uploads_(work.device.is_cuda()),
        stream_(current_stream(work.device)),
        native_stream_(uploads_ ? stream_.native_handle() : nullptr),
        slot_bytes_(aligned(work.largest_batch + 16 * kAlignment + most_rows(work) * 4)),
        half_(std::clamp<int64_t>((1 << 20) / slot_bytes_, 1, 32)),
        host_(at::empty({uploads_ ? 2 * half_ * slot_bytes_ : slot_bytes_},
                        at::dtype(at::kByte).pinned_memory(uploads_))),
        device_(uploads_ ? at::empty(host_.sizes(), at::device(work.device).dtype(at::kByte)) : host_),
        host_bytes_(static_cast<std::byte*>(host_.data_ptr())),
        device_bytes_(static_cast<std::byte*>(device_.data_ptr())),
        copied_{c10::Event(work.device.type()), c10::Event(work.device.type())} {
    if (!uploads_) ask_for_huge_pages(host_bytes_, host_.nbytes());
  }

  ~HostCollator() override {
    if (uploads_) stream_.synchronize();  // Torch does not know of the copies that still read `host_`.
  }

  void collate(const Step& step) override {
    if (uploads_ && slot_ % half_ == 0) copied_[slot_ / half_].synchronize();
    const int64_t start = cursor_ = slot_ * slot_bytes_;
    write(step);
    if (!uploads_) return;

    upload_async(device_bytes_ + start, host_bytes_ + start, cursor_ - start, native_stream_);
    if ((slot_ + 1) % half_ == 0) copied_[slot_ / half_].record(stream_);
    slot_ = (slot_ + 1) % (2 * half_);
  }

  [[nodiscard]] Outputs last_batch() const override {
    Outputs outputs(tensors_.begin(), tensors_.end());
    for (const auto& [name, values] : attributes_) outputs[name] = wrap(values, {examples_});
    return outputs;
  }

 private:
  static constexpr int64_t kAlignment = 64;

  static int64_t aligned(int64_t bytes) { return (bytes + kAlignment - 1) / kAlignment * kAlignment; }

  static int64_t most_rows(const Workload& work) {
    int64_t most = 0;
    for (const Step& step : work.steps) most = std::max(most, std::ssize(step.row_ends));
    return most;
  }

  template <class T>
  T* take(int64_t count) {
    auto* values = reinterpret_cast<T*>(host_bytes_ + cursor_);
    cursor_ += aligned(count * int64_t{sizeof(T)});
    return values;
  }

  // The cheapest tensor there is: a new handle on the ring's storage, made without the dispatcher.
  template <class T>
  at::Tensor wrap(const T* values, at::IntArrayRef shape) const {
    auto tensor = at::detail::make_tensor<c10::TensorImpl>(c10::Storage(device_.storage()), device_.key_set(),
                                                           caffe2::TypeMeta::Make<T>());
    tensor.unsafeGetTensorImpl()->set_sizes_contiguous(shape);
    tensor.unsafeGetTensorImpl()->set_storage_offset(values - reinterpret_cast<const T*>(host_bytes_));
    return tensor;
  }

  template <class T>
  T* tensor(const char* name, int64_t rows, int64_t width) {
    T* values = take<T>(rows * width);
    tensors_.emplace_back(name, wrap(values, {rows, width}));
    return values;
  }

  // As in the loader, these are written at every step, but become tensors only when asked for.
  int64_t* attribute(const char* name) {
    return attributes_.emplace_back(name, take<int64_t>(examples_)).second;
  }

  void write(const Step& step) {
    const Task task = work_.task;
    const bool padded = work_.layout == Layout::padded;
    const int64_t rows = std::ssize(padded ? step.ids : step.row_ends);
    examples_ = std::ssize(step.ids);
    tensors_.clear();
    attributes_.clear();

    Targets out;
    std::copy(step.ids.begin(), step.ids.end(), attribute("example_ids"));
    out.lengths = attribute("lengths");
    out.ids = tensor<int64_t>("input_ids", rows, step.width);
    if (task != Task::none) {
      out.labels = tensor<int64_t>("labels", rows, task == Task::seq2seq ? step.target_width : step.width);
    }
    if (task == Task::seq2seq) {
      out.target_lengths = attribute("target_lengths");
      out.decoder_ids = tensor<int64_t>("decoder_input_ids", rows, step.target_width);
      write_targets(out, target_, step);
    }

    if (padded) {
      out.mask = tensor<bool>("attention_mask", rows, step.width);
      write_padded(out, source_, step, task, random_);
    } else {
      out.positions = tensor<int64_t>("position_ids", rows, step.width);
      out.bounds = take<std::int32_t>(examples_ + rows + 1);
      const at::Tensor bounds = wrap(out.bounds, {write_segments(out, source_, step, task, random_)});
      tensors_.emplace_back("cu_seq_lens_q", bounds);
      tensors_.emplace_back("cu_seq_lens_k", bounds);
    }
  }

  const Workload& work_;
  Ragged source_;
  Ragged target_;
  bool uploads_;
  c10::Stream stream_;
  void* native_stream_;
  int64_t slot_bytes_;
  int64_t half_;  // Slots in half of the ring.
  at::Tensor host_;
  at::Tensor device_;
  std::byte* host_bytes_;
  std::byte* device_bytes_;
  std::array<c10::Event, 2> copied_;

  Random random_{5};
  int64_t slot_ = 0;
  int64_t cursor_ = 0;  // In bytes, from the start of the ring.
  int64_t examples_ = 0;
  c10::SmallVector<std::pair<const char*, at::Tensor>, 6> tensors_;
  c10::SmallVector<std::pair<const char*, int64_t*>, 3> attributes_;
};

}  // namespace

std::shared_ptr<Rival> host_collator(const Workload& work) { return std::make_shared<HostCollator>(work); }

}  // namespace snugbatch::bench

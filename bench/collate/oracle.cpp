// What a batch must hold, cell by cell, written for clarity alone.
#include <algorithm>
#include <cmath>

#include "collate/workload.hpp"
#include "tensors.hpp"

namespace snugbatch::bench {
namespace {

using Cells = std::vector<std::int64_t>;

struct Expected {
  Cells cells;
  std::vector<std::int64_t> shape;
  at::ScalarType dtype = at::kLong;
};
using ExpectedBatch = std::map<std::string, Expected>;

Expected lengths_of(const Ragged& tokens, const Step& step) {
  Cells lengths;
  for (const std::int64_t id : step.ids) lengths.push_back(tokens.length(id));
  return {lengths, {std::ssize(lengths)}};
}

Expected pad(const Ragged& tokens, const Step& step, std::int64_t width, std::int64_t fill) {
  Expected padded{Cells(step.ids.size() * width, fill), {std::ssize(step.ids), width}};
  for (std::int64_t row = 0; row < std::ssize(step.ids); ++row) {
    std::copy_n(tokens.row(step.ids[row]), tokens.length(step.ids[row]), &padded.cells[row * width]);
  }
  return padded;
}

void add_padded(ExpectedBatch& batch, const Ragged& tokens, const Step& step) {
  Expected& mask = batch["attention_mask"] = batch["input_ids"] = pad(tokens, step, step.width, 0);
  mask.dtype = at::kBool;
  for (std::int64_t& cell : mask.cells) cell = cell != 0;  // No real token is 0.
}

void add_segments(ExpectedBatch& batch, const Ragged& tokens, const Step& step) {
  Cells ids;
  Cells positions;
  Cells bounds = {0};
  const auto add_segment = [&](const std::int16_t* segment, std::int64_t length) {
    for (std::int64_t i = 0; i < length; ++i) {
      ids.push_back(segment != nullptr ? segment[i] : 0);
      positions.push_back(i);
    }
    bounds.push_back(std::ssize(ids));
  };

  std::int64_t next = 0;
  std::int64_t rows = 0;
  for (const std::int64_t end : step.row_ends) {
    for (; next < end; ++next) add_segment(tokens.row(step.ids[next]), tokens.length(step.ids[next]));
    const std::int64_t tail = ++rows * step.width - std::ssize(ids);
    if (tail > 0) add_segment(nullptr, tail);
  }

  batch["input_ids"] = {std::move(ids), {rows, step.width}};
  batch["position_ids"] = {std::move(positions), {rows, step.width}};
  batch["cu_seq_lens_q"] = batch["cu_seq_lens_k"] = {bounds, {std::ssize(bounds)}, at::kInt};
}

void add_causal(ExpectedBatch& batch, Layout layout) {
  Expected& labels = batch["labels"] = batch["input_ids"];
  for (std::int64_t& label : labels.cells) {
    if (label == 0 || (label == kCls && layout != Layout::padded)) label = kNoLabel;
  }
}

void add_seq2seq(ExpectedBatch& batch, const Ragged& tokens, const Step& step) {
  batch["target_lengths"] = lengths_of(tokens, step);
  const Expected& labels = batch["labels"] = pad(tokens, step, step.target_width, kNoLabel);
  Cells& shifted = (batch["decoder_input_ids"] = labels).cells;
  for (std::int64_t i = 0; i < std::ssize(shifted); ++i) {
    shifted[i] = i % step.target_width == 0 ? kCls : labels.cells[i - 1];
    if (shifted[i] == kNoLabel) shifted[i] = 0;
  }
}

// Each contender draws its own masks. This takes over the draw from `actual`, if the rules allow it.
void add_masked(ExpectedBatch& batch, const Outputs& actual) {
  Cells& ids = batch["input_ids"].cells;
  Cells& labels = (batch["labels"] = batch["input_ids"]).cells;
  const Cells drawn_ids = to_vector(actual.at("input_ids"));
  const Cells drawn_labels = to_vector(actual.at("labels"));

  double words = 0;
  double chosen = 0;
  double all_chosen = 0;
  double all_masked = 0;
  for (std::size_t i = 0; i < ids.size(); ++i) {
    const bool word = ids[i] >= kFirstWord;
    words += word;
    if (ids[i] == kSep) {
      require(chosen >= 1 && std::abs(chosen - kMaskProbability * words) < 1.001, "an example's label count");
      all_chosen += chosen;
      words = chosen = 0;
    }
    if (word && drawn_labels.at(i) != kNoLabel) {
      ids[i] = drawn_ids.at(i);
      require(ids[i] >= 0 && ids[i] < kVocabulary, "a replacement is outside the vocabulary");
      all_masked += ids[i] == kMask;
      ++chosen;
    } else {
      labels[i] = kNoLabel;
    }
  }
  const double deviation = std::sqrt(all_chosen * 0.8 * 0.2);
  require(std::abs(all_masked - 0.8 * all_chosen) <= 6 * deviation, "the share of [MASK] is not 80%");
}

}  // namespace

void check_outputs(const Workload& work, const Step& step, const Outputs& outputs) {
  const Ragged& source = work.text->source;
  ExpectedBatch batch{{"example_ids", {step.ids, {std::ssize(step.ids)}}},
                      {"lengths", lengths_of(source, step)}};
  if (work.layout == Layout::padded) {
    add_padded(batch, source, step);
  } else {
    add_segments(batch, source, step);
  }
  if (work.task == Task::causal) add_causal(batch, work.layout);
  if (work.task == Task::masked) add_masked(batch, outputs);
  if (work.task == Task::seq2seq) add_seq2seq(batch, work.text->target, step);

  for (const auto& [name, tensor] : outputs) require(batch.contains(name), name + " is unexpected");
  for (const auto& [name, expected] : batch) {
    require(outputs.contains(name), name + " is missing");
    const at::Tensor& tensor = outputs.at(name);
    require(tensor.device() == work.device && tensor.scalar_type() == expected.dtype &&
                tensor.sizes().equals(expected.shape),
            "the device, dtype or shape of " + name);
    require(tensor.cpu().to(at::kLong).flatten().equal(as_tensor(expected.cells)), "the values of " + name);
  }
}

}  // namespace snugbatch::bench

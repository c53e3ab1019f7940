#include "snugbatch/separation.hpp"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/autocast_mode.h>
#include <torch/csrc/autograd/engine.h>
#include <torch/csrc/autograd/functions/accumulate_grad.h>
#include <torch/csrc/autograd/generated/Functions.h>

#include <array>
#include <cstdint>
#include <mutex>
#include <optional>
#include <stdexcept>
#include <string>
#include <unordered_set>
#include <utility>
#include <vector>

#include "torch/access.hpp"

namespace snugbatch {
namespace {

namespace autograd = torch::autograd;

// In float16 a weak leak rounds to zero unless the gradient is large, so the largest scale that fits is used.
constexpr std::array kScales = {0x1p12, 0x1p8, 0x1p4, 0x1p0, 0x1p-4, 0x1p-8, 0x1p-12};
constexpr double kOpenedWeight = 0.02;  // The usual spread of initial weights.
constexpr std::int64_t kGroups = 3;
constexpr std::int64_t kTail = -1;

[[noreturn]] void refuse_to_test(const std::string& reason) {
  throw std::invalid_argument("snugbatch: cannot test separation, since the model " + reason);
}

/// Shares the examples out among three groups, so that one backward pass can trace a whole group. A segment
/// is never in the group of the segment before it, and two adjacent rows start with different groups.
///
///     rows of three, two and two segments  ->  0 1 0,  1 0,  2 0
struct Groups {
  at::Tensor of_cell;  // [rows, width], on the host.
  bool have_neighbours = false;

  Groups(const at::Tensor& ids, const at::Tensor& bounds) : of_cell(at::full(ids.sizes(), kTail, at::kLong)) {
    const at::Tensor tokens = ids.cpu().flatten();
    const at::Tensor host_bounds = bounds.cpu();
    const auto bound = host_bounds.accessor<std::int32_t, 1>();
    std::int64_t previous = kTail;
    std::int64_t above = kTail;
    for (std::int64_t i = 0; i + 1 < bound.size(0); ++i) {
      const std::int64_t first = bound[i];
      const std::int64_t last = bound[i + 1];
      if (first == last) continue;
      const bool starts_row = first % ids.size(1) == 0;
      std::int64_t group = 0;
      while (group == previous || (starts_row && group == above)) ++group;
      previous = group;
      if (starts_row) above = group;
      // An example that looks like a tail is still watched. Only its own outputs are not traced.
      if (last % ids.size(1) == 0 && tokens.slice(0, first, last).eq(tokens[first]).all().item<bool>())
        continue;
      of_cell.view(-1).slice(0, first, last).fill_(group);
      have_neighbours = have_neighbours || !starts_row;
    }
  }
};

/// Runs an action when it goes out of scope.
class Undo {
 public:
  explicit Undo(std::function<void()> action) : action_(std::move(action)) {}
  Undo(const Undo&) = delete;
  Undo& operator=(const Undo&) = delete;
  ~Undo() { action_(); }

 private:
  std::function<void()> action_;
};

Undo keep_random_state(at::Device device) {
  at::Generator generator = at::globalContext().defaultGenerator(device);
  const std::scoped_lock lock(generator.mutex());
  return Undo([generator, state = generator.get_state()]() mutable {
    const std::scoped_lock restoring(generator.mutex());
    generator.set_state(state);
  });
}

/// One forward pass. LibTorch has no forward hooks, so the embeddings are found in the autograd graph.
class Pass {
 public:
  Pass(const std::function<at::Tensor()>& model, const at::Tensor& ids) : outputs_(model()) {
    if (!outputs_.defined() || outputs_.dim() < 2 || outputs_.sizes().slice(0, 2) != ids.sizes()) {
      refuse_to_test(c10::str("returns no tensor of shape [", ids.size(0), ", ", ids.size(1),
                              ", ...]; return its outputs for each token, not its loss"));
    }
    outputs_ = outputs_.reshape({ids.size(0), ids.size(1), -1});
    std::unordered_set<autograd::Node*> seen;
    autograd::edge_list waiting = {autograd::impl::gradient_edge(outputs_)};
    while (!waiting.empty()) {
      const autograd::Edge edge = std::move(waiting.back());
      waiting.pop_back();
      if (!edge.is_valid() || !seen.insert(edge.function.get()).second) continue;
      visit(edge, ids);
      waiting.insert(waiting.end(), edge.function->next_edges().begin(), edge.function->next_edges().end());
    }
    if (embeddings_.empty()) {
      refuse_to_test(
          "looks the batch's tokens up in no embedding table that requires a gradient; if the table is "
          "frozen, call requires_grad_() on it for the test");
    }
  }

  /// The tensors that would get a gradient in training.
  [[nodiscard]] const std::vector<at::Tensor>& weights() const { return weights_; }

  /// The largest magnitude in each cell's gradient, of the outputs at `sources`: [rows, width], on the host.
  [[nodiscard]] at::Tensor gradient(const at::Tensor& sources, double scale,
                                    const at::Generator& random) const {
    // Random weights, since a plain sum is constant after a softmax or a layer norm.
    const at::Tensor direction = at::randn({outputs_.size(2)}, random).clamp(-4, 4) * scale;
    const at::Tensor seed = sources.unsqueeze(2).to(outputs_.options()) * direction.to(outputs_.options());
    // The pass stops at the embeddings, and adds to no weight's gradient.
    const autograd::variable_list gradients = autograd::Engine::get_default_engine().execute(
        {autograd::impl::gradient_edge(outputs_)}, {seed}, /*keep_graph=*/true, /*create_graph=*/false,
        /*accumulate_grad=*/false, embeddings_);
    at::Tensor largest = at::zeros(sources.sizes(), at::kDouble);
    for (std::size_t i = 0; i < gradients.size(); ++i) {
      if (!gradients[i].defined()) continue;
      const at::Tensor cells = gradients[i].abs().amax(-1).cpu().to(at::kDouble);
      largest = largest.maximum(transposed_[i] ? cells.t() : cells.reshape(sources.sizes()));
    }
    return largest;
  }

 private:
  void visit(const autograd::Edge& edge, const at::Tensor& ids) {
    if (const auto* leaf = dynamic_cast<const autograd::AccumulateGrad*>(edge.function.get())) {
      weights_.push_back(leaf->variable);
    }
    const auto* lookup = dynamic_cast<const autograd::generated::EmbeddingBackward0*>(edge.function.get());
    if (lookup == nullptr) return;
    const at::Tensor looked_up = lookup->indices_.unpack().to(ids.options());
    const bool in_order = looked_up.flatten().equal(ids.flatten());
    if (!in_order && !looked_up.equal(ids.t())) return;
    embeddings_.push_back(edge);
    transposed_.push_back(!in_order);
  }

  at::Tensor outputs_;
  autograd::edge_list embeddings_;
  std::vector<bool> transposed_;  // Whether each lookup was of [width, rows].
  std::vector<at::Tensor> weights_;
};

/// A weight's entries that are exactly zero.
struct Zeros {
  at::Tensor values;  // Writing here does not invalidate a graph that the caller holds.
  at::Tensor where;
  at::Tensor saved;  // A zero has a sign.
};

std::vector<Zeros> find_zeros(const std::vector<at::Tensor>& weights) {
  std::vector<Zeros> found;
  for (const at::Tensor& weight : weights) {
    const at::Tensor values = weight.variable_data();
    const at::Tensor where = values.eq(0);
    if (where.any().item<bool>()) found.push_back({values, where, values.masked_select(where)});
  }
  return found;
}

/// Throws if the outputs at `sources` depend on another cell.
void trace(const Pass& pass, const at::Tensor& sources, const at::Generator& random) {
  for (const double scale : kScales) {
    const at::Tensor gradient = pass.gradient(sources, scale, random);
    const at::Tensor others = gradient.masked_fill(sources, 0);
    const at::Tensor reached = others.isfinite().logical_and(others.ne(0)).nonzero();
    if (reached.size(0) > 0) {
      if (pass.gradient(sources, /*scale=*/0, random).gt(0).any().item<bool>()) {
        refuse_to_test("adds a gradient of its own, as some routers do while training; call eval() first");
      }
      throw std::invalid_argument(c10::str(
          "snugbatch: the examples of a batch see each other in this model: another example's outputs depend "
          "on cell ",
          reached[0][1].item<std::int64_t>(), " of row ", reached[0][0].item<std::int64_t>(),
          "; give attention a segment_mask or cu_seq_lens_q, and restart any convolution or recurrence where "
          "seq_idx changes, or else use Layout::padded"));
    }
    // An overflow gives NaN even behind a mask, so it proves neither a leak nor its absence.
    if (!others.isfinite().all().item<bool>()) continue;
    if (!gradient.any().item<bool>()) refuse_to_test("passes no gradient from its outputs to its embeddings");
    return;
  }
  refuse_to_test("has a gradient that is NaN or infinite");
}

}  // namespace

bool check_separation(const std::function<at::Tensor()>& model, const Batch& batch,
                      std::string_view sequence) {
  static_cast<void>(batch.lengths(sequence));  // Refuses an empty batch, and a name that is not a sequence.
  const detail::BatchSpec& spec = *detail::Access::source(batch).run->spec;
  spec.require_whole_examples("check_separation");
  if (!spec.shares_rows) return true;
  const detail::SequenceSpec& own = spec.sequences[spec.sequence_named(sequence)];

  const c10::InferenceMode no_inference(false);
  const at::AutoGradMode with_gradients(true);
  const at::Tensor& ids = batch[own.name];
  const Groups groups(ids, batch[spec.outputs[own.bounds_output].name]);
  if (!groups.have_neighbours) return false;

  const Undo host_state = keep_random_state(at::kCPU);
  const Undo device_state = keep_random_state(ids.device());
  const at::Generator random = at::detail::createCPUGenerator(/*seed_val=*/0);
  std::optional<Pass> pass(std::in_place, model, ids);

  // A branch that starts at zero, such as a gate or LoRA's B, would leak only after some training.
  const std::vector<Zeros> zeros = find_zeros(pass->weights());
  const Undo close([&] {
    for (const Zeros& each : zeros) each.values.masked_scatter_(each.where, each.saved);
    at::autocast::clear_cache();
  });
  if (!zeros.empty()) {
    pass.reset();  // Frees its activations before the next pass.
    for (const Zeros& each : zeros) {
      const at::Tensor opened = at::randn(each.saved.sizes(), random) * kOpenedWeight;
      each.values.masked_scatter_(each.where, opened.to(each.saved.options()));
    }
    at::autocast::clear_cache();
    pass.emplace(model, ids);
  }

  for (std::int64_t group = 0; group < kGroups; ++group) {
    const at::Tensor sources = groups.of_cell.eq(group);
    if (sources.any().item<bool>()) trace(*pass, sources, random);
  }
  return true;
}

}  // namespace snugbatch

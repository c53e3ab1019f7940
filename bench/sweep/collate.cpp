#include <algorithm>
#include <cstring>

#include "common/errors.hpp"
#include "plain_runtime.hpp"
#include "planned.hpp"
#include "sweep/contest.hpp"
#include "sweep/kernels.hpp"

namespace snugbatch::bench {
namespace {

using detail::Sizing;
using detail::u32;

struct Input {
  std::string name;
  Distribution lengths;
  Layout layout;
  Objective objective;
  std::int64_t cells;  ///< In a batch. 0 for a run of batches of 32 rows.
};

std::vector<Input> inputs() {
  constexpr std::int64_t kBytes = 64'000'000;
  const MaskedLM masked{kMask, kVocabulary, {kCls, kSep}};
  return {{"Padded documents", kDocuments, Layout::padded, {}, kBytes / 9},
          {"Padded short rows", kShort, Layout::padded, {}, kBytes / 9},
          {"Fewer padded documents", kDocuments, Layout::padded, {}, kBytes / 8 / 9},
          {"Padded, 32 steps of 32 short rows", kShort, Layout::padded, {}, 0},
          {"Flat short rows", kShort, Layout::flat, {}, kBytes / 16},
          {"Packed, causal documents", kDocuments, Layout::packed, CausalLM{}, kBytes / 24},
          {"Padded, masked documents", kDocuments, Layout::padded, masked, kBytes / 17},
          {"Padded, masked, 32 steps of 32 short rows", kShort, Layout::padded, masked, 0},
          {"Padded, seq2seq documents", kDocuments, Layout::padded, Seq2Seq{kCls}, kBytes / 13}};
}

std::vector<CollateKernel> kernels_for(const Objective& objective) {
  if (std::holds_alternative<CausalLM>(objective)) return causal_kernels();
  if (std::holds_alternative<MaskedLM>(objective)) return masked_kernels();
  return std::holds_alternative<Seq2Seq>(objective) ? seq2seq_kernels() : no_objective_kernels();
}

// The library's first, and then others that differ from it in one constant.
std::vector<std::pair<std::string, Sizing>> sizings() {
  return {{"whole waves", {}},
          {"no waves", {.whole_waves = false, .most_cells = 2048}},
          {"`least_cells` 128", {.least_cells = 128}},
          {"`least_cells` 512", {.least_cells = 512}},
          {"`most_cells` 512", {.most_cells = 512}},
          {"`most_cells` 1024", {.most_cells = 1024}},
          {"`most_cells` 2048", {.most_cells = 2048}},
          {"`cells_per_entry` 4", {.cells_per_entry = 4}},
          {"`cells_per_entry` 16", {.cells_per_entry = 16}}};
}

struct Launch {
  detail::CollateTask task;
  std::shared_ptr<const detail::Run> run;
};

// The epoch's first runs, each with memory of its own.
std::vector<Launch> first_launches(const Planned& planned, std::size_t count, detail::Runtime& runtime) {
  std::vector<Launch> launches(count);
  const detail::Collator& collator = planned.collator;
  detail::StepTotals step;
  u32 position = 0;
  for (Launch& launch : launches) {
    if (position == planned.epoch.size()) throw std::logic_error("the epoch is too short to time");
    detail::RunBuilder builder(collator.spec(), planned.epoch.plan().arrangement);
    while (position < planned.epoch.size() && planned.epoch.add_to(builder, position, step)) ++position;
    launch.task = {collator.sources, builder.arrangement(), collator.contents->outputs};
    const auto allocate = [&](std::size_t bytes, std::string_view purpose) {
      return runtime.allocate(bytes, purpose);
    };
    launch.run = std::move(builder).finish(launch.task.outputs, allocate, {});
  }
  return launches;
}

void sweep_input(Sweep& sweep, const Input& input) {
  // Several launches take turns, so that L2 holds neither a large one's input nor its output.
  const std::int64_t launch_count = sweep.checking() ? 1 : 4;
  const std::int64_t cells = sweep.checking() ? input.cells / 100 : input.cells;
  PlanOptions plan{.layout = input.layout};
  if (input.layout == Layout::packed) plan.max_length = 2048;
  (cells > 0 ? plan.max_tokens : plan.batch_size) = cells > 0 ? cells : 32;
  const auto per_launch =
      cells > 0 ? static_cast<std::int64_t>(static_cast<double>(cells) / mean_length(input.lengths))
                : 32 * 32;
  std::vector<std::string> sequences = {"input_ids"};
  if (std::holds_alternative<Seq2Seq>(input.objective)) sequences.emplace_back("labels");
  // Unshuffled, so that the epoch's one short batch comes last.
  plan.shuffle = cells == 0;
  const std::int64_t examples = per_launch * (sweep.checking() ? 1 : launch_count + 1);

  PlainRuntime host(false);
  PlainRuntime gpu(true);
  const CollateOptions collate{.objective = input.objective};
  const Planned on_host(random_corpus(draw_lengths(input.lengths, examples), sequences), plan, collate, host);
  const Planned on_gpu(upload(*on_host.collator.corpus), plan, collate, gpu);
  const std::vector<Launch> launches = first_launches(on_gpu, static_cast<std::size_t>(launch_count), gpu);

  std::size_t bytes = 0;
  for (const detail::Buffer& slab : launches[0].run->slabs) bytes += slab.bytes;
  Contest contest{detail::text(input.name, ", ", bytes / 1000, " kB"), {}, {}};
  const Launch right = first_launches(on_host, 1, host).front();
  for (std::size_t i = 0; i < right.run->slabs.size(); ++i) {
    const detail::Buffer& slab = right.run->slabs[i];
    std::memset(slab.data, kUnwritten, slab.bytes);
    contest.expected.push_back({launches[0].run->slabs.at(i), slab});
  }
  detail::cpu_backend().collate(host, on_host.collator, right.task);

  const std::vector<CollateKernel> kernels = kernels_for(input.objective);
  for (const auto& [name, sizing] : sizings()) {
    for (const CollateKernel& kernel : kernels) {
      const bool baseline = kernel.baseline && !sizing.whole_waves;
      // A simulator is slow, so there each kernel and each sizing is tried with the library's other half.
      if (sweep.checking() && !baseline && name != sizings().front().first && &kernel != kernels.data())
        continue;
      const auto launch = [&, sizing](int i) {
        kernel.launch(gpu, launches[static_cast<std::size_t>(i) % launches.size()].task,
                      on_gpu.collator.objective, sizing);
      };
      contest.alternatives.push_back({name, kernel.name, launch, baseline});
    }
  }
  sweep.run(contest);
}

}  // namespace

void sweep_collating(Sweep& sweep) {
  for (const Input& input : inputs()) sweep_input(sweep, input);
}

}  // namespace snugbatch::bench

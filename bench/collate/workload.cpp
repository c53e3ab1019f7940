#include "collate/workload.hpp"

#include <benchmark/benchmark.h>

#include <algorithm>
#include <array>
#include <optional>
#include <set>

#include "memory.hpp"
#include "tensors.hpp"

namespace snugbatch::bench {
namespace {

// A translation is about as long as its source.
Lengths target_lengths(const Ragged& source) {
  Random random(2);
  Lengths lengths(source.offsets.size() - 1);
  for (std::int64_t i = 0; i < std::ssize(lengths); ++i) {
    const double length = static_cast<double>(source.length(i)) * (0.8 + 0.4 * random.unit());
    lengths[i] = std::max(kShortest, static_cast<std::int32_t>(length));
  }
  return lengths;
}

Column column(const char* name, const Ragged& tokens) {
  return Column::from_offsets(name, as_tensor(tokens.values), as_tensor(tokens.offsets));
}

Loader make_loader(const Corpus& corpus, const PlanOptions& options, Task task, const StreamOptions& stream) {
  return {task == Task::seq2seq ? corpus : corpus.select({"input_ids"}), options, collate_options(task),
          stream};
}

Outputs outputs_of(const Batch& batch, Task task) {
  Outputs outputs{{"example_ids", batch.example_ids()}, {"lengths", batch.lengths()}};
  if (task == Task::seq2seq) outputs["target_lengths"] = batch.lengths("labels");
  for (const auto& [name, tensor] : batch) outputs[std::string(name)] = tensor;
  return outputs;
}

// Every example starts with [CLS], so a row goes on for as long as one follows the last.
std::vector<std::int64_t> row_ends(const Batch& batch, const Ragged& source,
                                   const std::vector<std::int64_t>& ids) {
  const at::Tensor cells = batch["input_ids"].cpu();
  const auto cell = cells.accessor<std::int64_t, 2>();
  std::vector<std::int64_t> ends;
  std::int64_t next = 0;
  for (std::int64_t row = 0; row < cells.size(0); ++row) {
    for (std::int64_t at = 0; at < cells.size(1) && cell[row][at] == kCls; ++next) {
      at += source.length(ids.at(next));
    }
    ends.push_back(next);
  }
  require(next == std::ssize(ids), "the rows do not hold the batch's examples");
  return ends;
}

Step step_of(const Batch& batch, const Text& text, const PlanOptions& options) {
  Step step{.ids = to_vector(batch.example_ids()), .row_ends = {}};
  std::int64_t tokens = 0;
  for (const std::int64_t id : step.ids) {
    require(id >= 0 && id < text.corpus.size(), "an example id is out of range");
    tokens += text.source.length(id);
    step.width = std::max(step.width, text.source.length(id));
    step.target_width = std::max(step.target_width, text.target.length(id));
  }

  if (options.layout == Layout::flat) {
    step.width = tokens;
    step.row_ends = {std::ssize(step.ids)};
  } else if (options.layout == Layout::packed) {
    step.width = options.max_length.all.value();
    step.row_ends = row_ends(batch, text.source, step.ids);
  }
  return step;
}

std::int64_t distinct_bytes(const Outputs& outputs) {
  std::set<const void*> seen;
  std::int64_t bytes = 0;
  for (const auto& [name, tensor] : outputs) {
    if (seen.insert(tensor.const_data_ptr()).second) bytes += tensor.numel() * tensor.element_size();
  }
  return bytes;
}

// Stands on the last batch before the window, or else on its first, in the same epoch every time.
Loader::Iterator rewind(Loader& loader, const Window& window) {
  require(loader.size() >= window.skipped + window.timed, "the epoch is too short to time");
  loader.set_epoch(0);
  Loader::Iterator batch = loader.begin();
  for (std::int64_t i = 1; i < window.skipped; ++i) ++batch;
  return batch;
}

void visit_window(Loader& loader, const Window& window,
                  const std::function<void(std::int64_t, const Batch&)>& visit) {
  Loader::Iterator batch = rewind(loader, window);
  for (std::int64_t i = 0; i < window.timed; ++i) {
    if (window.skipped + i > 0) ++batch;
    visit(i, *batch);
  }
}

void check_window(const Workload& work, Loader& loader, const Window& window) {
  visit_window(loader, window, [&](std::int64_t i, const Batch& batch) {
    if (i % window.check_every == 0) check_outputs(work, work.steps[i], outputs_of(batch, work.task));
  });
}

double window_seconds(Loader& loader, const Window& window, c10::Device device, Clock clock, bool hold) {
  std::array<std::optional<Batch>, 3> held;
  Loader::Iterator batch = rewind(loader, window);
  return clock(device, [&] {
    for (std::int64_t i = 0; i < window.timed; ++i) {
      if (hold) held[i % held.size()] = *batch;
      ++batch;
      benchmark::DoNotOptimize((*batch)["input_ids"].unsafeGetTensorImpl());
    }
  });
}

}  // namespace

CollateOptions collate_options(Task task) {
  CollateOptions collate;
  if (task == Task::causal) collate.objective = CausalLM{};
  if (task == Task::masked) collate.objective = MaskedLM{kMask, kVocabulary, {kCls, kSep}, kMaskProbability};
  if (task == Task::seq2seq) collate.objective = Seq2Seq{kCls};
  return collate;
}

Text::Text(const Distribution& distribution, std::int64_t count, c10::Device device)
    : source(draw_tokens(draw_lengths(distribution, count), 3)),
      target(draw_tokens(target_lengths(source), 4)),
      on_host({column("input_ids", source), column("labels", target)}),
      corpus(on_host.to(device)) {}

Workload::Workload(std::shared_ptr<const Text> input, PlanOptions options, Task objective, Window part)
    : text(std::move(input)),
      plan(std::move(options)),
      layout(plan.layout),
      task(objective),
      window(part),
      device(text->corpus.device()),
      loader(resident_loader()) {
  visit_window(loader, window, [&](std::int64_t i, const Batch& batch) {
    const Step& step = steps.emplace_back(step_of(batch, *text, plan));
    const Outputs outputs = outputs_of(batch, task);
    if (i % window.check_every == 0) check_outputs(*this, step, outputs);

    const std::int64_t bytes = distinct_bytes(outputs);
    bytes_read += batch.num_tokens() * std::int64_t{sizeof(std::int16_t)};
    bytes_written += bytes;
    largest_batch = std::max(largest_batch, bytes);
  });
}

Loader Workload::resident_loader() const { return make_loader(text->corpus, plan, task, {}); }

// Without a budget the CPU would not stream. This one is more than the loader takes by default.
Loader Workload::streamed_loader(const Corpus& on_host) const {
  return make_loader(on_host, plan, task, {.device = device, .stream_bytes = 1 << 30});
}

Job Workload::job(std::function<double()> run) const {
  const auto each = [&](std::int64_t sum) {
    return static_cast<double>(sum) / static_cast<double>(window.timed);
  };
  return {std::move(run), window.timed, {{"read", each(bytes_read)}, {"written", each(bytes_written)}}};
}

void check_loader(const Workload& work, Loader& loader) { check_window(work, loader, work.window); }

Job loader_job(Workload& work, Clock clock, bool hold) {
  const auto run = [&work, clock, hold] {
    return window_seconds(work.loader, work.window, work.device, clock, hold);
  };
  if (work.device.is_cuda()) run();  // So that Torch's allocator has its blocks.
  return work.job(run);
}

Job plain_job(const Workload& work, Clock clock, bool hold, std::int64_t batches) {
  const auto loader = std::make_shared<Loader>(work.resident_loader());
  detail::use_plain_collator(*loader);
  Window window = work.window;
  window.timed = std::min(window.timed, batches);
  check_window(work, *loader, window);

  const auto run = [loader, window, device = work.device, clock, hold] {
    return window_seconds(*loader, window, device, clock, hold);
  };
  if (work.device.is_cuda()) run();  // So that Torch's allocator has its blocks.
  return {run, window.timed};
}

Job streamed_job(const Workload& work, const Corpus& on_host) {
  std::shared_ptr<Loader> loader;
  const double peak = peak_bytes(work.device, [&] {
    loader = std::make_shared<Loader>(work.streamed_loader(on_host));
    visit_window(*loader, work.window, [](std::int64_t /*i*/, const Batch& /*batch*/) {});
  });
  check_loader(work, *loader);

  rewind(*loader, work.window);
  Job job = work.job([&work, loader, start = loader->state_dict()] {
    loader->load_state_dict(start);  // Keeps the plan, and nothing that was gathered.
    const double seconds = wall_seconds(work.device, [&] {
      Loader::Iterator batch = loader->begin();
      for (std::int64_t i = 1; i < work.window.timed; ++i) {
        ++batch;
        benchmark::DoNotOptimize((*batch)["input_ids"].unsafeGetTensorImpl());
      }
    });
    loader->set_epoch(0);  // Stops the thread.
    return seconds;
  });
  job.counters["peak_bytes"] = peak;
  return job;
}

void check_rival(const Workload& work, Rival& rival) {
  // A run through the whole window also leaves every buffer allocated and touched.
  for (std::int64_t i = 0; i < work.window.timed; ++i) {
    rival.collate(work.steps[i]);
    if (i % work.window.check_every == 0) check_outputs(work, work.steps[i], rival.last_batch());
  }
}

Job rival_job(const Workload& work, const std::shared_ptr<Rival>& rival, Clock clock) {
  check_rival(work, *rival);
  return work.job([&work, rival, clock] {
    return clock(work.device, [&] {
      for (const Step& step : work.steps) rival->collate(step);
    });
  });
}

}  // namespace snugbatch::bench

#include "snugbatch/loader.hpp"

#include <algorithm>
#include <numeric>
#include <optional>

#include "clock.hpp"
#include "memory.hpp"
#include "plan/plan.hpp"
#include "tensors.hpp"

namespace snugbatch::bench {
namespace {

std::int64_t total(const Lengths& lengths) {
  return std::accumulate(lengths.begin(), lengths.end(), std::int64_t{0});
}

Corpus blank(const Lengths& lengths, c10::Device device) {
  return {
      Column::from_lengths("input_ids", zero_bytes(total(lengths), device), as_tensor(lengths).to(device))};
}

void check_batch(const Batch& batch, const Lengths& lengths, const PlanOptions& options,
                 std::vector<bool>& seen) {
  std::int64_t tokens = 0;
  std::int64_t longest = 0;
  const std::vector<std::int64_t> ids = to_vector(batch.example_ids());
  for (const std::int64_t id : ids) {
    require(!seen.at(id), "an example comes twice");
    seen[id] = true;
    tokens += lengths[id];
    longest = std::max<std::int64_t>(longest, lengths[id]);
  }

  const at::Tensor& cells = batch["input_ids"];
  require(tokens == batch.num_tokens() && tokens <= cells.numel(), "a batch's token count");
  require(cells.numel() <= options.max_tokens.value_or(cells.numel()), "a batch is over its budget");
  require(cells.size(0) <= options.batch_size.value_or(cells.size(0)), "a batch has too many rows");
  if (options.layout == Layout::padded) {
    require(cells.size(0) == std::ssize(ids) && cells.size(1) == longest, "a batch's shape");
  }
}

// Checks the epoch's totals, and its batches one by one: all of a small epoch, and the start of a large one.
void check_epoch(Loader& loader, const Report& report, const Lengths& lengths, const PlanOptions& options) {
  require(report.examples == std::ssize(lengths) && report.tokens == total(lengths), "the epoch's totals");
  // Random batches are more than half padding. One packed row may be almost empty, and so may the batch of an
  // outlier.
  const std::int64_t excused =
      options.max_length.all.value_or(options.batch_size.value_or(0) * std::ranges::max(lengths));
  const std::int64_t padding = report.cells - report.tokens - excused;
  require(padding < report.cells / 4, "the batches are not grouped");

  std::vector<bool> seen(lengths.size());
  std::int64_t cells = 0;
  for (const Batch& batch : loader) {
    check_batch(batch, lengths, options, seen);
    cells += batch["input_ids"].numel();
    if (cells > 2'000'000) return;
  }
  if (options.world_size > 1) return;  // The other ranks have the rest.
  require(cells == report.cells, "the epoch's cells");
  require(std::find(seen.begin(), seen.end(), false) == seen.end(), "an example is missing");
}

}  // namespace

BlankCorpus::BlankCorpus(std::shared_ptr<const Lengths> of, c10::Device device)
    : lengths(std::move(of)), corpus(blank(*lengths, device)) {}

Job plan_job(const BlankCorpus& input, const PlanOptions& options) {
  std::shared_ptr<Loader> loader;
  Report report;
  const double peak = peak_bytes(input.corpus.device(), [&] {
    loader = std::make_shared<Loader>(input.corpus, options);
    report = loader->report();  // Plans, and collates nothing.
  });
  check_epoch(*loader, report, *input.lengths, options);

  const auto run = [loader, device = input.corpus.device()] {
    return wall_seconds(device, [&] {
      loader->set_epoch(loader->epoch() + 1);
      loader->begin();
    });
  };
  return {.run = run, .counters = {{"batches", static_cast<double>(loader->size())}, {"peak_bytes", peak}}};
}

Job construct_job(const BlankCorpus& input, const PlanOptions& options) {
  Loader checked(input.corpus, options);
  check_epoch(checked, checked.report(), *input.lengths, options);

  return {[&input, options] {
    std::optional<Loader> loader;
    return wall_seconds(input.corpus.device(), [&] { loader.emplace(input.corpus, options); });
  }};
}

}  // namespace snugbatch::bench

// Runs the last objective of the registry, which tests/toy/check has made the manual's toy.
#include <iostream>

#include "host_runtime.hpp"
#include "objectives/registry.hpp"
#include "plain_runtime.hpp"
#include "snugbatch/detail/batcher.hpp"

namespace snugbatch::detail {
namespace {

// The first batch's labels, followed by their count.
Ints labels_of(const CorpusData& corpus, const PlanOptions& plan, Device target) {
  ObjectiveChoice toy;
  toy.options.emplace<std::variant_size_v<AnyObjective> - 1>();
  Batcher batcher(corpus, plan, {}, target, {}, bench::plain_runtime, &toy);
  batcher.begin_pass();
  batcher.collate(*bench::plain_runtime(target));
  const std::shared_ptr<const Run> run = batcher.take().run;
  const std::vector<OutputSpec>& outputs = run->spec->outputs;
  const auto output =
      static_cast<std::size_t>(std::ranges::find(outputs, "labels", &OutputSpec::name) - outputs.begin());
  const Int* first =
      static_cast<const Int*>(run->slabs[run->regions.at(output).slab].data) + run->offset(0, output);
  Ints labels(run->matrix(0, 0).cells);
  bench::check_cuda(cudaMemcpy(labels.data(), first, labels.size() * sizeof(Int), cudaMemcpyDefault));
  labels.push_back(run->batches[0].labels);
  return labels;
}

int count_failures() {
  bench::PlainRuntime runtime(false);
  const CorpusData first = make_corpus({{"input_ids", raw({5, 6}), raw({2}), true}}, runtime);
  const CorpusData second = make_corpus({{"input_ids", raw({7, 8, 9, 1000}), raw({4}), true}}, runtime);
  const CorpusData shards = concat_corpora({&first, &second}, bench::plain_runtime);
  const std::pair<PlanOptions, Ints> cases[] = {
      {{.batch_size = 2, .shuffle = false}, {6, 5, -100, -100, 1000, 9, 8, 7, 6}},
      {{.batch_size = 2, .shuffle = false, .layout = Layout::flat}, {6, 5, 1000, 9, 8, 7, 6}},
      {{.batch_size = 1, .max_length = 7, .layout = Layout::packed}, {1000, 9, 8, 7, 6, 5, -100, 6}},
      {{.batch_size = 2,
        .shuffle = false,
        .max_length = 3,
        .overlong = Overlong::truncate,
        .truncation_keep = 1},
       {6, 5, -100, 1000, 8, 7, 5}}};
  int failures = 0;
  for (const Device device : {Device{}, Device{.cuda = true}}) {
    for (const bool streamed : {false, true}) {
      const CorpusData corpus = streamed ? shards : copy_corpus(shards, device, bench::plain_runtime);
      int right = 0;
      for (const auto& [plan, labels] : cases)
        (labels_of(corpus, plan, device) == labels ? right : failures) += 1;
      std::cout << (device.cuda ? "cuda" : "cpu") << (streamed ? ", streamed: " : ": ") << right << " of "
                << std::size(cases) << " right\n";
    }
  }
  return failures;
}

}  // namespace
}  // namespace snugbatch::detail

int main() {
  try {
    return snugbatch::detail::count_failures() == 0 ? 0 : 1;
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}

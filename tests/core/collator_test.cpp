// The tuned collator against the plain one, on whole and on sharded corpora. Every buffer has its exact size,
// so a sanitizer sees any read or write beyond one.
#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>
#include <random>

#include "host_runtime.hpp"
#include "snugbatch/detail/batcher.hpp"

namespace snugbatch::detail {
namespace {

class Draws {
 public:
  explicit Draws(unsigned seed) : engine_(seed) {}
  Int below(Int limit) { return static_cast<Int>(engine_() % static_cast<unsigned>(limit)); }
  bool one_in(Int count) { return below(count) == 0; }

  Ints values(Int count, Int least, Int limit) {
    Ints result(static_cast<std::size_t>(count));
    for (Int& value : result) value = least + below(limit - least);
    return result;
  }

 private:
  std::mt19937 engine_;
};

constexpr Int kVocabulary = 70'000;

// The ids of a shard take 1, 2 or 4 bytes.
CorpusData random_shard(Draws& draws, const Objective& objective, bool has_frames, Runtime& runtime) {
  const Int examples = draws.below(40);
  const auto ragged = [&](const char* name, const Ints& lengths, Int least, Int limit) {
    return RawColumn{name, raw(draws.values(std::reduce(lengths.begin(), lengths.end()), least, limit)),
                     raw(lengths), true};
  };
  const Ints lengths = draws.values(examples, 0, draws.one_in(2) ? 12 : 90);
  std::vector<RawColumn> columns = {
      ragged("input_ids", lengths, 0, Ints{9, 300, kVocabulary}[static_cast<std::size_t>(draws.below(3))]),
      ragged("keep", lengths, 0, 2),
      {"prompt", raw(draws.values(examples, 0, 20))}};
  if (std::holds_alternative<SpanCorruption>(objective)) {
    columns.erase(columns.begin() + 1);
  } else if (has_frames) {
    Ints values = lengths;
    for (Int& count : values) count *= 3;
    RawColumn& codes = columns.emplace_back(ragged("codes", values, -9, draws.one_in(2) ? 9 : 300));
    codes.values.shape = {std::reduce(lengths.begin(), lengths.end()), 3};
    codes.bounds = raw(lengths);
  }
  if (std::holds_alternative<Seq2Seq>(objective))
    columns.push_back(ragged("labels", draws.values(examples, 0, 30), -101, -97));
  return make_corpus(columns, runtime);
}

Objective random_objective(Draws& draws) {
  switch (draws.below(6)) {
    case 0:
      return CausalLM{draws.one_in(2), draws.one_in(2) ? "keep" : "", draws.one_in(2) ? "prompt" : ""};
    case 1:
      return MaskedLM{3, kVocabulary, draws.one_in(3) ? Ints{} : Ints{0, 2, 40}, 0.3};
    case 2:
      return Seq2Seq{5};
    case 3:
      return MaskedLM{3, kVocabulary, draws.one_in(3) ? Ints{} : Ints{0, 2, 40}, 0.3, "keep"};
    case 4:
      return SpanCorruption{kVocabulary + 100, 1, 0.4, 2};
    default:
      return {};
  }
}

PlanOptions random_plan(Draws& draws, const Objective& objective) {
  const bool pair = std::holds_alternative<Seq2Seq>(objective);
  const bool spans = std::holds_alternative<SpanCorruption>(objective);
  PlanOptions plan{.max_tokens = 200 + draws.below(300),
                   .seed = static_cast<unsigned>(draws.below(100)),
                   .max_length = 6 + draws.below(60),
                   .overlong = static_cast<Overlong>(pair ? 1 : 1 + draws.below(3)),
                   .fixed_shapes = draws.one_in(4),
                   .pad_to_multiple_of = draws.one_in(3) ? 8 : 1,
                   .layout = static_cast<Layout>(pair || spans ? 0 : draws.below(3)),
                   .world_size = 1 + draws.below(3)};
  if (draws.one_in(2)) plan.batch_size = 1 + draws.below(9);
  if (plan.overlong == Overlong::split && !spans && draws.one_in(2)) {
    plan.split_overlap = draws.below(3);
    plan.split_prefix = draws.below(3);
    plan.split_suffix = draws.below(2);
  }
  if (plan.overlong != Overlong::truncate) return plan;
  plan.truncation_keep = draws.below(3);
  plan.truncation_side = static_cast<Side>(draws.below(pair ? 2 : 3));
  return plan;
}

// Each output of each batch, as bytes.
std::vector<std::string> one_epoch(const CorpusData& corpus, const PlanOptions& plan,
                                   const CollateOptions& collate, bool plain) {
  HostRuntime runtime(1);
  Batcher batcher(corpus, plan, collate, {}, {}, host_runtimes());
  if (plain) batcher.use_plain_collator();
  std::vector<std::string> outputs;
  for (batcher.begin_pass(); batcher.in_pass();) {
    if (batcher.must_collate(nullptr)) batcher.collate(runtime);
    const auto [run, index] = batcher.take();
    outputs.push_back(std::to_string(run->batches[index].labels));
    for (std::size_t i = 0; i < run->regions.size(); ++i) {
      const auto size = static_cast<Int>(size_of(run->spec->outputs[i].dtype));
      const auto shape = run->shape<Ints>(index, i);
      const char* first =
          static_cast<const char*>(run->slabs[run->regions[i].slab].data) + (run->offset(index, i) * size);
      outputs.emplace_back(first, first + std::reduce(shape.begin(), shape.end(), size, std::multiplies<>()));
    }
  }
  return outputs;
}

TEST(Collators, AgreeOnWholeAndShardedCorpora) {
  HostRuntime runtime(1);
  std::size_t compared = 0;
  for (unsigned seed = 0; seed < 1000; ++seed) {
    Draws draws(seed);
    CollateOptions collate{
        .pad_id = 1, .position_offset = draws.below(3), .objective = random_objective(draws)};
    const PlanOptions plan = random_plan(draws, collate.objective);
    collate.seq_idx = plan.layout != Layout::padded && draws.one_in(2);
    if (plan.layout == Layout::padded && draws.one_in(3)) collate.padding_side = Side::left;
    const bool has_frames = draws.one_in(4);
    const CorpusData first = random_shard(draws, collate.objective, has_frames, runtime);
    const CorpusData second = random_shard(draws, collate.objective, has_frames, runtime);
    const CorpusData shards = concat_corpora({&first, &second, &first}, host_runtimes());
    const CorpusData whole = copy_corpus(shards, {}, host_runtimes());

    const std::vector<std::string> right = one_epoch(whole, plan, collate, /*plain=*/true);
    ASSERT_TRUE(one_epoch(whole, plan, collate, /*plain=*/false) == right) << "tuned, seed " << seed;
    ASSERT_TRUE(one_epoch(shards, plan, collate, /*plain=*/false) == right)
        << "tuned from shards, seed " << seed;
    ASSERT_TRUE(one_epoch(shards, plan, collate, /*plain=*/true) == right)
        << "plain from shards, seed " << seed;
    compared += right.size();
  }
  EXPECT_GT(compared, 30'000U);
}

}  // namespace
}  // namespace snugbatch::detail

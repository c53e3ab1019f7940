#include "runs/jobs.hpp"

#include <string>

#include "support/feature_recipe.hpp"
#include "support/oracle.hpp"
#include "support/refusals.hpp"
#include "support/require.hpp"
#include "support/varied_recipe.hpp"

namespace snugbatch::test {

namespace {

void for_jobs(Int count, Int scale, bool with_features,
              const std::function<void(const Recipe&, Random&)>& check) {
  for (Int seed = 0, failures = 0; count > 0 && failures < 5; ++seed) {
    Recipe recipe = varied_recipe(seed, scale);
    if (!reason_to_refuse(recipe).empty() || may_be_refused(recipe)) continue;
    if (with_features) recipe = feature_recipe(std::move(recipe), seed);
    recipe = with_token_numbers(std::move(recipe));
    Random random(seed);
    recipe.plan.world_size = random_world_size(random);
    recipe.plan.rank = random.between(0, recipe.plan.world_size - 1);
    try {
      if (with_features && !fits(recipe)) continue;
      check(recipe, random);
    } catch (const std::exception& error) {
      ADD_FAILURE() << (with_features ? "feature recipe " : "recipe ") << seed << ": " << error.what()
                    << describe(recipe);
      ++failures;
    }
    --count;
  }
}

}  // namespace

void for_random_jobs(Int count, Int scale, const std::function<void(const Recipe&, Random&)>& check) {
  for_jobs(count * rounds(), scale, /*with_features=*/false, check);
  for_jobs(count * rounds() / 2, scale, /*with_features=*/true, check);
}

Int random_world_size(Random& random) { return random.between(1, random.pick<Int>({3, 4, 8, 8, 16, 64})); }

PlanOptions on_rank(PlanOptions plan, Int rank, Int world_size) {
  plan.rank = rank;
  plan.world_size = world_size;
  return plan;
}

Epoch read_all_ranks(const Corpus& corpus, const Recipe& recipe, Int epoch) {
  const Int world_size = recipe.plan.world_size;
  Epoch all;
  for (Int rank = 0; rank < world_size; ++rank) {
    Loader loader(corpus, on_rank(recipe.plan, rank, world_size), recipe.collate);
    loader.set_epoch(epoch);
    Epoch own = read_epoch(loader);
    if (rank == 0) all = {std::vector<HostBatch>(own.batches.size() * world_size), own.report};
    require_equal("a rank's size()", loader.size(), std::ssize(all.batches) / world_size);
    require_equal("a rank's report", own.report, all.report);
    for (Int i = 0; i < loader.size(); ++i) all.batches[(i * world_size) + rank] = std::move(own.batches[i]);
  }
  return all;
}

std::vector<HostBatch> take(Loader& loader, Int count) {
  std::vector<Batch> batches;
  if (count == 0) return {};
  for (const Batch& batch : loader) {
    batches.push_back(batch);
    if (std::ssize(batches) == count) break;
  }
  return to_host(batches);
}

std::vector<HostBatch> without_first(std::vector<HostBatch> batches, Int count) {
  batches.erase(batches.begin(), batches.begin() + count);
  return batches;
}

Ints examples_in(const std::vector<HostBatch>& batches) {
  Rows rows;
  for (const HostBatch& batch : batches) rows.push_back(batch.examples());
  return joined(rows);
}

Table slice(const Table& table, Int first, Int end) {
  Table part = table;
  for (TableColumn& column : part) {
    for (Ints* padding : {&column.pad_before, &column.pad_after}) {
      if (!padding->empty()) *padding = Ints(padding->begin() + first, padding->begin() + end);
    }
    Ints& values = column.data.values;
    if (column.is_ragged()) {
      const Int start = column.offsets[first];
      const Int size = column.frame_size();
      values = Ints(values.begin() + (start * size), values.begin() + (column.offsets[end] * size));
      column.offsets = Ints(column.offsets.begin() + first, column.offsets.begin() + end + 1);
      for (Int& offset : column.offsets) offset -= start;
      column.data.shape[0] = column.offsets.back();
    } else {
      const Int size = std::ssize(values) / std::max<Int>(1, column.examples());
      values = Ints(values.begin() + (first * size), values.begin() + (end * size));
      column.data.shape[0] = end - first;
    }
  }
  return part;
}

Corpus in_sources(const Table& table, const Ints& sizes) {
  std::vector<std::pair<std::string, Corpus>> sources;
  Int first = 0;
  for (const Int size : sizes) {
    sources.emplace_back(std::to_string(sources.size()), make_corpus(slice(table, first, first + size)));
    first += size;
  }
  return concat(sources);
}

StreamOptions streaming_to(at::Device device, Int bytes) { return {.device = device, .stream_bytes = bytes}; }

void require_success(const testing::AssertionResult& result, const char* what) {
  require(result, what, ": ", result.message());
}

}  // namespace snugbatch::test

// Hashes every tensor and count of a few hundred jobs, and compares with what release 0.1 gave. Like
// pinned_test.cpp, this shows change, not correctness.
#include <filesystem>
#include <fstream>
#include <iterator>

#include "runs/jobs.hpp"
#include "support/random_recipe.hpp"
#include "support/refusals.hpp"

namespace snugbatch::test {
namespace {

SNUG_BACKEND_SUITE(PinnedJobs);

constexpr Int kWasWrong = -1;  // In place of a digest.

class Digest {
 public:
  [[nodiscard]] Int value() const { return static_cast<Int>(state_ >> 32); }

  void add(const Ints& values) {
    for (const Int value : joined({{std::ssize(values)}, values})) {
      state_ = (state_ ^ static_cast<std::uint64_t>(value)) * 0x9E3779B97F4A7C15;
      state_ ^= state_ >> 29;
    }
  }

  void add(const std::string& text) { add(Ints(text.begin(), text.end())); }

  void add(const HostBatch& batch) {
    for (const auto& [name, array] : batch.tensors) {
      add(name + c10::toString(array.dtype));
      add(array.shape);
      add(array.values);
    }
    for (const auto& [name, lengths] : batch.lengths) add(joined({lengths, {batch.max_length.at(name)}}));
    add(batch.example_ids);
    add(Ints{batch.num_examples, batch.num_tokens, batch.num_labels, batch.labels_in_step, batch.ends_step});
  }

  // The rest of the loader's pass, and its report.
  void add(Loader& loader) {
    for (const auto& [name, value] : loader.state_dict().fingerprint) add(name + value);
    for (const HostBatch& batch : to_host(hold_epoch(loader))) add(batch);
    const Report report = loader.report();
    add(Ints{report.examples, report.batches, report.tokens, report.cells, report.shapes,
             report.dropped_examples, report.dropped_tokens, report.truncated_tokens,
             report.unlabelled_examples});
  }

 private:
  std::uint64_t state_ = 1;
};

// One rank's epoch, and then the next epoch, resumed in its middle on another number of ranks.
Int digest_of_job(const Recipe& recipe, Random& random, at::Device device, bool plain = false) {
  const Corpus corpus = make_corpus(recipe.table).to(device);
  const auto on_random_rank = [&] {
    const Int world_size = random_world_size(random);
    const Int rank = random.between(0, world_size - 1);
    Loader loader(corpus, on_rank(recipe.plan, rank, world_size), recipe.collate);
    if (plain) detail::use_plain_collator(loader);
    return loader;
  };
  Digest digest;
  Loader first = on_random_rank();
  digest.add(first);
  take(first, first.size() / 2);
  Loader second = on_random_rank();
  second.load_state_dict(first.state_dict());
  digest.add(second);
  return digest.value();
}

// Many batches of few rows, so that the last round is often short and cannot always be split.
Recipe recipe_for_many_ranks(Random& random) {
  const Int longest = random.pick<Int>({4, 40, 3000});
  const Int examples = random.between(1, longest < 100 ? 700 : 90);
  Recipe recipe = {{tokens(skewed_lengths(examples, longest, random.between(1, 1000)))}};
  PlanOptions& plan = recipe.plan;
  plan.layout = random.pick({Layout::padded, Layout::padded, Layout::flat});
  if (random.chance(0.4)) {
    plan.batch_size = random.between(1, 5);
  } else {
    plan.max_tokens = longest * random.between(2, 4);
    // With the longest rows, a batch's cost then needs more than 32 bits.
    if (random.chance(0.5)) plan.quadratic_length = random.pick<Int>({longest, 1 << 20});
  }
  plan.drop_last = random.chance(0.2);
  plan.largest_first = random.chance(0.2);
  plan.shuffle = random.chance(0.9);
  return recipe;
}

// A failure leaves the new digests in a file, for the one case in which they may change: a new plan_version.
void expect_pinned(const Ints& digests, const std::string& file) {
  std::ifstream stored(std::filesystem::path(SNUGBATCH_STORED) / "1" / file);
  Ints pinned(std::istream_iterator<Int>(stored), {});
  for (std::size_t i = 0; i < std::min(pinned.size(), digests.size()); ++i) {
    if (digests[i] == kWasWrong) pinned[i] = kWasWrong;
  }
  if (digests == pinned) return;
  const std::string path = testing::TempDir() + file;
  std::ofstream out(path);
  for (const Int digest : digests) out << digest << '\n';
  ADD_FAILURE() << "job " << std::ranges::mismatch(digests, pinned).in1 - digests.begin()
                << " is the first whose batches have changed; the new digests are in " << path;
}

Ints digests_of_random_recipes(at::Device device, bool plain) {
  Ints digests;
  for (Int seed = 0; digests.size() < 300; ++seed) {
    const Recipe recipe = random_recipe(seed, seed % 50 == 0 ? 30 : 1);
    if (!reason_to_refuse(recipe).empty() || may_be_refused(recipe)) continue;
    // Release 0.1 refused left padding in shared rows, and wrongly padded targets on the left.
    const bool left = recipe.collate.padding_side == Side::left;
    if (left && recipe.plan.layout != Layout::padded) continue;
    const bool was_wrong = left && std::holds_alternative<Seq2Seq>(recipe.collate.objective);
    Random random(seed);
    digests.push_back(was_wrong ? kWasWrong : digest_of_job(recipe, random, device, plain));
  }
  return digests;
}

TEST_P(PinnedJobs, OfRandomRecipes) {
  expect_pinned(digests_of_random_recipes(device(), /*plain=*/false), "random_recipes.txt");
}

// So the tuned collators give what the shared rule gives.
TEST_P(PinnedJobs, AreTheSameWithThePlainCollator) {
  expect_pinned(digests_of_random_recipes(device(), /*plain=*/true), "random_recipes.txt");
}

TEST_P(PinnedJobs, OnManyRanks) {
  Ints digests;
  for (Int seed = 0; seed < 200; ++seed) {
    Random random(seed);
    const Recipe recipe = recipe_for_many_ranks(random);
    digests.push_back(digest_of_job(recipe, random, device()));
  }
  expect_pinned(digests, "many_ranks.txt");
}

}  // namespace
}  // namespace snugbatch::test

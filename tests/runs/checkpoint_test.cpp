// States in Torch's archives, and a trainer that is killed and restarted.
#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <torch/serialize/archive.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdlib>
#include <sstream>

#include "runs/jobs.hpp"
#include "snugbatch/data_loader.hpp"
#include "support/files.hpp"
#include "support/require.hpp"

namespace snugbatch::test {
namespace {

using torch::serialize::InputArchive;
using torch::serialize::OutputArchive;

SNUG_BACKEND_SUITE(Checkpoints);

InputArchive saved_and_loaded(OutputArchive& output) {
  std::stringstream bytes;
  output.save_to(bytes);
  InputArchive input;
  input.load_from(bytes);
  return input;
}

TEST(Archive, KeepsAStateBesideOtherEntries) {
  const LoaderState large = {.epoch = Int{1} << 40,
                             .progress = {{8, 2, 5}, {3, 1, 7}},
                             .fingerprint = {{"seed", "18446744073709551615"}, {"column é", ""}}};
  for (const LoaderState& state : {large, LoaderState{}}) {
    OutputArchive output;
    output.write("epoch", c10::IValue(-3));
    output << state;
    InputArchive input = saved_and_loaded(output);
    LoaderState read = {.epoch = 9, .progress = {{1, 1, 1}}, .fingerprint = {{"left", "over"}}};
    input >> read;
    EXPECT_EQ(read, state);
    c10::IValue own;
    input.read("epoch", own);
    EXPECT_EQ(own.toInt(), -3);
  }
}

/// Reads a state written as docs/formats.md describes it, but with one entry replaced, or left out if None.
LoaderState read_written_by_hand(const std::string& key, const c10::IValue& value) {
  c10::Dict<std::string, std::string> fingerprint;
  fingerprint.insert("seed", "0");
  std::map<std::string, c10::IValue> entries = {{"version", 1},
                                                {"plan_version", 1},
                                                {"epoch", 2},
                                                {"progress", Ints{4, 2, 3}},
                                                {"fingerprint", fingerprint}};
  entries[key] = value;
  OutputArchive output;
  OutputArchive nested(output.compilation_unit());
  for (const auto& [name, entry] : entries) {
    if (!entry.isNone()) nested.write(name, entry);
  }
  output.write("snugbatch", nested);
  InputArchive input = saved_and_loaded(output);
  LoaderState state;
  input >> state;
  return state;
}

TEST(Archive, ReadsTheDocumentedFormAndRefusesAnyOther) {
  EXPECT_EQ(read_written_by_hand("epoch", 5),
            (LoaderState{.epoch = 5, .progress = {{4, 2, 3}}, .fingerprint = {{"seed", "0"}}}));
  EXPECT_TRUE(refuses([] { read_written_by_hand("version", 3); }, {"version", "3"}));
  EXPECT_TRUE(refuses([] { read_written_by_hand("epoch", {}); }, {"epoch"}));
  EXPECT_TRUE(refuses([] { read_written_by_hand("epoch", "two"); }, {"type"}));
  EXPECT_TRUE(refuses([] { read_written_by_hand("progress", Ints{4, 2}); }, {"progress"}));
  EXPECT_TRUE(refuses([] { read_written_by_hand("fingerprint", 7); }, {"type"}));

  OutputArchive output;
  output.write("weights", to_tensor(Ints{1}));
  InputArchive input = saved_and_loaded(output);
  LoaderState state;
  EXPECT_TRUE(refuses([&] { input >> state; }, {"no", "state"}));
}

TEST_P(Checkpoints, ADatasetGoesOnInTheMiddleOfAnEpoch) {
  const Recipe recipe = {{tokens(skewed_lengths(100, 30))}, {.batch_size = 10}};
  Dataset saved(make_loader(recipe));
  saved.reset();
  for (int i = 0; i < 3; ++i) ASSERT_TRUE(saved.get_batch(0));
  OutputArchive output;
  saved.save(output);

  Dataset loaded(make_loader(recipe));
  InputArchive input = saved_and_loaded(output);
  loaded.load(input);
  for (const Int epoch : {0, 1}) {
    loaded.reset();
    std::vector<Batch> batches;
    while (const auto batch = loaded.get_batch(0)) batches.push_back(*batch);
    EXPECT_TRUE(same(to_host(batches), without_first(cpu_batches(recipe, epoch), epoch == 0 ? 3 : 0)));
  }
}

constexpr Int kVocabulary = 16;
constexpr Int kEpochs = 3;

Recipe training_recipe() {
  Table table = {tokens(skewed_lengths(120, 20))};
  for (Int& id : table[0].data.values) id %= kVocabulary;
  return {table,
          {.batch_size = 5, .rank = 1, .world_size = 2, .accumulation = 2},  // Six steps an epoch.
          {.objective = MaskedLM{.mask_id = 3, .vocab_size = kVocabulary, .special_ids = {0}}}};
}

/// A table of logits for each id, trained on the CPU by SGD with momentum.
struct Trainer {
  Loader loader;
  at::Tensor weights =
      to_tensor(Ints(kVocabulary * kVocabulary), at::kCPU, at::kFloat).view({kVocabulary, -1});
  at::Tensor momentum = weights.clone();
  Int steps = 0;  // In this process.

  void train(const std::function<void()>& after_step) {
    weights.requires_grad_();
    for (Int epoch = loader.epoch(); epoch < kEpochs; ++epoch) {
      loader.set_epoch(epoch);
      for (const Batch& batch : loader) {
        const at::Tensor labels = batch["labels"].cpu().view({-1, 1});
        const at::Tensor scores = weights.index_select(0, batch["input_ids"].cpu().view(-1)).log_softmax(1);
        const at::Tensor terms = scores.gather(1, labels.clamp_min(0)).mul(labels.ne(kIgnore));
        terms.sum().div(-batch.labels_in_step()).backward();
        if (!batch.ends_step()) continue;
        weights.detach().sub_(momentum.mul_(0.9).add_(weights.grad()));
        weights.grad().zero_();
        ++steps;
        after_step();
      }
    }
  }

  void save(const std::filesystem::path& file) const {
    OutputArchive archive;
    archive.write("weights", weights.detach());
    archive.write("momentum", momentum);
    archive << loader.state_dict();
    archive.save_to(file.string());
  }

  void load(const std::filesystem::path& file) {
    InputArchive archive;
    archive.load_from(file.string());
    archive.read("weights", weights);
    archive.read("momentum", momentum);
    LoaderState state;
    archive >> state;
    loader.load_state_dict(state);
  }
};

constexpr const char* kCheckpointVariable = "SNUGBATCH_TEST_CHILD_CHECKPOINT";

/// Runs the current test in a fresh process, since a fork could not use CUDA. Returns its wait status.
int run_child(const std::filesystem::path& checkpoint) {
  const testing::TestInfo& test = *testing::UnitTest::GetInstance()->current_test_info();
  std::string program = std::filesystem::read_symlink("/proc/self/exe");
  std::string filter = std::string("--gtest_filter=") + test.test_suite_name() + "." + test.name();
  const std::array<char*, 3> arguments = {program.data(), filter.data()};
  std::string variable = std::string(kCheckpointVariable) + "=" + checkpoint.string();
  std::vector<char*> environment = {variable.data()};
  for (char** entry = environ; *entry != nullptr; ++entry) {
    if (!std::string_view(*entry).starts_with("GTEST_")) environment.push_back(*entry);
  }
  environment.push_back(nullptr);

  posix_spawn_file_actions_t quiet;
  posix_spawn_file_actions_init(&quiet);
  posix_spawn_file_actions_addopen(&quiet, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
  pid_t child = 0;
  const int error =
      posix_spawn(&child, program.c_str(), &quiet, nullptr, arguments.data(), environment.data());
  posix_spawn_file_actions_destroy(&quiet);
  int status = 0;
  require(error == 0 && waitpid(child, &status, 0) == child, "cannot run ", program);
  return status;
}

/// Saves every fourth step. The first life ends two steps after its second checkpoint, within epoch 1.
void live_once(Trainer trainer, const std::filesystem::path& checkpoint) {
  const bool first_life = !std::filesystem::exists(checkpoint);
  if (!first_life) trainer.load(checkpoint);
  trainer.train([&] {
    if (trainer.steps % 4 == 0) trainer.save(checkpoint);
    if (first_life && trainer.steps == 10) kill(getpid(), SIGKILL);
  });
  trainer.save(checkpoint);
}

TEST_P(Checkpoints, AKilledProcessEndsWithTheWeightsOfAnUnbrokenOne) {
  if (const char* checkpoint = std::getenv(kCheckpointVariable)) {
    live_once({make_loader(training_recipe())}, checkpoint);
    return;
  }
  Trainer unbroken{make_loader(training_recipe())};
  unbroken.train([] {});
  const TemporaryFolder folder;
  const std::filesystem::path checkpoint = folder.path() / "checkpoint.pt";

  const int status = run_child(checkpoint);
  ASSERT_TRUE(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL) << status;
  Trainer killed{make_loader(training_recipe())};
  killed.load(checkpoint);
  EXPECT_EQ(killed.loader.epoch(), 1);
  EXPECT_EQ(killed.loader.state_dict().progress, (std::vector<LoaderState::Stretch>{{2, 2, 4}}));
  EXPECT_FALSE(killed.weights.equal(unbroken.weights));

  ASSERT_EQ(run_child(checkpoint), 0);
  killed.load(checkpoint);
  EXPECT_EQ(killed.loader.epoch(), kEpochs);
  EXPECT_TRUE(killed.weights.equal(unbroken.weights));
  EXPECT_TRUE(killed.momentum.equal(unbroken.momentum));
}

}  // namespace
}  // namespace snugbatch::test

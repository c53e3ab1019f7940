// What snugbatch writes: corpus folders and the scan cache.
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <fstream>
#include <functional>
#include <set>
#include <sstream>
#include <system_error>
#include <tuple>

#include "runs/jobs.hpp"
#include "support/files.hpp"
#include "support/require.hpp"

namespace snugbatch::test {
namespace {

namespace fs = std::filesystem;
using namespace std::string_literals;
using Names = std::set<std::string>;

SNUG_BACKEND_SUITE(Saving);

Names names_in(const fs::path& folder) {
  Names names;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder))
    names.insert(entry.path().filename());
  return names;
}

/// Without the hidden folder for drafts.
Names results_in(const fs::path& cache) {
  Names names = names_in(cache);
  std::erase_if(names, [](const std::string& name) { return name.starts_with('.'); });
  return names;
}

std::string contents(const fs::path& file) {
  std::ostringstream bytes;
  bytes << std::ifstream(file, std::ios::binary).rdbuf();
  return bytes.str();
}

testing::AssertionResult holds(const Corpus& corpus, const Recipe& recipe) {
  Loader loader(corpus, recipe.plan, recipe.collate);
  return same(read_epoch(loader).batches, cpu_batches(recipe));
}

TEST_P(Saving, GivesAFolderOfTheSameCorpus) {
  for_random_jobs(on_gpu() ? 15 : 60, 1, [](Recipe recipe, Random& random) {
    for (TableColumn& column : recipe.table) {
      if (column.data.dtype == at::kBFloat16) column.data.dtype = at::kHalf;
    }
    const Int examples = recipe.table.front().examples();
    const Int cut = random.between(0, examples);
    const Corpus corpus =
        random.chance(0.5)
            ? upload(recipe.table)
            : concat({upload(slice(recipe.table, 0, cut)), upload(slice(recipe.table, cut, examples))});
    const TemporaryFolder folder;
    save(corpus, folder.path() / "new/corpus");
    require_success(holds(load(folder.path() / "new/corpus").select(corpus.columns()), recipe), "loaded");
  });
}

Recipe with_labels() { return {{tokens({3, 1, 2}), per_example("label", {1, 0, 1})}, {.batch_size = 3}}; }

TEST(Save, ReplacesAnEarlierCorpusWhichStaysReadable) {
  const TemporaryFolder folder;
  const fs::path target = folder.path() / "corpus";
  fs::create_directory(target);
  save(make_corpus(with_labels().table), target);
  EXPECT_EQ(names_in(target), (Names{"input_ids.npy", "input_ids.offsets.npy", "label.npy"}));
  const Corpus earlier = load(target);

  save(earlier.select({"input_ids"}), target / "");  // From the very files that it replaces.
  EXPECT_EQ(names_in(target), (Names{"input_ids.npy", "input_ids.offsets.npy"}));
  EXPECT_EQ(names_in(folder.path()), Names{"corpus"});
  EXPECT_TRUE(holds(earlier, with_labels()));
  EXPECT_TRUE(holds(load(target), {{with_labels().table[0]}, with_labels().plan}));
}

/// Saves as if the disk were full after 4 kB of any file.
void save_to_a_full_disk(const Corpus& corpus, const fs::path& folder) {
  rlimit usual{};
  getrlimit(RLIMIT_FSIZE, &usual);
  const rlimit small{.rlim_cur = 4096, .rlim_max = usual.rlim_max};
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &small);
  std::exception_ptr error;
  try {
    save(corpus, folder);
  } catch (...) {
    error = std::current_exception();
  }
  setrlimit(RLIMIT_FSIZE, &usual);
  static_cast<void>(std::signal(SIGXFSZ, handler));
  if (error) std::rethrow_exception(error);
}

TEST(Save, ThatFailsHalfwayLeavesWhatWasThere) {
  TableColumn features = per_example("features", counting(2 * 5000));
  features.data.shape = {2, 5000};
  const Corpus large = make_corpus({tokens({1, 2}), features});
  const TemporaryFolder folder;
  const fs::path target = folder.path() / "corpus";
  EXPECT_THROW(save_to_a_full_disk(large, target), std::system_error);
  EXPECT_EQ(names_in(folder.path()), Names{});

  save(make_corpus(with_labels().table), target);
  EXPECT_THROW(save_to_a_full_disk(large, target), std::system_error);
  EXPECT_EQ(names_in(folder.path()), Names{"corpus"});
  EXPECT_TRUE(holds(load(target), with_labels()));
}

testing::AssertionResult fails_naming(const fs::path& path, const std::function<void()>& write) {
  try {
    write();
  } catch (const std::system_error& error) {
    const std::string message = error.what();
    if (message.starts_with("snugbatch: cannot") && message.find(path.string() + ":") != std::string::npos)
      return testing::AssertionSuccess();
    return testing::AssertionFailure() << message;
  }
  return testing::AssertionFailure() << "nothing failed";
}

Corpus large_corpus() { return make_corpus({tokens({9000})}); }

TEST(Save, ThatFailsNamesTheFolder) {
  const TemporaryFolder folder;
  folder.write("file", "");
  fs::create_symlink("loop", folder.path() / "loop");
  for (const std::string& name : {"file/corpus"s, "loop"s, std::string(250, 'x'), std::string(300, 'x')})
    EXPECT_TRUE(fails_naming(folder.path() / name, [&] { save(large_corpus(), folder.path() / name); }));
  const fs::path target = folder.path() / "corpus";
  EXPECT_TRUE(fails_naming(target, [&] { save_to_a_full_disk(large_corpus(), target); }));
}

/// A child process that stops in the middle of `write`, when a file reaches 4 kB.
class PausedWriter {
 public:
  explicit PausedWriter(const std::function<void()>& write) : child_(fork()) {
    require(child_ >= 0, "cannot fork");
    if (child_ == 0) run(write);
    int status = 0;
    require(waitpid(child_, &status, WUNTRACED) == child_ && WIFSTOPPED(status), "the writer did not stop");
  }
  PausedWriter(const PausedWriter&) = delete;
  PausedWriter& operator=(const PausedWriter&) = delete;
  PausedWriter(PausedWriter&&) = delete;
  PausedWriter& operator=(PausedWriter&&) = delete;
  ~PausedWriter() {
    if (child_ > 0) end_with(SIGKILL);
  }

  /// Returns the signal that ended the child, or 0 if it went on to its own end.
  int end_with(int signal) {
    kill(child_, signal);
    kill(child_, SIGCONT);
    int status = 0;
    waitpid(std::exchange(child_, 0), &status, 0);
    return WIFSIGNALED(status) ? WTERMSIG(status) : 0;
  }

 private:
  [[noreturn]] static void run(const std::function<void()>& write) {
    const rlimit small{.rlim_cur = 4096, .rlim_max = 4096};
    setrlimit(RLIMIT_FSIZE, &small);
    std::ignore = std::signal(SIGXFSZ, [](int /*signal*/) { std::ignore = std::raise(SIGSTOP); });
    try {
      write();
    } catch (const std::exception&) {
      _exit(1);
    }
    _exit(0);
  }

  pid_t child_;
};

TEST(Save, RemovesWhatAKilledSaveLeftButNotTheWorkOfALiveOne) {
  const Corpus corpus = large_corpus();
  const TemporaryFolder folder;
  const fs::path target = folder.path() / "corpus";
  PausedWriter writer([&] { save(corpus, target); });
  const std::string hidden = *names_in(folder.path()).begin();
  fs::last_write_time(folder.path() / hidden, fs::file_time_type::clock::now() - std::chrono::days(2));
  save(corpus, target);
  EXPECT_EQ(names_in(folder.path()), (Names{hidden, "corpus"}));

  EXPECT_EQ(writer.end_with(SIGKILL), SIGKILL);
  fs::last_write_time(folder.path() / hidden, fs::file_time_type::clock::now());
  save(corpus, target);
  EXPECT_EQ(names_in(folder.path()), Names{"corpus"});
}

TEST(Save, WaitsADayBeforeRemovingWorkWhoseLockSaysNothing) {
  const TemporaryFolder folder;
  const Names hidden = {".corpus.partial-1", ".corpus.partial-2", ".corpus.partial-notes",
                        ".other.partial-3"};
  for (const std::string& name : hidden) fs::create_directory(folder.path() / name);
  folder.write(".corpus.partial-1/lock", "another host\n");
  save(large_corpus(), folder.path() / "corpus");
  EXPECT_EQ(names_in(folder.path()).size(), hidden.size() + 1);

  for (const std::string& name : hidden)
    fs::last_write_time(folder.path() / name, fs::file_time_type::clock::now() - std::chrono::hours(25));
  save(large_corpus(), folder.path() / "corpus");
  EXPECT_EQ(names_in(folder.path()), (Names{".corpus.partial-notes", ".other.partial-3", "corpus"}));
}

TEST(Save, CleansUpBeforeSigtermEndsTheProcess) {
  const Corpus corpus = large_corpus();
  const TemporaryFolder folder;
  const fs::path target = folder.path() / "corpus";
  save(make_corpus(with_labels().table), target);
  EXPECT_EQ(std::signal(SIGTERM, SIG_DFL), SIG_DFL) << "a save leaves no handler behind";
  EXPECT_EQ(PausedWriter([&] { save(corpus, target); }).end_with(SIGTERM), SIGTERM);
  EXPECT_EQ(names_in(folder.path()), Names{"corpus"});
  EXPECT_TRUE(holds(load(target), with_labels()));
}

TEST(Save, LeavesSigtermToAProgramThatHandlesIt) {
  const Corpus corpus = large_corpus();
  const TemporaryFolder folder;
  PausedWriter writer([&] {
    std::ignore = std::signal(SIGTERM, [](int /*signal*/) { std::ignore = std::raise(SIGUSR1); });
    save(corpus, folder.path() / "corpus");
  });
  EXPECT_EQ(writer.end_with(SIGTERM), SIGUSR1);
}

TEST(Save, NeverReplacesAnythingElse) {
  const Corpus corpus = make_corpus(with_labels().table);
  const TemporaryFolder folder;
  folder.write("results.npy", npy(Ints{1}));
  EXPECT_TRUE(refuses([&] { save(corpus, folder.path()); }, {"not a corpus"}));
  EXPECT_TRUE(refuses([&] { save(corpus, folder.path() / "results.npy"); }, {"results.npy"}));
  folder.write({tokens({1})});
  folder.write("notes.txt", "mine");
  EXPECT_TRUE(refuses([&] { save(corpus, folder.path()); }, {"notes.txt"}));
  EXPECT_EQ(names_in(folder.path()),
            (Names{"input_ids.npy", "input_ids.offsets.npy", "notes.txt", "results.npy"}));
}

TEST(Save, RefusesColumnsThatWouldNotComeBack) {
  const TemporaryFolder folder;
  const auto refused = [&](const std::string& name, at::ScalarType dtype) {
    const Corpus corpus = make_corpus({tokens({1}), per_example(name, {0}, dtype)});
    return refuses([&] { save(corpus, folder.path() / "corpus"); }, {name});
  };
  EXPECT_TRUE(refused("weights", at::kBFloat16));
  for (const char* name : {"a/b", "../up", ".hidden", "input_ids.offsets"})
    EXPECT_TRUE(refused(name, at::kLong));
  EXPECT_EQ(names_in(folder.path()), Names{});
}

/// The bytes of a mapped file that this process has touched, with those that Linux mapped in around them.
Int touched_bytes(const fs::path& file) {
  std::ifstream maps("/proc/self/smaps");
  const std::string name = fs::canonical(file);
  Int bytes = 0;
  bool wanted = false;
  for (std::string line; std::getline(maps, line);) {
    if (line.ends_with(name)) wanted = true;
    if (line.starts_with("Rss:") && std::exchange(wanted, false)) bytes += 1024 * std::stoll(line.substr(4));
  }
  return bytes;
}

TEST(ScanCache, LetsARankReadOnlyItsOwnTokens) {
  constexpr Int kLength = 4 << 20;  // Linux maps in up to 2 MB around a touched byte.
  constexpr Int kBytes = 16 * kLength;
  const TemporaryFolder folder;
  const fs::path file = folder.path() / "tokens.bin";
  std::string ids(kBytes, '\5');
  for (Int end = kLength; end <= kBytes; end += kLength) ids[end - 1] = '\1';
  folder.write("tokens.bin", ids);
  const auto start = [&] {
    return Loader(load(file, {.end_of_text_id = 1, .dtype = at::kByte, .cache = folder.path() / "scans"}),
                  {.batch_size = 1, .rank = 3, .world_size = 16},
                  {.objective = MaskedLM{.mask_id = 3, .vocab_size = 9, .special_ids = {1}}},
                  streaming_to(at::kCPU));
  };
  Int labels = 0;
  {
    Loader first = start();
    if (touched_bytes(file) < kBytes) GTEST_SKIP() << "this system does not show what the scan touched";
    labels = first.begin()->labels_in_step();
  }
  Loader second = start();
  EXPECT_EQ(second.report().tokens, kBytes);
  const Int head = touched_bytes(file);  // Read to tell the file's format.
  EXPECT_LE(head, kLength / 2);
  EXPECT_EQ(second.begin()->labels_in_step(), labels);
  EXPECT_GE(touched_bytes(file), kLength);
  EXPECT_LE(touched_bytes(file), head + (2 * kLength));
}

Recipe masked(const Rows& rows, const Ints& special_ids) {
  return {
      {ragged("input_ids", rows)},
      {.batch_size = 2},
      {.objective = MaskedLM{.mask_id = 3, .vocab_size = 999, .special_ids = special_ids, .probability = 1}}};
}

class CachedFile {
 public:
  void write(const Rows& rows) const {
    // A file system's clock ticks slowly.
    const auto before = fs::exists(file_) ? fs::last_write_time(file_) : fs::file_time_type::min();
    do {
      folder_.write("tokens.npy", npy(joined(rows)));
    } while (fs::last_write_time(file_) == before);
  }

  [[nodiscard]] Corpus load(Int end = 0) const {
    return snugbatch::load(file_, {.end_of_text_id = end, .cache = cache()});
  }
  [[nodiscard]] fs::path cache() const { return folder_.path() / "scans"; }

 private:
  TemporaryFolder folder_;
  fs::path file_ = folder_.path() / "tokens.npy";
};

TEST(ScanCache, IsNotUsedForAnotherFileOrOtherOptions) {
  const CachedFile file;
  const Rows rows = {{7, 7, 8, 0}, {9, 7, 0}};
  file.write(rows);
  EXPECT_TRUE(holds(file.load(), masked(rows, {7})));
  EXPECT_TRUE(holds(file.load(), masked(rows, {8})));
  EXPECT_TRUE(holds(file.load(8), masked({{7, 7, 8}, {0, 9, 7, 0}}, {7})));
  Recipe recipe = masked(rows, {7});
  for (const Ints& indices : {Ints{1, 0}, Ints{0, 0}}) {
    recipe.plan.indices = indices;
    EXPECT_TRUE(holds(file.load(), recipe));
  }
  recipe.plan.max_length = 2;
  recipe.plan.overlong = Overlong::truncate;
  for (const Side side : {Side::right, Side::left}) {
    recipe.plan.truncation_side = side;
    EXPECT_TRUE(holds(file.load(), recipe));
  }

  const Rows as_many = {{900, 0}, {7, 7, 7, 7, 0}};
  file.write(as_many);
  EXPECT_EQ(file.load().value_range("input_ids").second, 900);
  EXPECT_TRUE(holds(file.load(), masked(as_many, {7})));
}

TEST(ScanCache, IsNotUsedForAnotherMaskOrPrompt) {
  const Table table = {tokens({4}), ragged("most", {{1, 1, 0, 1}}), ragged("few", {{0, 0, 0, 1}}),
                       per_example("short", {1}), per_example("long", {3})};
  const TemporaryFolder folder;
  const TemporaryFolder cache;
  folder.write(table);
  const auto labels = [&](const char* mask, const char* prompt) {
    Loader loader(load(folder.path(), {.cache = cache.path()}), {.batch_size = 1},
                  {.objective = CausalLM{.loss_mask = mask, .prompt_length = prompt}});
    return loader.begin()->num_labels();
  };
  EXPECT_EQ(labels("most", "short"), 2);
  EXPECT_EQ(labels("most", "long"), 1);
  EXPECT_EQ(labels("few", "short"), 1);
}

TEST(ScanCache, DamagedFilesAreIgnoredAndWrittenAgain) {
  const CachedFile file;
  const Rows rows = {{7, 7, 8, 0}, {9, 7, 0}};
  file.write(rows);
  EXPECT_TRUE(holds(file.load(), masked(rows, {7})));
  const Names names = results_in(file.cache());
  EXPECT_EQ(names.size(), 3U) << "the examples' ends, the range of ids, and the label counts";
  for (const std::string& name : names) {
    const std::string good = contents(file.cache() / name);
    std::string flipped = good;
    flipped[good.size() - 4] ^= 1;
    for (const std::string& bad :
         {flipped, good.substr(0, good.size() - 8), good.substr(0, 9), good + "x", std::string()}) {
      std::ofstream(file.cache() / name, std::ios::binary) << bad;
      EXPECT_TRUE(holds(file.load(), masked(rows, {7})));
      EXPECT_EQ(contents(file.cache() / name), good);
    }
  }
  EXPECT_EQ(results_in(file.cache()), names);
}

TEST(ScanCache, RemovesWhatAKilledProcessLeft) {
  const CachedFile file;
  file.write(Rows(1000, {7, 0}));
  const auto entries = [&] { return std::distance(fs::recursive_directory_iterator(file.cache()), {}); };
  PausedWriter([&] { std::ignore = file.load(); }).end_with(SIGKILL);
  EXPECT_GT(entries(), 1);
  std::ignore = file.load();
  EXPECT_EQ(entries(), 3) << "two results, and the empty folder for drafts";
}

TEST(ScanCache, ThatCannotBeWrittenIsNamed) {
  const CachedFile file;
  const Rows rows = {{7, 7, 8, 0}};
  file.write(rows);
  const Corpus corpus = file.load();
  fs::remove_all(file.cache());
  std::ofstream(file.cache()) << "now a file";
  EXPECT_TRUE(fails_naming(file.cache(), [&] { std::ignore = holds(corpus, masked(rows, {7})); }));
}

TEST(ScanCache, CanBeDeletedAtAnyTime) {
  const CachedFile file;
  const Rows rows = {{7, 7, 8, 0}, {9, 7, 0}};
  file.write(rows);
  const Corpus corpus = file.load();
  fs::remove_all(file.cache());
  EXPECT_TRUE(holds(corpus, masked(rows, {7})));
}

}  // namespace
}  // namespace snugbatch::test

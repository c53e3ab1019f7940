// With a cache, a large corpus's offsets are mapped from it instead of copied.
#include <fstream>

#include "runs/jobs.hpp"
#include "support/files.hpp"

namespace snugbatch::test {
namespace {

namespace fs = std::filesystem;

class CachedOffsets : public testing::Test {
 protected:
  static constexpr Int kExamples = 5000;

  void write(const char* name, std::uint64_t seed) const {
    save(make_corpus({tokens(skewed_lengths(kExamples, 9, seed))}), folder_.path() / name);
  }

  [[nodiscard]] Corpus open(bool cached) const {
    const auto one = [&](const char* name) {
      return load(folder_.path() / name, {.cache = cached ? cache() : fs::path()});
    };
    return concat({{"a", one("a")}, {"b", one("b")}});
  }

  [[nodiscard]] Epoch epoch(bool cached) const {
    Loader loader(open(cached),
                  {.weights = {{"a", 1}, {"b", 2}}, .epoch_size = 2000, .batch_size = 64, .num_buckets = 2});
    return read_epoch(loader);
  }

  [[nodiscard]] fs::path cache() const { return folder_.path() / "scans"; }

  [[nodiscard]] Int mappings_of_the_cache() const {
    std::ifstream maps("/proc/self/maps");
    Int count = 0;
    for (std::string line; std::getline(maps, line);)
      count += line.find(cache().string()) != std::string::npos ? 1 : 0;
    return count;
  }

  void SetUp() override {
    write("a", 1);
    write("b", 2);
  }

 private:
  TemporaryFolder folder_;
};

TEST_F(CachedOffsets, AreMappedByLaterLoadsAndGiveTheSameBatches) {
  const Epoch expected = epoch(false);
  EXPECT_TRUE(same(epoch(true), expected));
  EXPECT_TRUE(same(epoch(true), expected));
  const Corpus corpus = open(true);
  EXPECT_EQ(mappings_of_the_cache(), 1);
  EXPECT_EQ(Loader(corpus, {.batch_size = 1}).state_dict(),
            Loader(open(false), {.batch_size = 1}).state_dict());
}

TEST_F(CachedOffsets, AreNotUsedForAShardThatWasReplaced) {
  std::ignore = epoch(true);
  write("b", 3);
  EXPECT_TRUE(same(epoch(true), epoch(false)));
}

TEST_F(CachedOffsets, NeedNoWritingOnceTheScansAreThere) {
  const Epoch expected = epoch(true);
  // No draft can be written, even by root, and every file is a new one, as after a copy.
  for (const fs::directory_entry& entry :
       std::vector(fs::directory_iterator(cache()), fs::directory_iterator())) {
    if (entry.is_directory()) fs::remove(entry);
    if (entry.is_regular_file() && fs::exists(entry)) fs::copy_file(entry, cache() / "copy");
    std::ofstream(cache() / "copy", std::ios::app).close();
    fs::rename(cache() / "copy", entry);
  }
  EXPECT_TRUE(same(epoch(true), expected));
}

TEST_F(CachedOffsets, ThatAreDamagedAreIgnored) {
  const Epoch expected = epoch(true);
  Int damaged = 0;
  for (const fs::directory_entry& entry :
       std::vector(fs::directory_iterator(cache()), fs::directory_iterator())) {
    if (!entry.is_regular_file() || entry.file_size() < kExamples * sizeof(Int)) continue;
    // Under a new inode, since a file's time of change may not have ticked yet.
    const fs::path copy = cache() / "copy";
    fs::copy_file(entry.path(), copy);
    std::fstream(copy, std::ios::binary | std::ios::in | std::ios::out).seekp(800)
        << std::string(8000, '\x7f');
    fs::rename(copy, entry.path());
    ++damaged;
  }
  EXPECT_EQ(damaged, 3);
  EXPECT_TRUE(same(epoch(true), expected));
}

}  // namespace
}  // namespace snugbatch::test

// Corpus folders, from files written here byte by byte.
#include <optional>
#include <tuple>

#include "support/backend.hpp"
#include "support/files.hpp"

namespace snugbatch::test {
namespace {

SNUG_BACKEND_SUITE(Folders);

using Words = std::vector<std::string>;

Epoch epoch_of(const Corpus& corpus) {
  Loader loader(corpus, {.batch_size = 3});
  return read_epoch(loader);
}

TEST_P(Folders, HoldEveryTypeThatNumPyAndTorchShare) {
  const Ints lengths = {3, 0, 1, 7, 2};
  Table table = {tokens(lengths), per_example("features", counting(30), at::kShort)};
  table[1].data.shape = {5, 2, 3};
  for (const at::ScalarType dtype :
       {at::kBool, at::kByte, at::kChar, at::kShort, at::kUInt16, at::kInt, at::kUInt32, at::kLong,
        at::kUInt64, at::kHalf, at::kFloat, at::kDouble}) {
    TableColumn& column = table.emplace_back(tokens(lengths, c10::toString(dtype)));
    column.data.dtype = dtype;
    for (Int& value : column.data.values) {
      value = encode(
          dtype,
          ratio(dtype == at::kBool ? value % 2 : (value % 100) - (at::isSignedType(dtype) ? 50 : 0), 1));
    }
  }
  const TemporaryFolder folder;
  folder.write(table);
  folder.write("README.md", "Other files are left alone.");
  EXPECT_TRUE(same(epoch_of(load(folder.path()).to(device())), epoch_of(make_corpus(table))));
}

TEST_P(Folders, OutliveTheirFiles) {
  const Table table = {tokens(skewed_lengths(50, 20))};
  std::optional<TemporaryFolder> folder(std::in_place);
  folder->write(table);
  const Corpus corpus = load(folder->path()).select({"input_ids"});
  folder.reset();
  EXPECT_TRUE(same(epoch_of(corpus.to(device())), epoch_of(make_corpus(table))));
}

TEST_P(Folders, MayHoldNoTokenOrNoExample) {
  for (const Ints& lengths : {Ints{}, Ints{0, 0}}) {
    const TemporaryFolder folder;
    folder.write({tokens(lengths)});
    EXPECT_EQ(epoch_of(load(folder.path()).to(device())).report.examples, std::ssize(lengths));
  }
}

SNUG_CUDA_SUITE(Upload);

TEST_P(Upload, NarrowsWhatTheFilesHoldWide) {
  const TemporaryFolder folder;
  folder.write({tokens({10'000})});
  EXPECT_EQ(load(folder.path()).nbytes() / 10'000, 8);
  EXPECT_EQ(load(folder.path()).to(device()).nbytes() / 10'000, 2);
}

/// Loads three tokens in two examples, with one file replaced or added.
Corpus load_with(const std::string& name, const std::string& bytes) {
  const TemporaryFolder folder;
  folder.write({ragged("input_ids", {{5, 6}, {7}})});
  folder.write(name, bytes);
  return load(folder.path());
}

testing::AssertionResult refused(const std::string& name, const std::string& bytes, Words words = {}) {
  words.push_back(name);
  return refuses([&] { load_with(name, bytes); }, words);
}

TEST(Npy, HeadersOfEveryVersionAndSpelling) {
  const Array ids = {at::kByte, {3}, {5, 6, 7}};
  const Epoch expected = epoch_of(make_corpus({ragged("input_ids", {{5, 6}, {7}})}));
  for (const std::string& bytes :
       {npy(ids, 1), npy(ids, 2), npy(ids, 3),
        npy_preamble(R"({"shape":(3,),"fortran_order":False,"descr":"|u1"})") + "\5\6\7"}) {
    EXPECT_TRUE(same(epoch_of(load_with("input_ids.npy", bytes)), expected));
  }
  EXPECT_TRUE(
      same(epoch_of(load_with("input_ids.offsets.npy", npy(Array{at::kInt, {3}, {0, 2, 3}}))), expected));
}

/// A per-example column beside the two examples of `load_with`, as a batch gives it back.
Rows features_from(const std::string& bytes) {
  Loader loader(load_with("features.npy", bytes),
                {.batch_size = 2, .group_by_length = false, .shuffle = false});
  return read_epoch(loader).batches.at(0)["features"].rows();
}

TEST(Npy, BigEndianAndFortranOrderGiveTheSameValues) {
  EXPECT_EQ(features_from(npy_header(">i2", {2}) + "\1\2\xff\x9c"), (Rows{{258}, {-100}}));
  EXPECT_EQ(features_from(npy_preamble("{'descr': '|u1', 'fortran_order': True, 'shape': (2, 3), }") +
                          "\1\4\2\5\3\6"),
            (Rows{{1, 2, 3}, {4, 5, 6}}));
}

TEST(Npy, AFileCutAnywhereOrRunningOnIsRefused) {
  const std::string whole = npy(Ints{5, 6, 7});
  for (std::size_t size = 0; size < whole.size(); ++size) {
    EXPECT_TRUE(refused("input_ids.npy", whole.substr(0, size))) << size << " bytes";
  }
  EXPECT_TRUE(refused("input_ids.npy", whole.substr(0, whole.size() - 5), {"24", "19"}));
  EXPECT_TRUE(refused("input_ids.npy", whole + whole, {"24"}));
}

TEST(Npy, ForeignFilesAreRefusedWithTheCause) {
  const std::string data(16, '\0');
  EXPECT_TRUE(refused("label.npy", "PK\3\4 a zip archive, as numpy.savez writes" + data));
  EXPECT_TRUE(refused("label.npy", npy_header("<i8", {2}, 4) + data, {"version", "4"}));

  EXPECT_TRUE(refused("label.npy", npy_header("|O", {2}) + data, {"|O"}));
  EXPECT_TRUE(refused("label.npy", npy_header("<U3", {2}) + data, {"<U3"}));
  EXPECT_TRUE(refused("label.npy", npy_header("<c8", {2}) + data, {"<c8"}));
}

TEST(Npy, MalformedHeadersAreRefused) {
  const std::string data(16, '\0');
  for (const char* header :
       {"", "{", "{'descr': '<i8", "{'descr': '<i8', 'fortran_order': False}",
        "{'descr': [('a', '<i8')], 'fortran_order': False, 'shape': (2,), }",
        "{'descr': '<i8', 'fortran_order': False, 'shape': (-2,), }",
        "{'descr': '<i8', 'fortran_order': False, 'shape': (two,), }",
        "{'descr': '<i8', 'fortran_order': False, 'shape': (99999999999999999999,), }",
        "{'descr': '<i8', 'fortran_order': False, 'shape': (2, 4611686018427387904), }"}) {
    EXPECT_TRUE(refused("label.npy", npy_preamble(header) + data)) << header;
  }
}

TEST(Npy, FilesMustAgreeWithEachOther) {
  const auto disagrees = [](const std::string& name, const Ints& values, const Words& words) {
    return refuses([&] { load_with(name, npy(values)); }, words);
  };
  EXPECT_TRUE(disagrees("input_ids.offsets.npy", {0, 2, 44}, {"input_ids", "44", "3"}));
  EXPECT_TRUE(disagrees("input_ids.offsets.npy", {0, 3, 1, 3}, {"input_ids", "3", "1"}));
  EXPECT_TRUE(disagrees("label.npy", counting(5), {"label", "5", "2"}));
  EXPECT_TRUE(disagrees("tags.offsets.npy", {0, 2, 3}, {"tags.npy"}));
}

TEST(Npy, MissingOffsetsAreNoticed) {
  const TemporaryFolder folder;
  folder.write("input_ids.npy", npy(Ints{5, 6, 7}));
  EXPECT_TRUE(refuses([&] { epoch_of(load(folder.path())); }, {"input_ids", "offsets"}));
}

TEST(Npy, AMissingOrEmptyFolderIsNamed) {
  const TemporaryFolder folder;
  EXPECT_TRUE(refuses([&] { std::ignore = load(folder.path()); }, {folder.path()}));
  EXPECT_TRUE(refuses([&] { std::ignore = load(folder.path() / "absent"); }, {"absent"}));
}

}  // namespace
}  // namespace snugbatch::test

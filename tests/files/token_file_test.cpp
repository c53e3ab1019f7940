// Megatron's and fairseq's indexed files, and files of bare tokens.
#include <tuple>

#include "support/backend.hpp"
#include "support/files.hpp"

namespace snugbatch::test {
namespace {

SNUG_BACKEND_SUITE(TokenFiles);

/// Little-endian, `width` bytes each.
std::string bytes_of(const Ints& values, int width) {
  std::string bytes;
  for (const Int value : values) {
    for (int i = 0; i < width; ++i) bytes += static_cast<char>(value >> (8 * i));
  }
  return bytes;
}

enum class Dialect : std::uint8_t { megatron, multimodal, fairseq };

std::string index_of(const Rows& rows, Dialect dialect, Int type_code, int width) {
  Ints lengths;
  Ints pointers;
  for (const Ints& row : rows) {
    pointers.push_back(sum(lengths) * width);
    lengths.push_back(std::ssize(row));
  }
  const std::string head = std::string("MMIDIDX\0\0", 9) + bytes_of({1}, 8) + bytes_of({type_code}, 1) +
                           bytes_of({std::ssize(rows)}, 8);
  const std::string arrays = bytes_of(lengths, 4) + bytes_of(pointers, 8);
  if (dialect == Dialect::fairseq) return head + arrays;
  const std::string modes(dialect == Dialect::multimodal ? rows.size() : 0, '\0');
  return head + bytes_of({2}, 8) + arrays + bytes_of({0, std::ssize(rows)}, 8) + modes;
}

Rows rows_of(const Corpus& corpus) {
  Loader loader(corpus, {.batch_size = 1000, .group_by_length = false, .shuffle = false});
  Rows rows;
  for (const HostBatch& batch : read_epoch(loader).batches) {
    Rows padded = batch["input_ids"].rows();
    for (std::size_t i = 0; i < padded.size(); ++i) {
      padded[i].resize(batch.lengths.at("input_ids")[i]);
      rows.push_back(padded[i]);
    }
  }
  return rows;
}

testing::AssertionResult refuses_to_load(const std::filesystem::path& path,
                                         const std::vector<std::string>& words,
                                         const LoadOptions& options = {}) {
  return refuses([&] { std::ignore = load(path, options); }, words);
}

TEST_P(TokenFiles, IndexesOfEveryDialectAndIntegerType) {
  const std::vector<std::tuple<Int, int, Int>> types = {
      {1, 1, 255},          {2, 1, 127},    {3, 2, 32'767},        {4, 4, 2'000'000'000},
      {5, 8, Int{1} << 40}, {8, 2, 65'535}, {9, 4, 4'000'000'000}, {10, 8, Int{1} << 62}};
  for (const Dialect dialect : {Dialect::megatron, Dialect::multimodal, Dialect::fairseq}) {
    for (const auto& [code, width, greatest] : types) {
      if (code > 8 && dialect != Dialect::fairseq) continue;
      const Rows rows = {{1, greatest, 3}, {}, {greatest}, {0, 5}};
      const TemporaryFolder folder;
      folder.write("x.idx", index_of(rows, dialect, code, width));
      folder.write("x.bin", bytes_of(joined(rows), width));
      EXPECT_EQ(rows_of(load(folder.path() / "x").to(device())), rows) << "type " << code;
    }
  }
}

TEST(Indexed, GoesByEitherNameOrTheStemAndMayBeEmpty) {
  const TemporaryFolder folder;
  for (const Rows& rows : {Rows{{1, 2}, {3}}, Rows{{}}, Rows{}}) {
    for (const Dialect dialect : {Dialect::megatron, Dialect::fairseq}) {
      folder.write("train.de-en.de.idx", index_of(rows, dialect, 8, 2));
      folder.write("train.de-en.de.bin", bytes_of(joined(rows), 2));
      for (const char* name : {"train.de-en.de", "train.de-en.de.idx", "train.de-en.de.bin"}) {
        EXPECT_EQ(rows_of(load(folder.path() / name)), rows) << name;
      }
    }
  }
}

TEST(Indexed, AFileThatMegatronWroteEqualsItsFolder) {
  SNUG_NEEDS_TEST_DATA();
  const Rows rows = rows_of(load(test_data() / "data/sst2_dev.idx"));
  EXPECT_EQ(rows.size(), 872U);
  EXPECT_EQ(rows, rows_of(load(test_data() / "data/sst2_dev")));
}

TEST(Indexed, DamagedFilesAreRefusedWithTheCause) {
  const Rows rows = {{1, 2, 3}, {4, 5}};
  const std::string index = index_of(rows, Dialect::megatron, 4, 4);
  const std::string ids = bytes_of(joined(rows), 4);
  const auto refused = [](const std::string& idx, const std::string& bin,
                          const std::vector<std::string>& words) {
    const TemporaryFolder folder;
    folder.write("x.idx", idx);
    folder.write("x.bin", bin);
    return refuses_to_load(folder.path() / "x", words);
  };
  const auto patched = [&](std::size_t at, Int value, int width) {
    return std::string(index).replace(at, width, bytes_of({value}, width));
  };
  EXPECT_TRUE(refused(patched(0, 'T', 1), ids, {"x.idx", "MMIDIDX"}));
  EXPECT_TRUE(refused(patched(9, 2, 8), ids, {"x.idx", "version 2"}));
  for (const Int code : {0, 6, 7, 11}) {
    EXPECT_TRUE(refused(patched(17, code, 1), ids, {"x.idx", "code " + std::to_string(code)}));
  }
  for (const Int count : {Int{1}, Int{3}, Int{1} << 62, Int{-1}}) {
    EXPECT_TRUE(refused(patched(18, count, 8), ids, {"x.idx"})) << count << " sequences";
    EXPECT_TRUE(refused(patched(26, count, 8), ids, {"x.idx"})) << count << " documents";
  }
  EXPECT_TRUE(refused(patched(38, -2, 4), ids, {"x.idx", "sequence 1", "-2"}));
  EXPECT_TRUE(refused(patched(50, 16, 8), ids, {"x.idx", "sequence 1", "16"}));
  for (std::size_t size = 0; size < index.size(); ++size) {
    EXPECT_TRUE(refused(index.substr(0, size), ids, {"x.idx"})) << "cut to " << size;
  }
  EXPECT_TRUE(refused(index + "more", ids, {"x.idx"}));
  EXPECT_TRUE(refused(index, ids.substr(4), {"x.bin", "4", "5"}));
  EXPECT_TRUE(refused(index, ids + ids, {"x.bin", "10", "5"}));
  EXPECT_TRUE(refused(index, ids.substr(1), {"x.bin", "19"}));
  EXPECT_TRUE(refused(index, bytes_of({1, 2, 3, -4, 5}, 4), {"x.bin", "example 1", "-4"}));
}

TEST(Indexed, ImagesAreNotReadAsTokens) {
  const Rows rows = {{1, 2}, {0, 77, 78}, {3}};
  std::string index = index_of(rows, Dialect::multimodal, 4, 4);
  index[index.size() - 2] = 1;
  const TemporaryFolder folder;
  folder.write("x.idx", index);
  folder.write("x.bin", bytes_of(joined(rows), 4));
  EXPECT_TRUE(refuses_to_load(folder.path() / "x", {"x.idx", "multimodal", "sequence 1", "mode 1"}));
}

TEST(Indexed, AMissingHalfIsNamed) {
  const TemporaryFolder folder;
  folder.write("a.idx", index_of({{1}}, Dialect::megatron, 1, 1));
  folder.write("b.bin", "\1");
  EXPECT_TRUE(refuses_to_load(folder.path() / "a", {"a.bin"}));
  EXPECT_TRUE(refuses_to_load(folder.path() / "b.idx", {"b.idx"}));
  EXPECT_TRUE(refuses_to_load(folder.path() / "b.bin", {"b.bin", ".idx", "end_of_text_id"}));
}

TEST_P(TokenFiles, BareTokensEndWithEachEndOfTextIdAndWithTheFile) {
  const std::vector<std::tuple<at::ScalarType, int, Int>> types = {{at::kByte, 1, 255},
                                                                   {at::kShort, 2, 0},
                                                                   {at::kUInt16, 2, 50'256},
                                                                   {at::kInt, 4, 128'001},
                                                                   {at::kLong, 8, 2}};
  for (const auto& [dtype, width, end] : types) {
    for (const Rows& rows : {Rows{{end}, {5, 6, end}, {end}, {7, end}}, Rows{{5, end}, {6, 7}}, Rows{}}) {
      const TemporaryFolder folder;
      folder.write("tokens.bin", bytes_of(joined(rows), width));
      folder.write("tokens.npy", npy(ragged("input_ids", rows, dtype).data));
      EXPECT_EQ(
          rows_of(load(folder.path() / "tokens.bin", {.end_of_text_id = end, .dtype = dtype}).to(device())),
          rows);
      EXPECT_EQ(rows_of(load(folder.path() / "tokens.npy", {.end_of_text_id = end})), rows);
    }
  }
}

TEST(BareTokens, MistakesAreRefusedWithTheCause) {
  const TemporaryFolder folder;
  const std::filesystem::path bare = folder.path() / "tokens.bin";
  folder.write("tokens.bin", bytes_of({5, 6, 50'256}, 2));
  EXPECT_TRUE(refuses_to_load(bare, {"tokens.bin", "dtype"}, {.end_of_text_id = 50'256}));
  for (const Int absent : {7, -1, 65'536 + 5}) {
    EXPECT_TRUE(refuses_to_load(bare, {"tokens.bin", std::to_string(absent)},
                                {.end_of_text_id = absent, .dtype = at::kUInt16}));
  }
  EXPECT_TRUE(refuses_to_load(bare, {"tokens.bin", "6 bytes"}, {.end_of_text_id = 5, .dtype = at::kInt}));
  EXPECT_TRUE(refuses_to_load(bare, {"tokens.bin", "negative"}, {.end_of_text_id = 5, .dtype = at::kShort}));
  EXPECT_TRUE(refuses_to_load(bare, {"tokens.bin", "integers"}, {.end_of_text_id = 5, .dtype = at::kHalf}));
  EXPECT_TRUE(refuses_to_load(folder.path(), {"folder"}, {.end_of_text_id = 5, .dtype = at::kInt}));

  folder.write("flat.npy", npy(Ints{1, 2}));
  folder.write("square.npy", npy(Array{.shape = {2, 2}, .values = {1, 2, 3, 4}}));
  EXPECT_TRUE(refuses_to_load(folder.path() / "flat.npy", {"int64", "int32"},
                              {.end_of_text_id = 2, .dtype = at::kInt}));
  EXPECT_TRUE(
      refuses_to_load(folder.path() / "square.npy", {"square.npy", "dimension"}, {.end_of_text_id = 2}));
}

TEST(BareTokens, ANpyHeaderIsReadUnderAnyName) {
  const TemporaryFolder folder;
  folder.write("tokens.bin", npy(Ints{5, 2, 6}));
  for (const LoadOptions& options :
       {LoadOptions{.end_of_text_id = 2}, {.end_of_text_id = 2, .dtype = at::kLong}})
    EXPECT_EQ(rows_of(load(folder.path() / "tokens.bin", options)), (Rows{{5, 2}, {6}}));
}

std::string llm_c_header(Int magic, Int version, Int count) {
  Ints header = {magic, version, count};
  header.resize(256);
  return bytes_of(header, 4);
}

TEST(LlmC, TheHeaderGivesTheTypeAndIsNoToken) {
  const std::vector<std::tuple<Int, Int, at::ScalarType, int, Int>> kinds = {
      {20240520, 1, at::kUInt16, 2, 50'256}, {20240801, 7, at::kUInt32, 4, 128'000}};
  for (const auto& [magic, version, dtype, width, end] : kinds) {
    for (const Rows& rows : {Rows{{end}, {11, 12, end}, {13}}, Rows{}}) {
      const TemporaryFolder folder;
      const std::filesystem::path file = folder.path() / "shard.bin";
      folder.write("shard.bin",
                   llm_c_header(magic, version, std::ssize(joined(rows))) + bytes_of(joined(rows), width));
      EXPECT_EQ(rows_of(load(file, {.end_of_text_id = end})), rows);
      EXPECT_EQ(rows_of(load(file, {.end_of_text_id = end, .dtype = dtype})), rows);
      EXPECT_TRUE(
          refuses_to_load(file, {"shard.bin", "dtype is uint8"}, {.end_of_text_id = 0, .dtype = at::kByte}));
    }
  }
}

TEST(LlmC, DamagedFilesAreRefusedWithTheCause) {
  const auto refused = [](const std::string& bytes, const std::string& cause) {
    const TemporaryFolder folder;
    folder.write("shard.bin", bytes);
    return refuses_to_load(folder.path() / "shard.bin", {"shard.bin", "llm.c", cause},
                           {.end_of_text_id = 0, .dtype = at::kUInt16});
  };
  const std::string ids = bytes_of({5, 0, 6}, 2);
  for (const Int count : {2, 4, -1})
    EXPECT_TRUE(refused(llm_c_header(20240520, 1, count) + ids, "lists " + std::to_string(count)));
  EXPECT_TRUE(refused(llm_c_header(20240520, 2, 3) + ids, "version 2"));
  EXPECT_TRUE(refused(llm_c_header(20240520, 1, 3).substr(0, 100), "100 bytes"));
  EXPECT_TRUE(refused(llm_c_header(20240522, 1, 3) + ids, "evaluation"));
}

TEST(Load, OfTextOrATableNamesPrepare) {
  const TemporaryFolder folder;
  for (const char* name : {"x.tsv", "x.csv", "x.jsonl", "x.parquet", "x.txt", "x.JSONL.gz"}) {
    folder.write(name, "text\n");
    EXPECT_TRUE(refuses_to_load(folder.path() / name, {name, "snugbatch prepare"}));
  }
  EXPECT_TRUE(refuses_to_load(folder.path(), {"snugbatch prepare"}));
  EXPECT_TRUE(refuses_to_load(folder.path() / "absent.tsv", {"absent.tsv", "No such file"}));
}

TEST(TokenStream, WithNoEndOfTextIdIsOneExampleUpToTheLimit) {
  const TemporaryFolder folder;
  folder.write("tokens.txt", std::string("\1\0\2\0\3\0", 6));
  folder.write("tokens", npy(Ints{1, 2, 3}));
  for (const Corpus& corpus : {load(folder.path() / "tokens.txt", {.dtype = at::kUInt16}),
                               load(folder.path() / "tokens", {.dtype = at::kLong})}) {
    Loader loader(corpus, {.batch_size = 2,
                           .group_by_length = false,
                           .shuffle = false,
                           .max_length = 2,
                           .overlong = Overlong::split});
    EXPECT_EQ(to_array(loader.next()["input_ids"]).rows(), (Rows{{1, 2}, {3, 0}}));
  }
  constexpr Int kPart = Int{1} << 30;
  folder.write_sparse("long.bin", "", (2 * kPart) + 5);
  EXPECT_EQ(to_ints(load(folder.path() / "long.bin", {.dtype = at::kByte}).lengths()),
            (Ints{kPart, kPart + 5}));
}

}  // namespace
}  // namespace snugbatch::test

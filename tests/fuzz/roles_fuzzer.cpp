// Folders whose files are well formed, but whose columns may not suit their names and roles. An input is a
// recipe, a byte for each example's length, and then columns.
#include <array>
#include <fstream>
#include <numeric>
#include <string>

#include "files/formats.hpp"
#include "files/load.hpp"
#include "fuzz/harness.hpp"
#include "fuzz/recipes.hpp"

namespace snugbatch::detail {
namespace {

namespace fs = std::filesystem;

constexpr Int kExamples = 4;

constexpr std::array kNames = {
    "input_ids",    "attention_mask",       "labels",        "input_features", "word_starts",
    "question",     "start_positions",      "end_positions", "label",          "other_input_ids",
    "other_labels", "other_attention_mask", "other",         "input_values",   "decoder_attention_mask",
    "position_ids", "decoder_input_ids"};

// An integer keeps the low bytes of a number. So does a float, but for 0 and 1, which a mask needs.
void write_npy(const fs::path& path, DType dtype, const Ints& shape, const Ints& numbers) {
  std::ofstream file(path, std::ios::binary);
  file << npy_header(dtype, shape);
  for (Int number : numbers) {
    if (number == 1 && dtype == DType::float32) number = 0x3F800000;
    file.write(reinterpret_cast<const char*>(&number), static_cast<std::streamsize>(size_of(dtype)));
  }
}

Ints take_offsets(std::string_view& input) {
  Ints offsets{0};
  for (Int i = 0; i < kExamples; ++i) offsets.push_back(offsets.back() + (take_byte(input) % 14));
  return offsets;
}

// Takes a byte each for the name, role, dtype and shape. Then a few numbers, which repeat to fill the column.
void write_column(const fs::path& folder, Ints offsets, std::string_view& input) {
  const std::string stem = folder / kNames[take_byte(input) % kNames.size()];
  const std::uint8_t role = take_byte(input) % 16;
  if (role > 8) std::ofstream(stem + ".role") << name_of(static_cast<Role>(role - 9)) << '\n';
  if (role == 8) std::ofstream(stem + ".role") << input.substr(0, take_byte(input) % 16);
  auto dtype = static_cast<DType>(take_byte(input) % kDTypeCount);
  if (dtype == DType::bfloat16) dtype = DType::int32;  // NumPy has none.

  const std::uint8_t form = take_byte(input);
  const bool ragged = form % 4 < 2;
  if (form % 4 == 1) offsets = take_offsets(input);
  if (ragged) write_npy(stem + ".offsets.npy", DType::int64, {kExamples + 1}, offsets);
  Ints shape{ragged ? offsets.back() : kExamples};
  if (form % 4 == 3) shape.push_back(offsets[1]);
  if (form / 4 % 8 > 3) shape.push_back(form / 4 % 4);

  Ints pattern(1 + (form / 32));
  for (Int& number : pattern) number = take_number(input);
  Ints numbers(std::reduce(shape.begin(), shape.end(), Int{1}, std::multiplies()));
  for (std::size_t i = 0; i < numbers.size(); ++i) numbers[i] = pattern[i % pattern.size()];
  write_npy(stem + ".npy", dtype, shape, numbers);
}

}  // namespace

void try_input(std::string_view input) {
  const Recipe recipe = take_recipe(input);
  const Ints offsets = take_offsets(input);
  const fs::path folder = empty_folder();
  for (int i = 0; i < 6 && !input.empty(); ++i) write_column(folder, offsets, input);

  HostRuntime runtime(1);
  std::optional<Batcher> tuned;
  std::optional<Batcher> plain;
  if (is_refused([&] {
        const CorpusData corpus = load_corpus(folder, {}, {}, {}, runtime);
        tuned.emplace(corpus, recipe.plan, recipe.collate, Device{}, recipe.stream_bytes, host_runtimes());
        plain.emplace(corpus, recipe.plan, recipe.collate, Device{}, std::nullopt, host_runtimes());
      })) {
    require(!tuned, "only streaming accepts the corpus");
    return;
  }
  plain->use_plain_collator();
  const std::vector<std::string> batches = take_batches(*tuned);
  require(batches == take_batches(*plain), "the two collators differ");
  const Report report = tuned->report();
  require(report.batches == std::ssize(batches) && report.tokens <= report.cells &&
              report.dropped_examples >= 0 && report.dropped_tokens >= 0,
          "the report does not add up");
}

}  // namespace snugbatch::detail

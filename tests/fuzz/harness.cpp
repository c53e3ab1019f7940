#include "fuzz/harness.hpp"

#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <fstream>
#include <numeric>
#include <span>
#include <stdexcept>
#include <string>

#include "files/load.hpp"
#include "fuzz/recipes.hpp"

namespace snugbatch::detail {
namespace {

namespace fs = std::filesystem;

const fs::path& scratch_folder() {
  static const fs::path folder = fs::temp_directory_path() / ("fuzz-" + std::to_string(::getpid()));
  return folder;
}

std::span<const Int> output_of(const BatchOfRun& batch, std::size_t output, std::size_t count) {
  const auto* slab = static_cast<const Int*>(batch.run->slabs[batch.run->regions[output].slab].data);
  return {slab + batch.run->offset(batch.index, output), count};
}

Ints stored_tokens(const ColumnData& column, Int example) {
  const auto* offsets = static_cast<const Int*>(column.offsets.data);
  const auto* bytes = static_cast<const char*>(column.shards.front().values.data);
  const std::size_t width = size_of(column.dtype());
  Ints tokens;
  for (Int i = offsets[example]; i < offsets[example + 1]; ++i)
    std::memcpy(&tokens.emplace_back(0), bytes + (i * width), width);  // Ids are not negative.
  return tokens;
}

void check_padded_rows(const BatchOfRun& batch, std::span<const Int> examples, const ColumnData& ids) {
  const Matrix& matrix = batch.run->matrix(batch.index, 0);
  const std::span<const Int> cells = output_of(batch, batch.run->spec->named_outputs.front(), matrix.cells);
  for (std::size_t row = 0; row < examples.size(); ++row) {
    Ints expected = stored_tokens(ids, examples[row]);
    require(expected.size() <= matrix.width, "an example was cut");
    expected.resize(matrix.width);
    require(std::ranges::equal(cells.subspan(row * matrix.width, matrix.width), expected), "wrong tokens");
  }
}

Recipe recipe_for(std::uint8_t choice) {
  switch (choice % 8) {
    case 0:
      return {{.max_tokens = 4096, .layout = Layout::flat}, {.objective = CausalLM{.shift = true}}};
    case 1:
      return {{.batch_size = 2, .max_length = 4, .overlong = Overlong::truncate, .layout = Layout::packed},
              {.objective = MaskedLM{.mask_id = 1, .vocab_size = 0x7FFFFFFF, .special_ids = {2}}}};
    case 2:
      return {{.batch_size = 3}, {}, 1 << 20};
    case 3:
      return {{.batch_size = 3, .num_buckets = 2, .fixed_shapes = true}};
    default:
      return {{.batch_size = 3}};
  }
}

}  // namespace

void require(bool holds, std::string_view what) {
  if (!holds) throw std::logic_error(std::string(what));
}

bool is_refused(const std::function<void()>& action, std::string_view word) {
  try {
    action();
    return false;
  } catch (const std::invalid_argument& refusal) {
    require(std::string_view(refusal.what()).find(word) != std::string_view::npos, refusal.what());
    return true;
  }
}

std::uint8_t take_byte(std::string_view& input) {
  if (input.empty()) return 0;
  const auto byte = static_cast<std::uint8_t>(input.front());
  input.remove_prefix(1);
  return byte;
}

Int take_number(std::string_view& input) {
  const std::uint8_t first = take_byte(input);
  if (first < 224) return first % 32;
  const std::uint64_t near = (std::uint64_t{1} << (take_byte(input) % 64)) + (first % 4) - 2;
  return static_cast<Int>(first < 248 ? near : -near);
}

fs::path empty_folder() {
  fs::remove_all(scratch_folder());
  fs::create_directory(scratch_folder());
  return scratch_folder();
}

fs::path write_parts(std::string_view input, std::initializer_list<std::string_view> names) {
  constexpr std::string_view kCut = "<cut>";
  empty_folder();
  for (const std::string_view name : names) {
    const std::size_t cut = input.find(kCut);
    std::ofstream file(scratch_folder() / name, std::ios::binary);
    require(static_cast<bool>(file << input.substr(0, cut) << std::flush), "cannot write a file");
    if (cut == std::string_view::npos) break;
    input.remove_prefix(cut + kCut.size());
  }
  return scratch_folder();
}

Ints take_examples(Batcher& batcher, Int most, const CorpusData* corpus) {
  HostRuntime runtime(1);
  Ints examples;
  for (batcher.begin_pass(); batcher.in_pass() && most > 0; --most) {
    if (batcher.must_collate(nullptr)) batcher.collate(runtime);
    const BatchOfRun batch = batcher.take();
    const BatchSpec& spec = *batch.run->spec;
    for (const Int example :
         output_of(batch, spec.example_ids_output, batch.run->matrix(batch.index, 0).examples))
      examples.push_back(example);
    if (corpus != nullptr && !spec.shares_rows) {
      check_padded_rows(batch, std::span(examples).last(batch.run->matrix(batch.index, 0).examples),
                        *corpus->find(spec.sequences.front().name));
    }
  }
  return examples;
}

std::vector<std::string> take_batches(Batcher& batcher, Int most) {
  HostRuntime runtime(1);
  std::vector<std::string> batches;
  for (batcher.begin_pass(); batcher.in_pass() && most > 0; --most) {
    if (batcher.must_collate(nullptr)) batcher.collate(runtime);
    const auto [run, index] = batcher.take();
    std::string& bytes = batches.emplace_back();
    for (const std::size_t output : run->spec->named_outputs) {
      const auto width = static_cast<Int>(size_of(run->spec->outputs[output].dtype));
      const auto shape = run->shape<Ints>(index, output);
      const auto* slab = static_cast<const char*>(run->slabs[run->regions[output].slab].data);
      bytes.append(slab + (run->offset(index, output) * width),
                   std::reduce(shape.begin(), shape.end(), width, std::multiplies()));
    }
  }
  return batches;
}

void load_and_batch(const fs::path& path, std::uint8_t choice, std::optional<Int> end_of_text_id,
                    std::optional<DType> dtype) {
  HostRuntime runtime(1);
  CorpusData corpus;
  if (is_refused([&] { corpus = load_corpus(path, end_of_text_id, dtype, {}, runtime); },
                 scratch_folder().native()))
    return;
  const Recipe recipe = recipe_for(choice);
  std::optional<Batcher> batcher;
  if (is_refused([&] {
        batcher.emplace(corpus, recipe.plan, recipe.collate, Device{}, recipe.stream_bytes, host_runtimes());
      }))
    return;
  Ints examples = take_examples(*batcher, batcher->size(), &corpus);
  std::ranges::sort(examples);
  Ints all(corpus.size);
  std::iota(all.begin(), all.end(), 0);
  require(examples == all, "the epoch does not have each example once");
}

}  // namespace snugbatch::detail

// mapped_file.cpp is compiled to call these two in place of mmap and munmap.
extern "C" void* read_into_heap(void* /*address*/, std::size_t size, int /*protection*/, int /*flags*/,
                                int descriptor, off_t offset) {
  void* memory = ::operator new(size);
  snugbatch::detail::require(::pread(descriptor, memory, size, offset) == static_cast<ssize_t>(size),
                             "cannot read a file");
  return memory;
}

extern "C" int free_from_heap(void* memory, std::size_t /*size*/) {
  ::operator delete(memory);
  return 0;
}

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  snugbatch::detail::try_input({reinterpret_cast<const char*>(data), size});
  return 0;
}

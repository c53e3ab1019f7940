// The loader's random recipes as one step's data, against the same oracle, and the ways back against loops.
#include <algorithm>
#include <stdexcept>

#include "support/backend.hpp"
#include "support/feature_recipe.hpp"
#include "support/oracle.hpp"
#include "support/refusals.hpp"
#include "support/require.hpp"
#include "support/varied_recipe.hpp"

namespace snugbatch::test {
namespace {

SNUG_BACKEND_SUITE(MicroProperty);

struct Call {
  Recipe recipe;
  MicroBatchOptions options;
};

/// Adds the features of a feature recipe, unless it has any that need a loader.
void add_frames_and_answers(Recipe& recipe, std::uint64_t seed) {
  Recipe changed = feature_recipe(recipe, seed);
  const bool draws = find_column(changed.table, "word_starts") != nullptr ||
                     std::holds_alternative<SpanCorruption>(changed.collate.objective);
  if (draws) return;
  if (changed.plan.truncation_side == Side::random) changed.plan.truncation_side = Side::left;
  recipe = std::move(changed);
}

/// Keeps the options that `micro_batches` has, and draws its own.
Call random_call(std::uint64_t seed, Int scale) {
  Recipe recipe = varied_recipe(seed, scale);
  if (seed % 5 == 4 && reason_to_refuse(recipe).empty()) add_frames_and_answers(recipe, seed);
  const PlanOptions drawn = recipe.plan;
  const bool limited = drawn.overlong == Overlong::error || drawn.overlong == Overlong::truncate;
  Random random(seed);
  const MicroBatchOptions options{
      .batch_size = drawn.batch_size,
      .max_tokens = drawn.max_tokens,
      .quadratic_length = drawn.quadratic_length,
      .attention_break_even = random.pick<std::optional<Int>>({std::nullopt, 1, 100}),
      .min_batches = recipe.table.front().examples() > 0 ? random.pick<Int>({0, 0, 0, 3, 40}) : 0,
      .max_length = drawn.max_length,
      .overlong = limited ? drawn.overlong : Overlong::truncate,
      .truncation_side = drawn.truncation_side,
      .truncation_keep = drawn.truncation_keep,
      .pad_to_multiple_of = drawn.pad_to_multiple_of,
      .layout = drawn.layout == Layout::padded ? Layout::padded : Layout::flat,
      .seed = drawn.seed,
      .roles = roles_of(recipe.table)};
  // Several ranks tell the oracle that fillers may come.
  recipe.plan = {.batch_size = options.batch_size.value_or(1'000'000),
                 .max_tokens = options.max_tokens,
                 .quadratic_length = options.quadratic_length,
                 .seed = drawn.seed,
                 .max_length = options.max_length,
                 .overlong = options.overlong,
                 .truncation_side = options.truncation_side,
                 .truncation_keep = options.truncation_keep,
                 .pad_to_multiple_of = options.pad_to_multiple_of,
                 .layout = options.layout,
                 .world_size = 2};
  return {std::move(recipe), options};
}

void require_within_budget(const Call& call, const HostBatch& batch) {
  const std::vector<Sequence> sequences = sequences_of(call.recipe);
  require(batch.num_examples <= call.options.batch_size.value_or(batch.num_examples), "too many examples");
  if (!call.options.max_tokens) return;
  Int cells = 0;
  Ints widths;
  for (const Sequence& sequence : sequences) {
    const Int width = batch[sequence.name].shape[1];
    const Ints& lengths = batch.lengths.at(sequence.name);
    const Int needed = call.options.layout == Layout::flat ? sum(lengths) : largest(lengths);
    require_equal("the width", width, rounded_width(call.recipe.plan, needed));
    cells += batch[sequence.name].shape[0] * width;
    widths.push_back(width);
  }
  require(batch.num_examples == 0 || cells <= *call.options.max_tokens, cells, " cells");
  if (call.options.layout == Layout::padded)
    require(batch.num_examples <= rows_within_budget(call.recipe.plan, widths), "above the quadratic budget");
}

void require_right_parts(const Call& call, const MicroBatches& parts, const std::vector<HostBatch>& batches) {
  const Int examples = call.recipe.table.front().examples();
  Ints seen;
  Int labels = 0;
  for (const HostBatch& batch : batches) {
    const auto result =
        same(batch, expected_batch(call.recipe, placement_of(call.recipe, batch), batch).batch);
    require(static_cast<bool>(result), result.message());
    require_within_budget(call, batch);
    require(batch.examples() == sorted(batch.examples()), "a part is not in input order");
    require(batch.num_examples > 0 || examples < parts.size(), "a needless filler");
    require(batch.ends_step == (&batch == &batches.back()), "ends_step");
    require(batch.labels_in_step == parts.labels_in_step() && batch.examples_in_step == examples,
            "the step's counts");
    std::ranges::copy(batch.examples(), std::back_inserter(seen));
    labels += batch.num_labels;
  }
  require(sorted(seen) == counting(examples), "not every example once");
  require_equal("labels_in_step", parts.labels_in_step(), labels);
  require(parts.size() >= call.options.min_batches, "too few parts");
}

// Each cell's output is its own number over all parts, from 1.
void require_right_way_back(const Call& call, const MicroBatches& parts,
                            const std::vector<HostBatch>& batches, const Sequence& sequence,
                            at::Device device) {
  const PlanOptions& plan = call.recipe.plan;
  const TableColumn& column = *sequence.column;
  const Int width = largest(as_stored(column).lengths());
  Ints expected(column.examples() * width);
  std::vector<at::Tensor> outputs;
  Int first = 1;
  for (const HostBatch& batch : batches) {
    const Ints shape = {batch[sequence.name].shape[0], batch[sequence.name].shape[1]};
    outputs.push_back(to_tensor({at::kLong, shape, counting(shape[0] * shape[1], first)}, device));
    Int cell = 0;
    Ints real;
    Ints offsets = {0};
    for (Int row = 0; row < batch.num_examples; ++row) {
      const Piece piece{batch.example_ids[row]};
      const Int length = sequence.length(plan, piece);
      if (plan.layout == Layout::padded)
        cell = (row * shape[1]) + (sequence.pad_left ? shape[1] - length : 0);
      const Int indent = column.pad_before.empty() ? 0 : column.pad_before[piece.example];
      for (Int token = 0; token < length; ++token) {
        real.push_back(first + cell++);
        expected.at((piece.example * width) + indent + sequence.source(plan, piece, token)) = real.back();
      }
      offsets.push_back(std::ssize(real));
    }
    if (outputs.size() <= 2) {
      const Jagged rows = parts[std::ssize(outputs) - 1].unpad(outputs.back(), sequence.name);
      require(to_ints(rows.values) == real && to_ints(rows.offsets) == offsets, "unpad of ", sequence.name);
    }
    first += shape[0] * shape[1];
  }
  const at::Tensor restored = parts.restore_tokens(outputs, sequence.name);
  require(restored.sizes().vec() == Ints{column.examples(), width}, "the shape ", restored.sizes());
  require(to_ints(restored) == expected, "restore_tokens of ", sequence.name);
}

void require_call_works(Call call, at::Device device, bool from_host) {
  call.options.device = device;
  const MicroBatches parts = micro_batches(make_columns(call.recipe.table, from_host ? at::kCPU : device),
                                           call.options, call.recipe.collate);
  const std::vector<Batch> held(parts.begin(), parts.end());
  const std::vector<HostBatch> batches = to_host(held);
  require_right_parts(call, parts, batches);
  for (const Sequence& sequence : sequences_of(call.recipe))
    require_right_way_back(call, parts, batches, sequence, device);
  std::vector<at::Tensor> ids(held.size());
  std::ranges::transform(held, ids.begin(), &Batch::example_ids);
  require(to_ints(parts.restore_examples(ids)) == counting(call.recipe.table.front().examples()),
          "restore_examples");
  if (device.is_cpu()) return;
  call.options.device = at::kCPU;
  const MicroBatches on_cpu =
      micro_batches(make_columns(call.recipe.table), call.options, call.recipe.collate);
  const auto result = same(batches, to_host(std::vector<Batch>(on_cpu.begin(), on_cpu.end())));
  require(static_cast<bool>(result), "against the CPU: ", result.message());
}

void check_calls(Int count, Int scale, at::Device device) {
  Int accepted = 0;
  for (Int seed = 0; seed < count && !testing::Test::HasFailure(); ++seed) {
    const Call call = random_call(seed, scale);
    const bool refused = !reasons_to_refuse(call.recipe).empty();
    try {
      require_call_works(call, device, /*from_host=*/seed % 2 == 1);
      require(!refused, "accepted in spite of: ", reason_to_refuse(call.recipe));
      ++accepted;
    } catch (const std::invalid_argument& error) {
      EXPECT_TRUE(refused || may_be_refused(call.recipe))
          << seed << ": " << error.what() << describe(call.recipe);
    } catch (const std::exception& error) {
      ADD_FAILURE() << seed << ": " << error.what() << describe(call.recipe);
    }
  }
  EXPECT_GT(accepted, count * 2 / 3);
}

TEST_P(MicroProperty, EveryCallWorksOrIsRefusedAsALoaderIs) {
  check_calls((on_gpu() ? 150 : 3000) * rounds(), 1, device());
}

TEST_P(MicroProperty, LargerCallsToo) { check_calls((on_gpu() ? 16 : 100) * rounds(), 30, device()); }

}  // namespace
}  // namespace snugbatch::test

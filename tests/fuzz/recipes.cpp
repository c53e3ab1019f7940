#include "fuzz/recipes.hpp"

#include <array>

#include "fuzz/harness.hpp"

namespace snugbatch::detail {

Recipe take_recipe(std::string_view& input) {
  const std::array<PlanOptions, 8> cuts = {{
      {},
      {.overlong = Overlong::drop},
      {.overlong = Overlong::truncate, .truncation_side = Side::left, .truncation_keep = 1},
      {.overlong = Overlong::truncate, .truncation_side = Side::random, .truncation_keep = 1},
      {.overlong = Overlong::split},
      {.overlong = Overlong::split, .split_overlap = 1, .split_prefix = 1, .split_suffix = 1},
      {.overlong = Overlong::split, .split_overlap = 2, .split_prefix = "question"},
      {.num_buckets = 2},
  }};
  const std::array<Objective, 6> objectives = {
      std::monostate{},
      CausalLM{.shift = true},
      MaskedLM{.mask_id = 1, .vocab_size = 1000, .special_ids = {2}},
      MaskedLM{.mask_id = 1, .vocab_size = 1000, .probability = 0.5, .word_starts = "word_starts"},
      Seq2Seq{.decoder_start_id = 1},
      SpanCorruption{.first_sentinel_id = 999, .eos_id = 1},
  };
  const std::uint8_t shape = take_byte(input);
  const std::uint8_t use = take_byte(input);
  const std::uint8_t switches = take_byte(input);

  auto [plan, collate, stream_bytes] = Recipe{cuts[shape / 4 % 8], {.objective = objectives[use % 6]}};
  plan.layout = static_cast<Layout>(shape % 4);
  plan.context_size = shape < 192 ? 1 : 2;
  plan.context_rank = shape < 224 ? 0 : 1;
  if (use >= 96) plan.epoch_size = use / 32 * 7 - 20;
  if (use >= 96) plan.weigh_by = static_cast<WeighBy>(use / 6 % 3);
  plan.shuffle = (switches & 1) == 0;
  plan.drop_last = (switches & 2) != 0;
  plan.fixed_shapes = (switches & 4) != 0;
  plan.same_every_epoch = (switches & 8) != 0;
  plan.largest_first = (switches & 16) != 0;
  collate.padding_side = (switches & 32) != 0 ? Side::left : Side::right;
  if ((switches & 64) != 0) stream_bytes = 1 << 20;
  take_sizes(plan, input);
  return {plan, collate, stream_bytes};
}

void take_sizes(PlanOptions& plan, std::string_view& input) {
  const std::uint8_t sizes = take_byte(input);
  const Int rows = 1 + (sizes % 4);
  const Int width = Int{4} * (3 - (sizes / 4 % 3));
  plan.max_length = width;
  plan.batch_size = sizes < 128 ? std::optional(rows) : std::nullopt;
  plan.max_tokens = sizes < 128 ? std::nullopt : std::optional(rows * width);
  plan.buckets = sizes % 128 < 112 ? Ints{} : Ints{width / 2, width};
}

}  // namespace snugbatch::detail

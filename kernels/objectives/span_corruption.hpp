// T5's objective. With a first sentinel of 99 and an end of 1, and 14 and 17 to 19 as noise:
//
//     stored     10 11 12 13 14 15 16 17 18 19
//     input_ids  10 11 12 13 99 15 16 98  1
//     labels     99 14 98 17 18 19  1
//
// The kept tokens and the noise are each cut at random into as many runs as there are spans. The runs take
// turns, so the last token is always noise. pieces/corruption.hpp has the lengths.
#pragma once

#include "objectives/objective.hpp"

namespace snugbatch::detail {

// Cuts `tokens` into `runs` that are not empty, every way equally likely, and gives their lengths in turn.
struct RandomRuns {
  u64 key;
  u32 tokens;
  u32 runs;

  SNUG_HD u32 next() {
    u32 after = --runs == 0 ? 0 : tokens - 1;  // Also the places that are left for the remaining cuts.
    while (after > 0 && scale(high_half(draw(key, after)), after) >= runs) --after;
    const u32 length = tokens - after;
    tokens = after;
    return length;
  }
};

struct Corrupted : ObjectiveDefaults {
  using Options = SpanCorruption;
  static constexpr bool kLabelsAreTarget = true;
  static constexpr bool kMakesTarget = true;

  // A cell finds its token by drawing the spans before it. To bound that work, a long row is divided into
  // blocks, each with its share of the noise. T5's 100 sentinels make one block.
  static constexpr u32 kSpansInBlock = 128;

  // A run of one output's cells: stored tokens, and the sentinel that follows or leads them.
  struct Run {
    u32 cell;  // The first token's.
    u32 source;
    u32 tokens;
    u32 sentinel_cell;
    i64 sentinel;
  };

  Corruption corruption;
  i64 first_sentinel;
  i64 eos;

  Corrupted(const SpanCorruption& options, OutputList& outputs)
      : corruption(checked(options, outputs)),
        first_sentinel(options.first_sentinel_id),
        eos(options.eos_id) {
    outputs.corrupt(corruption);
    outputs.derive(0, kIds, outputs.ids(0), outputs.id_fill(0));
    outputs.derive_named(1, "labels", outputs.ids(0), outputs.id_fill(1), 0);
    outputs.count_labels(0, {});
  }

  [[nodiscard]] SNUG_HD u32 drawn_labels(u64 /*key*/, u32 tokens) const {
    return corruption.length(1, tokens);
  }

  // Calls `visit(run)` for each span from the block that holds `cell` on, until it returns false.
  template <class Visit>
  SNUG_HD void for_each_run(const Tokens& tokens, u64 key, u32 cell, const Visit& visit) const {
    const auto length = static_cast<u32>(tokens.span.length);
    const u32 spans = corruption.spans(length);
    const u32 blocks = divide_up(spans, kSpansInBlock);
    const u32 noise = corruption.noise(length);
    const bool is_input = tokens.sequence == 0;
    const auto share = [](u32 total, u32 part, u32 whole) {
      return static_cast<u32>(u64{total} * part / whole);
    };
    for (u32 block = 0; block < blocks; ++block) {
      const u32 first = share(spans, block, blocks);
      const u32 end = share(spans, block + 1, blocks);
      if (share(is_input ? length - noise : noise, end, spans) + end <= cell) continue;
      u32 kept_before = share(length - noise, first, spans);
      u32 noise_before = share(noise, first, spans);
      RandomRuns kept_runs{draw(key, 2 * u64{block}), share(length - noise, end, spans) - kept_before,
                           end - first};
      RandomRuns noise_runs{draw(key, (2 * u64{block}) + 1), share(noise, end, spans) - noise_before,
                            end - first};
      for (u32 span = first; span < end; ++span) {
        const u32 kept = kept_runs.next();
        const u32 hidden = noise_runs.next();
        const u32 source = kept_before + noise_before;
        const u32 at = (is_input ? kept_before : noise_before) + span;
        if (!visit(is_input ? Run{at, source, kept, at + kept, first_sentinel - span}
                            : Run{at + 1, source + kept, hidden, at, first_sentinel - span}))
          return;
        kept_before += kept;
        noise_before += hidden;
      }
    }
  }

  [[nodiscard]] SNUG_HD i64 cell(const Output& output, const Cell& cell) const {
    if (cell.position < 0 || cell.position >= cell.length) return output.fill;
    if (cell.position + 1 == cell.length) return eos;
    const auto position = static_cast<u32>(cell.position);
    i64 sentinel = -1;
    u32 source = position;  // A single token has no span.
    for_each_run(cell.tokens, cell.key, position, [&](const Run& run) {
      if (position == run.sentinel_cell) sentinel = run.sentinel;
      source = run.source + position - run.cell;
      return sentinel < 0 && position >= run.cell + run.tokens;
    });
    return sentinel >= 0 ? sentinel : cell.tokens.at(output.column, static_cast<i32>(source));
  }

 private:
  static Corruption checked(const SpanCorruption& options, const OutputList& outputs) {
    const Schema& schema = outputs.schema;
    if (outputs.shares_rows)
      refuse(
          "SpanCorruption needs the padded layout: in another, cross-attention would mix examples; for full "
          "rows, split one long example");
    if (schema.stored_size() > 1)
      refuse("SpanCorruption needs one sequence, but the corpus has ", schema.stored_size(),
             "; choose one with select or columns=");
    if (outputs.has_context_ranks())
      refuse(
          "with context_size, a model cannot shift SpanCorruption's labels itself; leave context_size out");
    if (outputs.repeats)
      refuse(
          "SpanCorruption cannot give a repeated token its label once; leave split_overlap, split_prefix and "
          "split_suffix out");
    outputs.require_ids("SpanCorruption", 0);
    for (const ColumnData& column : schema.corpus->columns) {
      // A name such as decoder_attention_mask aligns a column with the labels.
      const auto has_it = [&](const SequenceSchema& each) {
        return std::ranges::count(each.aligned, &column) > 0;
      };
      const bool is_aligned =
          std::ranges::any_of(schema.sequences, has_it) && &column != schema.sequences[0].mask;
      if (is_aligned || role_of(*schema.corpus, column) == Role::position)
        refuse("SpanCorruption moves the tokens that '", column.name,
               "' refers to; leave it out with select or columns=");
    }
    if (std::isnan(options.density) || options.density <= 0 || options.density >= 1)
      refuse("SpanCorruption's density is ", options.density, " but must be between 0 and 1");
    if (!std::isfinite(options.mean_span) || options.mean_span < 1)
      refuse("SpanCorruption's mean_span is ", options.mean_span, " but must be a number from 1 up");
    require_within("SpanCorruption's eos_id", options.eos_id, 0, kMaxStoredLength);
    require_within("SpanCorruption's num_sentinels", options.num_sentinels, 1, kMaxStoredLength);
    require_within(
        text("SpanCorruption's first_sentinel_id, the highest of ", options.num_sentinels, " ids,"),
        options.first_sentinel_id, options.num_sentinels - 1, kMaxStoredLength);
    const i64 last = options.first_sentinel_id - options.num_sentinels + 1;
    const ColumnData& ids = *schema.sequences[0].ids;
    for (const auto& [what, id] :
         {std::pair{text("eos_id is "), options.eos_id}, {text("'", ids.name, "' holds "), ids.greatest}}) {
      if (id < last || id > options.first_sentinel_id) continue;
      refuse("SpanCorruption's sentinels count down from ", options.first_sentinel_id, " to ", last, ", but ",
             what, id, "; check first_sentinel_id, or lower num_sentinels");
    }
    return {options.density, options.mean_span, static_cast<u32>(options.num_sentinels)};
  }
};

}  // namespace snugbatch::detail

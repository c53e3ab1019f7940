// What the options say of where examples are cut.
#pragma once

#include "common/errors.hpp"
#include "corpus/schema.hpp"
#include "pieces/piece.hpp"
#include "snugbatch/options.hpp"

namespace snugbatch::detail {

// Whether each epoch cuts the examples anew. `max_length` is then the width of a row, and limits no example.
inline bool cuts_afresh(const PlanOptions& options) { return options.layout == Layout::concatenated; }

// Whether an example may come in several pieces.
inline bool cuts_examples(const PlanOptions& options) {
  return cuts_afresh(options) || options.overlong == Overlong::split;
}

// Context parallelism cuts each segment into this many equal chunks.
inline u32 context_multiple(const PlanOptions& options) {
  return options.context_size > 1 ? 2 * static_cast<u32>(options.context_size) : 1;
}

// A plan counts each piece's length as rounded up to this. The cells that this adds are the piece's *gap*. A
// padded row is rounded up as a whole.
inline u32 piece_multiple(const PlanOptions& options) {
  return options.layout == Layout::padded ? 1 : context_multiple(options);
}

inline bool crops(const PlanOptions& options) { return options.truncation_side == Side::random; }

inline bool repeats_tokens(const PlanOptions& options) {
  return options.split_overlap > 0 || options.split_suffix > 0 ||
         options.split_prefix != decltype(options.split_prefix){};
}

// The one that `num_buckets` chooses its widths for.
inline u32 greatest_multiple(const PlanOptions& options) {
  i64 most = options.pad_to_multiple_of;
  for (const auto& [name, multiple] : options.pad_to_multiple_of_by_sequence) most = greater(most, multiple);
  return static_cast<u32>(most);
}

// For advice, which must not be refused in its turn.
inline std::string_view overlong_choices(const Schema& schema) {
  // Cut audio would no longer match its transcript.
  if (schema.sequences.back().is_target && schema.sequences.front().holds_frames()) return "drop";
  return schema.stored_size() == 1 && !schema.corpus->only_lengths ? "truncate, split or drop"
                                                                   : "truncate or drop";
}

// Sets all that follows from the options.
inline void limit_sequences(Sequences& sequences, const Schema& schema, const PlanOptions& options) {
  std::vector<i64> limits(schema.size(), options.max_length.all.value_or(kMaxStoredLength));
  for (const auto& [name, limit] : options.max_length.by_sequence)
    limits[schema.sequence_called(name, "max_length")] = limit;
  if (schema.makes_target) {
    if (options.max_length.by_sequence.contains("labels"))
      refuse(
          "max_length counts the stored tokens, from which SpanCorruption makes the labels; give one number");
    limits.back() = limits.front();
  }
  if (crops(options) && schema.stored_size() > 1)
    refuse("truncation_side = random needs one sequence, since crops of ", schema.size(),
           " would not belong together; cut on the right or the left");
  const auto keep = static_cast<i32>(options.truncation_keep);
  for (u32 i = 0; i < schema.size(); ++i) {
    Sequence& each = sequences.each[i];
    each.limit = static_cast<i32>(cuts_afresh(options) ? kMaxStoredLength : limits[i]);
    each.kept_head = options.truncation_side == Side::right ? each.limit - keep : keep;
    each.crops = crops(options);
  }
  sequences.repeats.overlap = static_cast<u32>(options.split_overlap);
  sequences.repeats.suffix = static_cast<u32>(options.split_suffix);
  if (const i64* prefix = std::get_if<i64>(&options.split_prefix))
    sequences.repeats.prefix = static_cast<u32>(*prefix);
}

inline Sequences make_sequences(const Schema& schema, const std::vector<TokenRanges>& ranges,
                                const PlanOptions& options) {
  Sequences sequences{.count = schema.size(), .each = {}};
  for (u32 i = 0; i < schema.size(); ++i) sequences.each[i] = {ranges[i], schema.sequences[i].ids->entries()};
  limit_sequences(sequences, schema, options);
  return sequences;
}

}  // namespace snugbatch::detail

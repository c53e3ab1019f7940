// The options of a loader. docs/options.md describes each in full.
// Name the fields that you set, as in `{.batch_size = 32}`: later releases may add fields between these.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

namespace snugbatch {

/// `random` is only for truncation: a fresh crop in each epoch.
enum class Side : std::uint8_t { right, left, random };

/// What happens to an example longer than `max_length`.
enum class Overlong : std::uint8_t { error, truncate, split, drop };

enum class Layout : std::uint8_t {
  padded,        ///< One example a row.
  flat,          ///< One row, with the examples end to end.
  packed,        ///< Rows of `max_length`, with several examples each.
  concatenated,  ///< The examples end to end, cut into rows of `max_length`. Only one row has padding.
};

/// What the weights of a mix, and `epoch_size`, count.
enum class WeighBy : std::uint8_t { tokens, labels, examples };

/// A weight for each of a corpus's sources, by name. Only their ratios matter.
using Weights = std::map<std::string, double>;

enum class MaskDtype : std::uint8_t { boolean, uint8, int32, int64, float16, bfloat16, float32 };

/// One limit, `128`, or one for each sequence, `{{"input_ids", 128}, {"labels", 64}}`.
struct MaxLength {
  MaxLength() = default;
  MaxLength(std::int64_t limit) : all(limit) {}
  MaxLength(std::initializer_list<std::pair<const std::string, std::int64_t>> limits) : by_sequence(limits) {}

  std::optional<std::int64_t> all;
  std::map<std::string, std::int64_t> by_sequence;
};

/// Which examples go together, and in what order.
struct PlanOptions {
  std::optional<std::vector<std::int64_t>> indices{};  ///< The examples to use, repeats allowed. Unset: all.

  Weights weights{};  ///< Mixes the corpus's sources. Each is walked without replacement, across epochs.
  WeighBy weigh_by = WeighBy::tokens;
  std::optional<std::int64_t> epoch_size{};  ///< In the unit of `weigh_by`. Unset: the corpus's total.

  std::optional<std::int64_t> batch_size{};  ///< Most rows in a batch (examples, when flat).
  std::optional<std::int64_t> max_tokens{};  ///< Most cells in a batch, summed over sequences.
  std::map<std::string, std::int64_t> max_tokens_by_sequence{};  ///< In its place: a budget for each.
  std::optional<std::int64_t> quadratic_length{};  ///< A row of width w costs w + w²/q of `max_tokens`.
  std::int64_t batch_size_multiple_of = 1;         ///< Preferred row multiple. Never drops an example.

  std::optional<bool> group_by_length{};      ///< Unset: on when the layout is padded.
  double noise = 0.02;                        ///< Sort by length × (1 + uniform(-noise, noise)). 0 to 1.
  std::optional<std::int64_t> sort_window{};  ///< Sort only within random windows of this many examples.
  bool shuffle = true;                        ///< If false: shortest first when grouping, else input order.
  std::uint64_t seed = 0;
  bool largest_first = false;  ///< The costliest batch comes first, so that memory fails at once.
  bool drop_last = false;      ///< Only full batches and full steps. What goes is drawn at random.

  MaxLength max_length{};
  Overlong overlong = Overlong::error;
  Side truncation_side = Side::right;  ///< The end that is cut.
  std::int64_t truncation_keep = 0;    ///< Tokens at that end that survive: 1 keeps a final [SEP].

  std::int64_t split_overlap = 0;  ///< Tokens that neighbouring parts of a split example share.
  /// Leading tokens that every part repeats: a number, or a column that has one for each example.
  std::variant<std::int64_t, std::string> split_prefix{};
  std::int64_t split_suffix = 0;  ///< Trailing tokens that every part repeats.

  std::vector<std::int64_t> buckets{};             ///< Inclusive upper widths, rising. No batch spans two.
  std::optional<std::int64_t> num_buckets{};       ///< Or this many widths, chosen to minimise padding.
  std::vector<std::int64_t> bucket_batch_sizes{};  ///< Most rows in a batch, for each bucket.
  bool pad_to_bucket = false;                      ///< Pad to the bucket's width, not the batch's longest.
  bool fixed_shapes = false;                       ///< Also add filler rows: one shape for each bucket.
  bool short_segments = false;                     ///< A fixed flat shape then has few, short segments.
  std::int64_t pad_to_multiple_of = 1;
  std::map<std::string, std::int64_t> pad_to_multiple_of_by_sequence{};  ///< For those that it names.

  Layout layout = Layout::padded;
  std::optional<std::int64_t> max_examples_per_row{};  ///< For the packed layout.

  std::int64_t rank = 0;  ///< This process's share of each step.
  std::int64_t world_size = 1;
  std::int64_t accumulation = 1;  ///< Batches in one optimizer step, on each rank.
  /// Ranks get batches of like cost, where an example of length L costs L + L²/q. About 6 × the hidden size.
  std::optional<std::int64_t> attention_break_even{};
  std::int64_t context_rank = 0;  ///< This process's share of each example.
  std::int64_t context_size = 1;  ///< The processes that share each example. They have one `rank`.

  bool same_every_epoch = false;  ///< Every epoch has the batches and the masks of epoch 0. For validation.
};

/// Next-token prediction: adds `labels`. A column of labels, if there is one, is used in place of the ids.
/// Columns with the role `loss_mask` or `prompt_length` are applied without being named here.
struct CausalLM {
  bool shift = false;           ///< Also add `shift_labels`: each cell's label is the next token's.
  std::string loss_mask{};      ///< A ragged column; tokens where it is 0 get no label.
  std::string prompt_length{};  ///< A per-example column; that many leading tokens get no label.
};

/// BERT's objective. Of the chosen tokens 80% become `mask_id`, 10% a random id, and 10% stay.
struct MaskedLM {
  std::int64_t mask_id = -1;                ///< Required.
  std::int64_t vocab_size = 0;              ///< Required.
  std::vector<std::int64_t> special_ids{};  ///< Never chosen.
  double probability = 0.15;
  std::string word_starts{};  ///< A ragged column that is not 0 where a word starts. Masks whole words.
  std::optional<std::pair<std::int64_t, std::int64_t>> random_ids{};  ///< Draws only low <= id < high.
};

/// T5's objective. Spans of `input_ids` give way to sentinels, and `labels` has each sentinel with its span.
struct SpanCorruption {
  std::int64_t first_sentinel_id = -1;  ///< Required. The others count down from it.
  std::int64_t eos_id = -1;             ///< Required. It ends both sequences.
  double density = 0.15;                ///< The share of the tokens that is in spans.
  double mean_span = 3.0;
  std::int64_t num_sentinels = 100;
};

/// Makes `labels` a sequence with a width of its own, and adds `decoder_input_ids`.
struct Seq2Seq {
  std::optional<std::int64_t> decoder_start_id{};  ///< Unset: no `decoder_input_ids`; the model shifts.
};

using Objective = std::variant<std::monostate, CausalLM, MaskedLM, Seq2Seq, SpanCorruption>;

/// How a batch is written out.
struct CollateOptions {
  std::int64_t pad_id = 0;                     ///< The fill of sequences.
  std::map<std::string, double> pad_values{};  ///< Fills by column. Otherwise -100 for labels, else 0.
  Side padding_side = Side::right;  ///< Of padded rows. A decoder's are always padded on the right.
  MaskDtype mask_dtype = MaskDtype::boolean;
  std::optional<bool> position_ids{};  ///< Unset: on, except for rows padded on the right.
  std::int64_t position_offset = 0;    ///< The first position. RoBERTa needs 2.
  bool seq_idx = false;                ///< Each cell's segment number, unless the layout is padded.
  Objective objective{};
  bool attend_fillers = false;  ///< A padded row with no token attends to one pad token, and has length 1.
  bool host_lengths = false;    ///< A batch's `lengths` are on the host, with no wait.
};

/// Which cells of its own segment a cell attends to.
struct BlockMaskOptions {
  bool causal = true;
  std::int64_t block_size = 128;
  std::optional<std::int64_t> sliding_window{};  ///< Only cells that are less than this far away.
};

}  // namespace snugbatch

// Works out, once, which tensors a batch consists of.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "corpus/schema.hpp"
#include "objectives/labels.hpp"
#include "snugbatch/detail/run.hpp"
#include "snugbatch/options.hpp"

namespace snugbatch::detail {

// A new kind needs its rule in CollateTask, and in both tuned collators.
enum class Content : u8 {
  // These have an entry for each cell.
  tokens,
  mask,
  positions,
  segment_index,
  derived,        // By the objective.
  token_indices,  // Stored indices into the sequence. Only the plain collator writes these.
  frames,         // Of a column of vectors, or a sequence that is not ids. `write_frames` copies them.
  new_tokens,  // Stored labels, which a repeated token shows only in one part. Also only the plain collator.
  // These are *lists*. They have an entry for each example, except that the last three have one for each
  // segment.
  example_values,
  example_indices,
  example_ids,
  starts,
  lengths,
  example_tokens,  // As `lengths`, but 0 for an empty row even if it is attended to.
  bounds,
  bounds_without_gaps,  // Only the plain collator writes these.
  segment_tokens,       // 0 for a tail.
};

SNUG_HD bool lists_segments(Content content) { return content >= Content::bounds; }

struct Output {
  Content content = Content::tokens;
  DType dtype = DType::int64;
  ColumnId column = kNoColumn;
  u8 variant = 0;  // Set by the objective, to tell its outputs apart.
  u32 entry_size = 1;
  // The padding, as bits of `dtype`. For a mask, the value of real tokens; for lengths, the least.
  i64 fill = 0;
  void* data = nullptr;
};

// Whether a tuned collator can write the list from the segments that it has looked up.
SNUG_HD bool comes_with_segments(const Output& output) {
  return output.content == Content::lengths || output.content == Content::example_ids;
}

// A sequence's outputs are [first_frames, end). Those before `first` are frames, and those from `first_list`
// on are lists.
struct OutputRange {
  u8 first_frames = 0;
  u8 first = 0;
  u8 first_list = 0;
  u8 end = 0;
  bool pad_left = false;
};

struct Outputs {
  i64 position_offset = 0;
  bool attend_fillers = false;
  u32 context_rank = 0;
  u32 context_size = 1;
  // A bit for each output that shows a stored -100 as its fill. Needs the plain collator.
  u64 relabelled = 0;
  OutputRange ranges[kMaxSequences];
  Output each[kMaxOutputs];
};

// What a batch holds, and the columns that it is made from.
struct Contents {
  BatchSpec spec{};
  Outputs outputs{};
  std::vector<ColumnUse> columns{};  // By ColumnId.
  LabelRules labels{};               // If there is none, a loss has a term for each example.
  ColumnId indexed_column = kNoColumn;
  ColumnId word_starts = kNoColumn;
  Corruption corruption{};
  std::vector<u32> special_ids{};  // As the bits of an IdSet.
  bool needs_plain_collator = false;
  bool has_frames = false;
  std::vector<std::string> warnings{};
};

// An objective's constructor says here what it reads and writes. `finish` then adds all that any batch has.
class OutputList {
 public:
  OutputList(const Schema& of_corpus, const CollateOptions& chosen, const PlanOptions& plan);

  const Schema& schema;
  const CollateOptions& options;
  const Layout layout;
  const bool shares_rows;  // Whether examples lie end to end, as in every layout but the padded one.
  const bool repeats;      // Whether the parts of an example repeat some of its tokens.

  // Whether this process has only some cells of each example, so that a model cannot count positions or shift
  // labels.
  [[nodiscard]] bool has_context_ranks() const { return contents_.spec.context_size > 1; }

  ColumnId ids(u32 sequence) { return read({schema.sequences[sequence].ids, sequence}); }

  // Reads a column for the objective, and keeps it out of the batch.
  ColumnId consume(const ColumnUse& use);

  // What a sequence's ids and labels are padded with.
  i64 id_fill(u32 sequence);
  i64 label_fill(u32 sequence) { return label_fill(schema.sequences[sequence].prefix + "labels"); }
  i64 label_fill(const std::string& name);

  [[nodiscard]] bool rows_pad_left() const { return options.padding_side == Side::left && !shares_rows; }

  // Adds an int64 output that the objective's `cell` writes. `name` gets the sequence's prefix, and
  // "input_ids" takes the place of the stored ids.
  void derive(u32 sequence, std::string_view name, ColumnId column, i64 fill, u8 variant = 0);
  // Likewise, under this very name.
  void derive_named(u32 sequence, const std::string& name, ColumnId column, i64 fill, u8 variant);

  // A negative `fill` of the labels is their ignore index. Without a call, the stored labels are counted.
  void count_labels(u32 sequence, LabelRule rule, i64 fill = kNoLabel);

  // Of the columns that are named as loss masks or prompt lengths are, but have not been consumed.
  void warn_of_suggested_roles();

  // Asks for an index of `column`'s ordinary tokens. Returns `column`, or kNoColumn if none of `ids` can
  // occur in it.
  ColumnId set_special_ids(ColumnId column, const std::vector<i64>& ids);

  // Makes that index count words, which the column of this name starts.
  void set_word_starts(const std::string& name);
  void warn_of_word_starts();

  // Gives the sequences their lengths.
  void corrupt(const Corruption& corruption) { contents_.corruption = corruption; }

  // Throws std::invalid_argument if the sequence holds frames.
  void require_ids(std::string_view objective, u32 sequence) const;

  Contents finish() &&;

 private:
  struct Derived {
    u32 sequence;
    std::string name;
    Output output;
  };

  ColumnId read(const ColumnUse& use);
  i64 fill_for(const std::string& name, DType dtype, i64 otherwise);
  i64 column_fill(const ColumnData& column);
  void count_stored_labels();
  void warn_of_unused_roles();
  void add_frames(u32 index);
  void add_cell_outputs(u32 index);
  void add_lists(u32 index);
  void add_column(u32 sequence, const ColumnData& column);
  [[nodiscard]] bool must_relabel(const Output& output) const;
  std::size_t add(u32 sequence, const std::string& name, const Output& output);
  std::size_t add_uncounted(u32 sequence, const Output& output);

  bool has_starts_;  // Whether a piece may begin after its example does.
  std::size_t tensors_ = 0;
  std::vector<Derived> derived_;
  std::set<const ColumnData*> consumed_;
  std::set<std::string> filled_;  // The names that `pad_values` may have.
  Contents contents_;
};

}  // namespace snugbatch::detail

#include "objectives/outputs.hpp"

#include <algorithm>
#include <utility>

#include "common/errors.hpp"
#include "common/fill.hpp"
#include "pieces/limits.hpp"

namespace snugbatch::detail {
namespace {

DType dtype_of(MaskDtype dtype) {
  constexpr DType kDTypes[] = {DType::boolean, DType::uint8,    DType::int32,  DType::int64,
                               DType::float16, DType::bfloat16, DType::float32};
  return kDTypes[static_cast<std::size_t>(dtype)];
}

DType dtype_in_batch(const ColumnData& column) {
  return is_integer(column.dtype()) ? DType::int64 : column.dtype();
}

Output mask_output(DType dtype) {
  return {.content = Content::mask, .dtype = dtype, .fill = bits_of(1, dtype, "a mask")};
}

// Labels that cannot hold an ignore index need not be read to be counted.
bool may_be_ignored(const ColumnData& labels, i64 fill) {
  return is_integer(labels.dtype()) && (labels.least <= kNoLabel || (fill < 0 && labels.least <= fill));
}

Extent extent_of(Content content) {
  if (content < Content::example_values) return Extent::cells;
  return lists_segments(content) ? Extent::bounds : Extent::examples;
}

}  // namespace

std::size_t BatchSpec::sequence_named(std::string_view name) const {
  if (name.empty()) return 0;
  const auto found = std::ranges::find(sequences, name, &SequenceSpec::name);
  if (found == sequences.end()) {
    throw std::out_of_range(
        text("snugbatch: '", name, "' is not a sequence; the batch has ", list_names(sequences)));
  }
  return static_cast<std::size_t>(found - sequences.begin());
}

void BatchSpec::require_whole_examples(std::string_view function) const {
  if (context_size > 1)
    refuse(function, " needs whole examples, but with context_size ", context_size,
           " this rank has a part of each");
}

std::size_t BatchSpec::sequence_for(std::string_view function, std::string_view name) const {
  if (name.empty() && sequences.size() > 1)
    refuse(function,
           " needs the name of the output's sequence, since there are several: ", list_names(sequences));
  return sequence_named(name);
}

OutputList::OutputList(const Schema& of_corpus, const CollateOptions& chosen, const PlanOptions& plan)
    : schema(of_corpus),
      options(chosen),
      layout(plan.layout),
      shares_rows(layout != Layout::padded),
      repeats(repeats_tokens(plan)),
      has_starts_(layout == Layout::concatenated || plan.overlong == Overlong::split ||
                  plan.truncation_side != Side::right || plan.truncation_keep > 0) {
  require_within("position_offset", options.position_offset, 0, kMaxCells);
  if (options.seq_idx && !shares_rows)
    refuse("seq_idx numbers the segments of a flat or packed layout, but layout is padded");
  constexpr std::size_t kUsualOutputs = 8;
  contents_.spec.outputs.reserve(kUsualOutputs);
  contents_.spec.named_outputs.reserve(kUsualOutputs);
  contents_.spec.shares_rows = shares_rows;
  contents_.spec.context_size = contents_.outputs.context_size = static_cast<u32>(plan.context_size);
  contents_.outputs.context_rank = static_cast<u32>(plan.context_rank);
  contents_.needs_plain_collator =
      has_context_ranks() || repeats || (crops(plan) && plan.truncation_keep > 0);
  contents_.spec.host_lengths = options.host_lengths;
  if (options.padding_side == Side::random)
    refuse("padding_side must be right or left; random is for truncation_side");
  if (options.host_lengths && piece_multiple(plan) > 1)
    refuse("with context_size, host_lengths needs the padded layout; cu_seq_lens_q has the lengths");
  if (const auto* name = std::get_if<std::string>(&plan.split_prefix))
    consumed_.insert(&schema.corpus->at(*name, "split_prefix"));
  contents_.outputs.position_offset = options.position_offset;
  // The padding of a shared row is a segment, and so attends to itself already.
  contents_.outputs.attend_fillers = options.attend_fillers && !shares_rows;
  contents_.spec.least_length = contents_.outputs.attend_fillers ? 1 : 0;
}

ColumnId OutputList::read(const ColumnUse& use) {
  std::vector<ColumnUse>& columns = contents_.columns;
  const auto id = static_cast<ColumnId>(std::ranges::find(columns, use) - columns.begin());
  if (id == kMaxColumns)
    refuse("a batch reads at most ", kMaxColumns, " columns; leave some out with select or columns=");
  if (id == columns.size()) columns.push_back(use);
  return id;
}

ColumnId OutputList::consume(const ColumnUse& use) {
  consumed_.insert(use.column);
  return read(use);
}

i64 OutputList::fill_for(const std::string& name, DType dtype, i64 otherwise) {
  filled_.insert(name);
  const auto given = options.pad_values.find(name);
  if (given == options.pad_values.end()) return otherwise;
  return bits_of(given->second, dtype, text("pad_values['", name, "']"));
}

i64 OutputList::id_fill(u32 sequence) {
  const SequenceSchema& own = schema.sequences[sequence];
  return fill_for(own.ids->name, DType::int64, own.is_target ? kNoLabel : options.pad_id);
}

i64 OutputList::label_fill(const std::string& name) { return fill_for(name, DType::int64, kNoLabel); }

i64 OutputList::column_fill(const ColumnData& column) {
  const std::string name = name_in_batch(column);
  const DType dtype = dtype_in_batch(column);
  const bool as_labels = dtype == DType::int64 && (names_labels(name) || is_labels(*schema.corpus, column));
  const i64 usual = dtype == DType::int64 && is_sequence(column) ? options.pad_id : 0;
  return fill_for(column.name, dtype, fill_for(name, dtype, as_labels ? kNoLabel : usual));
}

void OutputList::derive(u32 sequence, std::string_view name, ColumnId column, i64 fill, u8 variant) {
  const SequenceSchema& own = schema.sequences[sequence];
  derive_named(sequence, name == kIds && !own.is_target ? own.ids->name : text(own.prefix, name), column,
               fill, variant);
}

void OutputList::derive_named(u32 sequence, const std::string& name, ColumnId column, i64 fill, u8 variant) {
  derived_.push_back(
      {sequence, name, {.content = Content::derived, .column = column, .variant = variant, .fill = fill}});
}

void OutputList::count_labels(u32 sequence, LabelRule rule, i64 fill) {
  rule.sequence = static_cast<u8>(sequence);
  rule.ignored = fill < 0 ? fill : kNoLabel;
  if (rule.labels != kNoColumn && !may_be_ignored(*contents_.columns[rule.labels].column, fill))
    rule.labels = kNoColumn;
  contents_.labels.push_back(rule);
}

// Tokens' labels are the terms of a loss if there are any. Otherwise examples are, unless their one label is
// ignored.
void OutputList::count_stored_labels() {
  for (u32 i = 0; i < schema.size(); ++i) {
    for (const ColumnData* labels : schema.sequences[i].labels)
      count_labels(i, {.labels = read({labels, i})}, column_fill(*labels));
  }
  if (!contents_.labels.empty()) return;
  std::vector<const ColumnData*> found;
  for (const ColumnData& column : schema.corpus->columns) {
    if (is_labels(*schema.corpus, column)) found.push_back(&column);
  }
  if (found.size() != 1 || found.front()->entry_size() != 1) return;
  if (const i64 fill = column_fill(*found.front()); may_be_ignored(*found.front(), fill))
    count_labels(0, {.per_example = true, .labels = read({found.front(), 0})}, fill);
}

void OutputList::warn_of_suggested_roles() {
  for (const ColumnData& column : schema.corpus->columns) {
    const std::optional<Role> role = suggested_role(column);
    if (!role || consumed_.contains(&column)) continue;
    contents_.warnings.push_back(text("snugbatch: the column '", column.name,
                                      "' is passed on but not applied, so prompts get labels too. To ",
                                      "apply it, give it the role ", name_of(*role),
                                      ", as in corpus.with_roles({\"", column.name, "\": \"", name_of(*role),
                                      "\"}) or the argument roles; the role ",
                                      column.ragged ? "per_token" : "per_example", " ends this warning"));
  }
}

void OutputList::warn_of_unused_roles() {
  if (contents_.labels.empty() || contents_.labels.front().per_example) return;
  for (const ColumnData& column : schema.corpus->columns) {
    if (column.declared != Role::loss_mask && column.declared != Role::prompt_length) continue;
    if (consumed_.contains(&column)) continue;
    contents_.warnings.push_back(text("snugbatch: the column '", column.name, "' has the role ",
                                      name_of(*column.declared),
                                      ", but is passed on and takes no label away. CausalLM applies it, "
                                      "unless its options name another; the role ",
                                      column.ragged ? "per_token" : "per_example", " ends this warning"));
  }
}

ColumnId OutputList::set_special_ids(ColumnId column, const std::vector<i64>& ids) {
  std::vector<u32>& bits = contents_.special_ids;
  for (const i64 id : ids) {
    if (id > contents_.columns[column].column->greatest) continue;
    const auto word = static_cast<std::size_t>(id / 32);
    bits.resize(std::max(bits.size(), word + 1));
    bits[word] |= 1U << (id % 32);
    contents_.indexed_column = column;
  }
  return contents_.indexed_column;
}

void OutputList::set_word_starts(const std::string& name) {
  const ColumnData& column = schema.corpus->at(name, "word_starts");
  const SequenceSchema& sequence = schema.sequences.front();
  if (std::ranges::count(sequence.aligned, &column) == 0 || column.dtype() > DType::int64 ||
      !column.trailing_shape.empty())
    refuse("word_starts names '", name, "', which must be integers or booleans, one for each token of '",
           sequence.ids->name, "'");
  if (column.least < 0 || column.greatest > 1 || (column.count > 0 && column.greatest == 0)) {
    refuse("word_starts names '", name, "', which holds values from ", column.least, " to ", column.greatest,
           ", but must be 1 where a word starts and 0 elsewhere; it is not the tokenizer's word_ids");
  }
  contents_.word_starts = consume({&column, 0});
  contents_.indexed_column = ids(0);
  contents_.special_ids.resize(std::max<std::size_t>(contents_.special_ids.size(), 1));
  contents_.needs_plain_collator = true;
}

void OutputList::warn_of_word_starts() {
  if (schema.corpus->find("word_starts") == nullptr) return;
  contents_.warnings.emplace_back(
      "snugbatch: the column 'word_starts' is passed on but not applied, so single tokens are masked. "
      "Give MaskedLM word_starts=\"word_starts\", or leave the column out with select");
}

void OutputList::require_ids(std::string_view objective, u32 sequence) const {
  const ColumnData& ids = *schema.sequences[sequence].ids;
  if (!has_frames(ids)) return;
  refuse(objective, " predicts token ids, but '", ids.name, "' is ", describe_kind(ids),
         is_integer(ids.dtype()) ? text(" from ", ids.least) : "");
}

Contents OutputList::finish() && {
  const auto count = [&] { return static_cast<u8>(contents_.spec.outputs.size()); };
  if (contents_.labels.empty()) count_stored_labels();
  for (u32 i = 0; i < schema.size(); ++i) {
    const SequenceSchema& sequence = schema.sequences[i];
    OutputRange& range = contents_.outputs.ranges[i];
    contents_.spec.sequences.push_back({.name = sequence.ids->name, .prefix = sequence.prefix});
    // Padding on the left would part a decoder's tokens from its start token.
    range.pad_left = rows_pad_left() && !sequence.feeds_decoder();
    range.first_frames = count();
    add_frames(i);
    range.first = count();
    add_cell_outputs(i);
    range.first_list = count();
    add_lists(i);
    range.end = count();
    contents_.spec.sequences.back().pad_left = range.pad_left;
  }
  for (const auto& [name, value] : options.pad_values) {
    if (!filled_.contains(name)) refuse("pad_values names '", name, "', which is not a column of the batch");
  }
  // Vectors that are aligned with token ids were added before them.
  std::ranges::stable_partition(contents_.spec.named_outputs, [&](std::size_t index) {
    return contents_.spec.outputs[index].name == schema.sequences.front().ids->name;
  });
  warn_of_unused_roles();
  return std::move(contents_);
}

void OutputList::add_frames(u32 index) {
  const SequenceSchema& sequence = schema.sequences[index];
  if (sequence.holds_frames()) add_column(index, *sequence.ids);
  for (const ColumnData* column : sequence.aligned) {
    if (!column->trailing_shape.empty()) add_column(index, *column);
  }
}

void OutputList::add_cell_outputs(u32 index) {
  const SequenceSchema& sequence = schema.sequences[index];
  const auto replaces_ids = [&](const Derived& each) {
    return each.sequence == index && each.name == sequence.ids->name;
  };
  const auto own_ids = std::ranges::find_if(derived_, replaces_ids);
  if (!sequence.holds_frames()) {
    add(index, sequence.ids->name,
        own_ids != derived_.end() ? own_ids->output : Output{.column = ids(index), .fill = id_fill(index)});
  }
  if (!sequence.is_target) {
    if (!shares_rows)
      add(index, sequence.prefix + "attention_mask", mask_output(dtype_of(options.mask_dtype)));
    if (options.position_ids.value_or(shares_rows || rows_pad_left() || has_context_ranks()))
      add(index, sequence.prefix + "position_ids", {Content::positions});
    if (options.seq_idx) add(index, sequence.prefix + "seq_idx", {Content::segment_index, DType::int32});
  }
  for (const Derived& each : derived_) {
    if (each.sequence == index && !replaces_ids(each)) add(index, each.name, each.output);
  }
  for (const ColumnData* column : sequence.aligned) {
    if (!column->trailing_shape.empty()) continue;
    // The loader makes its own mask. A target gets one only if one was stored.
    if (column != sequence.mask || (sequence.is_target && !options.attend_fillers)) {
      add_column(index, *column);
    } else if (sequence.is_target) {
      add(index, column->name, mask_output(dtype_in_batch(*column)));
    }
  }
}

void OutputList::add_lists(u32 index) {
  SequenceSpec& sequence = contents_.spec.sequences.back();
  if (shares_rows) {
    const Content bounds = has_context_ranks() ? Content::bounds_without_gaps : Content::bounds;
    sequence.bounds_output = add(index, sequence.prefix + "cu_seq_lens_q", {bounds, DType::int32});
    add(index, sequence.prefix + "cu_seq_lens_k", {bounds, DType::int32});
    for (const char* name : {"cu_seq_lens_q_padded", "cu_seq_lens_k_padded"}) {
      if (has_context_ranks()) add(index, sequence.prefix + name, {Content::bounds, DType::int32});
    }
  }
  sequence.lengths_output =
      add(index, "", {.content = Content::lengths, .fill = contents_.spec.least_length});
  if (index == 0)
    contents_.spec.example_ids_output = add(0, "", {.content = Content::example_ids, .fill = -1});
  for (const ColumnData& column : schema.corpus->columns) {
    if (column.ragged) continue;
    const bool is_position = role_of(*schema.corpus, column) == Role::position;
    if (index == (is_position ? schema.sequence_indexed_by(column) : 0)) add_column(index, column);
  }
  sequence.tokens_output = sequence.lengths_output;
  const bool has_tails = layout == Layout::packed || layout == Layout::concatenated;
  if (has_tails || contents_.outputs.attend_fillers)
    sequence.tokens_output =
        add_uncounted(index, {has_tails ? Content::segment_tokens : Content::example_tokens, DType::int32});
  if (index == 0 && has_starts_) contents_.spec.starts_output = add_uncounted(0, {Content::starts});
}

// The limit on tensors leaves these out.
std::size_t OutputList::add_uncounted(u32 sequence, const Output& output) {
  --tensors_;
  return add(sequence, "", output);
}

void OutputList::add_column(u32 sequence, const ColumnData& column) {
  if (consumed_.contains(&column)) return;
  const std::string name = name_in_batch(column);
  if (column.entry_size() > kMaxCells)
    refuse("'", name, "' has more than ", kMaxCells, " values for each example");
  const bool is_position = role_of(*schema.corpus, column) == Role::position;
  if (is_position && layout == Layout::concatenated) {
    refuse("'", name,
           "' has the role position, but the concatenated layout cuts examples anywhere; leave it out with "
           "select, or use the packed layout");
  }
  if (is_position && has_context_ranks()) {
    refuse("'", name,
           "' has the role position, but context_size spreads each example over several ranks; leave it out "
           "with select");
  }
  Content content = column.ragged ? Content::tokens : Content::example_values;
  if (column.ragged && (is_sequence(column) || !column.trailing_shape.empty())) {
    if (repeats && names_labels(name))
      refuse("a repeated token has its label once, but '", name,
             "' has vectors, which are repeated whole; give it another name");
    content = Content::frames;
    contents_.has_frames = true;
  } else if (column.ragged && repeats && (names_labels(name) || is_labels(*schema.corpus, column))) {
    if (!is_integer(column.dtype())) {
      refuse("a repeated token has its label once, but '", name, "' holds ", name_of(column.dtype()),
             ", which has no ignore index; give it another name and no role");
    }
    content = Content::new_tokens;
  }
  if (is_position) content = column.ragged ? Content::token_indices : Content::example_indices;
  const std::size_t index =
      add(sequence, name,
          {.content = content,
           .dtype = dtype_in_batch(column),
           .column = read({&column, sequence, is_position ? Meaning::token_index : Meaning::plain}),
           .entry_size = static_cast<u32>(column.entry_size()),
           .fill = column_fill(column)});
  contents_.spec.outputs[index].trailing_shape = column.trailing_shape;
}

// Whether the output shows stored labels, whose -100 must give way to another ignore index.
bool OutputList::must_relabel(const Output& output) const {
  if (output.column == kNoColumn || output.fill >= 0 || output.fill == kNoLabel) return false;
  const ColumnData& column = *contents_.columns[output.column].column;
  return is_integer(column.dtype()) && column.least <= kNoLabel && is_labels(*schema.corpus, column);
}

// An output with an empty name is an attribute of the batch, and not one of its keys.
std::size_t OutputList::add(u32 sequence, const std::string& name, const Output& output) {
  BatchSpec& spec = contents_.spec;
  const std::size_t index = spec.outputs.size();
  if (++tensors_ > kMaxTensors)
    refuse("a batch holds at most ", kMaxTensors, " tensors; leave some columns out with select or columns=");
  if (!name.empty()) {
    if (std::ranges::count(spec.outputs, name, &OutputSpec::name) > 0) {
      refuse("a batch would hold two tensors named '", name, "'", name == "labels" ? " (or 'label')" : "",
             "; rename that column, or leave it out with select or columns=");
    }
    spec.named_outputs.push_back(index);
  }
  spec.outputs.push_back({name, output.dtype, extent_of(output.content), sequence, {}, output.entry_size});
  contents_.outputs.each[index] = output;
  if (must_relabel(output)) contents_.outputs.relabelled |= u64{1} << index;
  contents_.needs_plain_collator |= must_relabel(output) || output.content == Content::token_indices;
  return index;
}

}  // namespace snugbatch::detail

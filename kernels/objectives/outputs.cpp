#include "objectives/outputs.hpp"

#include <algorithm>
#include <utility>

#include "common/errors.hpp"
#include "common/fill.hpp"

namespace snugbatch::detail {
namespace {

DType dtype_of(MaskDtype dtype) {
  constexpr DType kDTypes[] = {DType::boolean, DType::uint8,    DType::int32,  DType::int64,
                               DType::float16, DType::bfloat16, DType::float32};
  return kDTypes[static_cast<std::size_t>(dtype)];
}

Extent extent_of(Content content) {
  if (content < Content::example_values) return Extent::cells;
  return content == Content::bounds ? Extent::bounds : Extent::examples;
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

bool Contents::tokens_have_labels() const { return std::ranges::any_of(labels, &LabelRule::counted); }

OutputList::OutputList(const Schema& of_corpus, const CollateOptions& chosen, bool rows_are_shared)
    : schema(of_corpus), options(chosen), shares_rows(rows_are_shared) {
  require_within("position_offset", options.position_offset, 0, kMaxCells);
  if (options.seq_idx && !shares_rows)
    refuse("seq_idx numbers the segments of a flat or packed layout, but layout is padded");
  if (options.padding_side == Side::left && shares_rows)
    refuse("padding_side is left, but a flat or packed layout pads only its tails");
  contents_.spec.shares_rows = shares_rows;
  contents_.outputs.position_offset = options.position_offset;
  contents_.outputs.pad_left = options.padding_side == Side::left;
}

ColumnId OutputList::read(const ColumnUse& use) {
  std::vector<ColumnUse>& columns = contents_.columns;
  const auto id = static_cast<ColumnId>(std::ranges::find(columns, use) - columns.begin());
  if (id == kMaxColumns)
    refuse("a batch reads at most ", kMaxColumns, " columns; leave some out with select");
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

i64 OutputList::label_fill(u32 sequence) {
  return fill_for(schema.sequences[sequence].prefix + "labels", DType::int64, kNoLabel);
}

void OutputList::derive(u32 sequence, std::string_view name, ColumnId column, i64 fill, u8 variant) {
  derived_.push_back({sequence,
                      text(schema.sequences[sequence].prefix, name),
                      {.content = Content::derived, .column = column, .variant = variant, .fill = fill}});
}

void OutputList::count_labels(u32 sequence, LabelRule rule) {
  rule.counted = true;
  if (rule.labels != kNoColumn) {  // A column that cannot hold -100 need not be read.
    const ColumnData& column = *contents_.columns[rule.labels].column;
    if (!is_integer(column.dtype()) || column.least > kNoLabel) rule.labels = kNoColumn;
  }
  contents_.labels[sequence] = rule;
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

Contents OutputList::finish() && {
  const auto count = [&] { return static_cast<u8>(contents_.spec.outputs.size()); };
  for (u32 i = 0; i < schema.size(); ++i) {
    const SequenceSchema& sequence = schema.sequences[i];
    OutputRange& range = contents_.outputs.ranges[i];
    contents_.spec.sequences.push_back({.name = sequence.ids->name, .prefix = sequence.prefix});
    check_stored_mask(sequence);
    range.first = count();
    add_cell_outputs(i);
    range.first_list = count();
    add_lists(i);
    range.end = count();
  }
  for (const auto& [name, value] : options.pad_values) {
    if (!filled_.contains(name)) refuse("pad_values names '", name, "', which is not a column of the batch");
  }
  return std::move(contents_);
}

void OutputList::check_stored_mask(const SequenceSchema& sequence) {
  const ColumnData* mask = sequence.mask;
  if (mask == nullptr) return;
  if (mask->count > 0 && (mask->dtype() > DType::int64 || mask->least != 1 || mask->greatest != 1)) {
    refuse("the stored '", mask->name,
           "' is not all integer ones, so the examples seem to be padded already; ",
           "store them without padding, or rename that column");
  }
  // The loader makes its own mask, except for a target, whose stored mask therefore goes into the batch.
  if (!sequence.is_target) consumed_.insert(mask);
}

void OutputList::add_cell_outputs(u32 index) {
  const SequenceSchema& sequence = schema.sequences[index];
  const auto replaces_ids = [&](const Derived& each) {
    return each.sequence == index && each.name == sequence.ids->name;
  };
  const auto own_ids = std::ranges::find_if(derived_, replaces_ids);
  add(index, sequence.ids->name,
      own_ids != derived_.end() ? own_ids->output : Output{.column = ids(index), .fill = id_fill(index)});
  if (!sequence.is_target) {
    const DType dtype = dtype_of(options.mask_dtype);
    if (!shares_rows) {
      add(index, sequence.prefix + "attention_mask",
          {.content = Content::mask, .dtype = dtype, .fill = bits_of(1, dtype, "a mask")});
    }
    if (options.position_ids.value_or(shares_rows || options.padding_side == Side::left))
      add(index, sequence.prefix + "position_ids", {Content::positions});
    if (options.seq_idx) add(index, sequence.prefix + "seq_idx", {Content::segment_index, DType::int32});
  }
  for (const Derived& each : derived_) {
    if (each.sequence == index && !replaces_ids(each)) add(index, each.name, each.output);
  }
  for (const ColumnData* column : sequence.aligned) add_column(index, *column);
  if (sequence.labels != nullptr && !consumed_.contains(sequence.labels) &&
      !schema.sequences.back().is_target)
    count_labels(index, {.labels = read({sequence.labels, index})});
}

void OutputList::add_lists(u32 index) {
  SequenceSpec& sequence = contents_.spec.sequences.back();
  if (shares_rows) {
    sequence.bounds_output = add(index, sequence.prefix + "cu_seq_lens_q", {Content::bounds, DType::int32});
    add(index, sequence.prefix + "cu_seq_lens_k", {Content::bounds, DType::int32});
  }
  sequence.lengths_output = add(index, "", {Content::lengths});
  if (index > 0) return;
  contents_.spec.example_ids_output = add(0, "", {.content = Content::example_ids, .fill = -1});
  for (const ColumnData& column : schema.corpus->columns) {
    if (!column.ragged) add_column(0, column);
  }
}

void OutputList::add_column(u32 sequence, const ColumnData& column) {
  if (consumed_.contains(&column)) return;
  const std::string name = name_in_batch(column);
  if (column.entry_size() > kMaxCells)
    refuse("'", name, "' has more than ", kMaxCells, " values for each example");
  const DType dtype = is_integer(column.dtype()) ? DType::int64 : column.dtype();
  const i64 usual = names_labels(name) && dtype == DType::int64 ? kNoLabel : 0;
  const std::size_t index = add(sequence, name,
                                {.content = column.ragged ? Content::tokens : Content::example_values,
                                 .dtype = dtype,
                                 .column = read({&column, sequence}),
                                 .entry_size = static_cast<u32>(column.entry_size()),
                                 .fill = fill_for(column.name, dtype, fill_for(name, dtype, usual))});
  contents_.spec.outputs[index].trailing_shape = column.trailing_shape;
}

// An output with an empty name is an attribute of the batch, and not one of its keys.
std::size_t OutputList::add(u32 sequence, const std::string& name, const Output& output) {
  BatchSpec& spec = contents_.spec;
  const std::size_t index = spec.outputs.size();
  if (index == kMaxOutputs)
    refuse("a batch holds at most ", kMaxOutputs, " tensors; leave some columns out with select");
  if (!name.empty()) {
    if (std::ranges::count(spec.outputs, name, &OutputSpec::name) > 0) {
      refuse("a batch would hold two tensors named '", name, "'", name == "labels" ? " (or 'label')" : "",
             "; rename that column, or leave it out with select");
    }
    spec.named_outputs.push_back(index);
  }
  spec.outputs.push_back({name, output.dtype, extent_of(output.content), sequence, {}, output.entry_size});
  contents_.outputs.each[index] = output;
  return index;
}

}  // namespace snugbatch::detail

// Finds the columns that decide a causal model's labels.
#include "objectives/causal.hpp"

#include <algorithm>

namespace snugbatch::detail {
namespace {

// The stored labels that take the place of the ids, or null.
const ColumnData* stored_labels(const SequenceSchema& sequence) {
  std::vector<const ColumnData*> found = sequence.labels;
  std::erase_if(found, [](const ColumnData* column) { return is_renamed(*column); });
  if (found.empty()) return nullptr;
  const auto usual = std::ranges::find(found, sequence.prefix + "labels", &ColumnData::name);
  if (usual == found.end() && found.size() > 1) {
    refuse("CausalLM predicts one column, but both '", found[0]->name, "' and '", found[1]->name,
           "' have the role labels; rename that one to '", sequence.prefix, "labels'");
  }
  const ColumnData* labels = usual != found.end() ? *usual : found.front();
  if (!is_integer(labels->dtype())) refuse("CausalLM needs '", labels->name, "' to be integers");
  return labels;
}

std::vector<const ColumnData*> loss_masks(const Schema& schema, u32 index, const CausalLM& options) {
  const SequenceSchema& sequence = schema.sequences[index];
  const ColumnData* named = nullptr;
  if (!options.loss_mask.empty()) {
    named = &schema.column_for(index, options.loss_mask, "loss_mask");
    if (std::ranges::count(sequence.aligned, named) == 0 || named->dtype() > DType::int64) {
      refuse("loss_mask names '", named->name,
             "', which must be integers or booleans, one for each token of '", sequence.ids->name, "'");
    }
  }
  std::vector<const ColumnData*> masks = sequence.aligned;
  std::erase_if(masks,
                [&](const ColumnData* each) { return each != named && each->declared != Role::loss_mask; });
  if (masks.size() > kMaxLossMasks) {
    refuse("'", sequence.ids->name, "' has ", masks.size(), " loss masks, above the limit of ", kMaxLossMasks,
           "; multiply some of them beforehand");
  }
  return masks;
}

const ColumnData& named_prompt(const Schema& schema, u32 index, const CausalLM& options) {
  const ColumnData& column =
      schema.column_for(index, options.prompt_length, "prompt_length", /*may_share=*/true);
  if (column.ragged || !column.trailing_shape.empty() || !is_integer(column.dtype()))
    refuse("prompt_length names '", column.name, "', which must be one integer for each example");
  if (column.least < 0) refuse("prompt_length names '", column.name, "', which holds ", column.least);
  return column;
}

// A declared column serves the sequence whose prefix it has. Without one, it serves all that have no other.
const ColumnData* prompt_length(const Schema& schema, u32 index, const CausalLM& options) {
  if (!options.prompt_length.empty()) return &named_prompt(schema, index, options);
  std::vector<const ColumnData*> own;
  std::vector<const ColumnData*> shared;
  for (const ColumnData& column : schema.corpus->columns) {
    if (column.declared != Role::prompt_length) continue;
    // The word itself is no prefix, even beside prompt_input_ids.
    const std::optional<u32> owner =
        schema.sequence_named_in(column.name.substr(0, column.name.rfind("prompt_length")));
    if (!owner || schema.sequences[*owner].prefix.empty()) {
      shared.push_back(&column);
    } else if (owner == index) {
      own.push_back(&column);
    }
  }
  const std::vector<const ColumnData*>& found = own.empty() ? shared : own;
  if (found.size() > 1) {
    refuse("both '", found[0]->name, "' and '", found[1]->name,
           "' have the role prompt_length; leave one out with select or columns=");
  }
  return found.empty() ? nullptr : found.front();
}

}  // namespace

Causal::Causal(const CausalLM& options, OutputList& outputs) {
  const Schema& schema = outputs.schema;
  for (u32 i = 0; i < schema.size(); ++i) {
    // Audio may come beside the text.
    const ColumnData& ids = *schema.sequences[i].ids;
    const bool is_audio = !is_integer(ids.dtype()) || !ids.trailing_shape.empty();
    if (is_audio && !std::ranges::all_of(schema.sequences, &SequenceSchema::holds_frames)) continue;
    outputs.require_ids("CausalLM", i);
    const ColumnData* stored = stored_labels(schema.sequences[i]);
    const std::string name = stored != nullptr ? stored->name : schema.sequences[i].prefix + "labels";
    const i64 fill = outputs.label_fill(name);
    LabelRule& rule = rules[i];
    rule.first = 1;  // Nothing predicts a piece's first token.
    rule.carries = outputs.layout == Layout::concatenated;
    if (stored != nullptr) rule.labels = outputs.consume({stored, i});
    for (const ColumnData* mask : loss_masks(schema, i, options))
      rule.masks[rule.mask_count++] = outputs.consume({mask, i});
    if (const ColumnData* prompt = prompt_length(schema, i, options))
      rule.prompt = outputs.consume({prompt, i, Meaning::leading_tokens});
    outputs.count_labels(i, rule, fill);

    const ColumnId labels = stored != nullptr ? rule.labels : outputs.ids(i);
    outputs.derive_named(i, name, labels, fill, 0);
    if (options.shift || outputs.rows_pad_left() || rule.carries || outputs.has_context_ranks())
      outputs.derive(i, "shift_labels", labels, fill, 1);
  }
  outputs.warn_of_suggested_roles();
}

}  // namespace snugbatch::detail

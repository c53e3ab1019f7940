#include "collate/recipe.hpp"

#include <algorithm>
#include <cmath>
#include <set>
#include <utility>

#include "collate/fill.hpp"
#include "collate/roles.hpp"
#include "common/errors.hpp"
#include "corpus/checks.hpp"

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

std::string output_name(const ColumnData& column) { return column.name == "label" ? "labels" : column.name; }

class RecipeWriter {
 public:
  RecipeWriter(const CorpusData& corpus, const PlanOptions& plan, const CollateOptions& options,
               Runtime& runtime)
      : corpus_(corpus),
        options_(options),
        causal_(std::get_if<CausalLM>(&options.objective)),
        masked_(std::get_if<MaskedLM>(&options.objective)),
        seq2seq_(std::get_if<Seq2Seq>(&options.objective)),
        sequences_(find_sequences(corpus, seq2seq_ != nullptr, runtime)) {
    recipe_.corpus = &corpus;
    spec_.layout = plan.layout;
    CollateTask& task = recipe_.task;
    task.padded = plan.layout == Layout::padded;
    task.pad_left = options.padding_side == Side::left;
    task.position_offset = options.position_offset;
    task.pad_id = options.pad_id;
    task.sequences = limit_sequences(sequences_, plan);
  }

  Recipe write() && {
    check_options();
    if (causal_ != nullptr) prepare_causal();
    if (masked_ != nullptr) prepare_masked();
    if (seq2seq_ != nullptr) recipe_.task.goal = Goal::seq2seq;
    for (current_ = 0; current_ < sequences_.size(); ++current_) add_sequence();
    for (const auto& [name, value] : options_.pad_values) {
      if (!filled_.contains(name))
        refuse("pad_values names '", name, "', which is not a column of the batch");
    }
    for (u32 i = 0; i < sequences_.size(); ++i)
      recipe_.task.sequences.each[i] = recipe_.sequence_in_shard(i, 0);
    recipe_.spec = std::make_shared<const BatchSpec>(std::move(spec_));
    return std::move(recipe_);
  }

 private:
  void check_options() const {
    require_within("position_offset", options_.position_offset, 0, kMaxCells);
    if (recipe_.task.padded) {
      if (options_.seq_idx)
        refuse("seq_idx numbers the segments of a flat or packed layout, but layout is padded");
      return;
    }
    if (recipe_.task.pad_left)
      refuse("padding_side is left, but a flat or packed layout pads only its tails");
    if (seq2seq_ != nullptr) {
      refuse("Seq2Seq needs the padded layout: in a flat or packed one, cross-attention would mix examples");
    }
  }

  void prepare_causal() {
    recipe_.task.goal = Goal::causal;
    for (std::size_t i = 0; i < sequences_.size(); ++i) {
      const std::string& prefix = sequences_[i].prefix;
      SequenceSources& sequence = recipe_.sequence_sources[i];
      if (const ColumnData* labels = corpus_.find(prefix + "labels"); labels != nullptr && labels->ragged) {
        if (!is_integer(labels->dtype())) refuse("CausalLM needs '", labels->name, "' to be integers");
        sequence.labels = consume(*labels);
      }
      if (!causal_->loss_mask.empty()) {
        const ColumnData& mask = corpus_.at(prefix + causal_->loss_mask, "loss_mask");
        if (std::ranges::count(sequences_[i].aligned, &mask) == 0 || mask.dtype() > DType::int64) {
          refuse("loss_mask names '", mask.name,
                 "', which must be integers or booleans, one for each token of '", sequences_[i].ids->name,
                 "'");
        }
        sequence.loss_mask = consume(mask);
      }
      if (!causal_->prompt_length.empty()) sequence.prompt_lengths = consume(prompt_column(prefix));
    }
  }

  [[nodiscard]] const ColumnData& prompt_column(const std::string& prefix) const {
    const ColumnData* own = corpus_.find(prefix + causal_->prompt_length);
    const ColumnData& column = own != nullptr ? *own : corpus_.at(causal_->prompt_length, "prompt_length");
    if (column.ragged || !column.trailing_shape.empty() || !is_integer(column.dtype())) {
      refuse("prompt_length names '", column.name, "', which must be one integer for each example");
    }
    if (column.least < 0) refuse("prompt_length names '", column.name, "', which holds ", column.least);
    return column;
  }

  void prepare_masked() {
    if (sequences_.size() > 1) refuse("MaskedLM needs one sequence, but the corpus has ", sequences_.size());
    const ColumnData& ids = *sequences_.front().ids;
    require_within("MaskedLM's vocab_size", masked_->vocab_size, 1, kMaxStoredLength);
    require_within("MaskedLM's mask_id", masked_->mask_id, 0, masked_->vocab_size - 1);
    if (std::isnan(masked_->probability) || masked_->probability <= 0 || masked_->probability > 1) {
      refuse("MaskedLM's probability is ", masked_->probability, " but must be above 0 and at most 1");
    }
    if (ids.greatest >= masked_->vocab_size) {
      refuse("'", ids.name, "' holds the id ", ids.greatest, " but MaskedLM's vocab_size is ",
             masked_->vocab_size);
    }
    for (const i64 id : masked_->special_ids) {
      require_within("one of MaskedLM's special_ids", id, 0, masked_->vocab_size - 1);
      if (id > ids.greatest) continue;
      const auto word = static_cast<std::size_t>(id / 32);
      recipe_.special_ids.resize(std::max(recipe_.special_ids.size(), word + 1));
      recipe_.special_ids[word] |= 1U << (id % 32);
    }
    if (!recipe_.special_ids.empty()) recipe_.sequence_sources[0].ids = &ids;
    recipe_.task.goal = Goal::masked;
    recipe_.task.masking = {.probability = static_cast<u64>(std::ldexp(masked_->probability, 32)),
                            .mask_id = static_cast<i32>(masked_->mask_id),
                            .vocab_size = static_cast<u32>(masked_->vocab_size)};
  }

  void add_sequence() {
    const SequenceColumns& sequence = sequences_[current_];
    OutputRange& range = recipe_.task.ranges[current_];
    spec_.sequences.push_back({.name = sequence.ids->name});
    range.first = static_cast<u8>(spec_.outputs.size());
    if (sequence.is_target) {
      add_target(sequence);
    } else {
      add_input(sequence);
    }
    for (const ColumnData* column : sequence.aligned) add_column(*column, Content::tokens);
    range.first_listed = static_cast<u8>(spec_.outputs.size());
    add_listed(sequence.prefix);
    range.end = static_cast<u8>(spec_.outputs.size());
  }

  void add_input(const SequenceColumns& sequence) {
    const std::string& prefix = sequence.prefix;
    const ColumnData* ids = sequence.ids;
    add(sequence.ids->name, masked_ != nullptr ? Content::masked_ids : Content::tokens, DType::int64, ids,
        fill_for(sequence.ids->name, DType::int64, options_.pad_id));
    consume_stored_mask(prefix + "attention_mask");
    if (recipe_.task.padded) {
      const DType dtype = dtype_of(options_.mask_dtype);
      add(prefix + "attention_mask", Content::mask, dtype, {}, bits_of(1, dtype, "a mask"));
    }
    if (options_.position_ids.value_or(!recipe_.task.padded || recipe_.task.pad_left)) {
      add(prefix + "position_ids", Content::positions, DType::int64);
    }
    if (options_.seq_idx) add(prefix + "seq_idx", Content::segment_index, DType::int32);
    if (causal_ == nullptr && masked_ == nullptr) return;

    const std::string name = prefix + "labels";
    const i64 fill = fill_for(name, DType::int64, kNoLabel);
    const ColumnData* given = recipe_.sequence_sources[current_].labels;
    const ColumnData* labels = given != nullptr ? given : ids;
    add(name, masked_ != nullptr ? Content::masked_labels : Content::causal_labels, DType::int64, labels,
        fill);
    if (causal_ != nullptr && (causal_->shift || recipe_.task.pad_left)) {
      add(prefix + "shift_labels", Content::shifted_labels, DType::int64, labels, fill);
    }
    count_token_labels(given);
  }

  void add_target(const SequenceColumns& sequence) {
    const ColumnData* labels = sequence.ids;
    const i64 fill = fill_for("labels", DType::int64, kNoLabel);
    add("labels", Content::tokens, DType::int64, labels, fill);
    count_token_labels(labels);
    consume_stored_mask("decoder_attention_mask");
    if (!seq2seq_->decoder_start_id) return;
    require_within("decoder_start_id", *seq2seq_->decoder_start_id, 0, std::numeric_limits<i64>::max());
    recipe_.task.decoder_start_id = *seq2seq_->decoder_start_id;
    add("decoder_input_ids", Content::decoder_ids, DType::int64, labels, fill);
  }

  void add_listed(const std::string& prefix) {
    if (!recipe_.task.padded) {
      spec_.sequences.back().bounds_output = add(prefix + "cu_seq_lens_q", Content::bounds, DType::int32);
      add(prefix + "cu_seq_lens_k", Content::bounds, DType::int32);
    }
    spec_.sequences.back().lengths_output = add("", Content::lengths, DType::int64);
    if (current_ > 0) return;
    spec_.example_ids_output = add("", Content::example_ids, DType::int64, {}, -1);
    for (const ColumnData& column : corpus_.columns) {
      if (!column.ragged) add_column(column, Content::example_values);
    }
  }

  void add_column(const ColumnData& column, Content content) {
    if (consumed_.contains(&column)) return;
    const std::string name = output_name(column);
    const DType dtype = is_integer(column.dtype()) ? DType::int64 : column.dtype();
    const bool is_labels = name == "labels" || name.ends_with("_labels");
    const i64 usual = is_labels && dtype == DType::int64 ? kNoLabel : 0;
    const i64 fill = fill_for(column.name, dtype, name == column.name ? usual : fill_for(name, dtype, usual));
    add(name, content, dtype, &column, fill, column.trailing_shape);
    if (column.ragged && name == sequences_[current_].prefix + "labels" && seq2seq_ == nullptr) {
      count_token_labels(&column);
    }
  }

  // An empty name keeps an output out of the batch's mapping.
  std::size_t add(const std::string& name, Content content, DType dtype, const ColumnData* column = nullptr,
                  i64 fill = 0, const std::vector<i64>& trailing_shape = {}) {
    const std::size_t index = spec_.outputs.size();
    if (index == kMaxOutputs) {
      refuse("a batch holds at most ", kMaxOutputs, " tensors; leave some columns out with select");
    }
    if (!name.empty()) {
      if (std::ranges::count(spec_.outputs, name, &OutputSpec::name) > 0) {
        refuse("a batch would hold two tensors named '", name, "'", name == "labels" ? " (or 'label')" : "",
               "; rename that column, or leave it out with select");
      }
      spec_.named_outputs.push_back(index);
    }
    i64 entry_size = 1;
    for (const i64 size : trailing_shape)
      entry_size = std::min(entry_size * std::min(size, kMaxCells + 1), kMaxCells + 1);
    if (entry_size > kMaxCells) refuse("'", name, "' has more than ", kMaxCells, " values for each example");
    spec_.outputs.push_back({name, dtype, extent_of(content), current_, trailing_shape, entry_size});
    const Values source = column != nullptr ? values_of(*column) : Values{};
    recipe_.output_sources[index] = column;
    recipe_.task.outputs[index] = {source.data, nullptr,      fill, static_cast<u32>(entry_size),
                                   content,     source.dtype, dtype};
    return index;
  }

  void count_token_labels(const ColumnData* labels) {
    const bool may_ignore = labels != nullptr && is_integer(labels->dtype()) && labels->least <= kNoLabel;
    recipe_.sequence_sources[current_].labels = may_ignore ? labels : nullptr;
    recipe_.labelled_sequences |= 1U << current_;
    recipe_.labels = Labels::per_token;
  }

  i64 fill_for(const std::string& name, DType dtype, i64 otherwise) {
    filled_.insert(name);
    const auto given = options_.pad_values.find(name);
    if (given == options_.pad_values.end()) return otherwise;
    return bits_of(given->second, dtype, text("pad_values['", name, "']"));
  }

  const ColumnData* consume(const ColumnData& column) {
    consumed_.insert(&column);
    return &column;
  }

  void consume_stored_mask(const std::string& name) {
    const ColumnData* mask = corpus_.find(name);
    if (mask == nullptr || !mask->ragged) return;
    if (mask->count > 0 && (mask->dtype() > DType::int64 || mask->least != 1 || mask->greatest != 1)) {
      refuse("the stored '", name,
             "' is not all integer ones, so the examples seem to be padded already; store them ",
             "without padding, or rename that column");
    }
    // The target gets no mask of ours, so its stored one passes through.
    if (!sequences_[current_].is_target) consume(*mask);
  }

  const CorpusData& corpus_;
  const CollateOptions& options_;
  const CausalLM* causal_;
  const MaskedLM* masked_;
  const Seq2Seq* seq2seq_;
  std::vector<SequenceColumns> sequences_;
  std::size_t current_ = 0;
  std::set<const ColumnData*> consumed_;
  std::set<std::string> filled_;
  BatchSpec spec_;
  Recipe recipe_;
};

}  // namespace

Recipe make_recipe(const CorpusData& corpus, const PlanOptions& plan, const CollateOptions& collate,
                   Runtime& runtime) {
  return RecipeWriter(corpus, plan, collate, runtime).write();
}

std::vector<ColumnUse> Recipe::columns_read() const {
  std::vector<ColumnUse> uses;
  const auto add = [&](ColumnUse use) {
    if (use.column != nullptr && std::ranges::count(uses, use.column, &ColumnUse::column) == 0)
      uses.push_back(use);
  };
  for (std::size_t i = 0; i < spec->outputs.size(); ++i)
    add({output_sources[i], static_cast<u32>(spec->outputs[i].sequence), spec->outputs[i].entry_size});
  for (u32 i = 0; i < task.sequences.count; ++i) add({sequence_sources[i].loss_mask, i});
  return uses;
}

Sequence Recipe::sequence_in_shard(u32 sequence, std::size_t shard) const {
  const auto values = [&](const ColumnData* column) {
    return column != nullptr ? values_of(*column, shard) : Values{};
  };
  const SequenceSources& sources = sequence_sources[sequence];
  Sequence result = task.sequences.each[sequence];
  result.ids = values(sources.ids);
  result.labels = values(sources.labels);
  result.loss_mask = values(sources.loss_mask);
  result.prompt_lengths = values(sources.prompt_lengths);
  return result;
}

std::size_t BatchSpec::sequence_named(std::string_view name) const {
  if (name.empty()) return 0;
  const auto found = std::ranges::find(sequences, name, &SequenceSpec::name);
  if (found == sequences.end()) {
    throw std::out_of_range(
        text("snugbatch: '", name, "' is not a sequence; the batch has ", list_names(sequences)));
  }
  return static_cast<std::size_t>(found - sequences.begin());
}

}  // namespace snugbatch::detail

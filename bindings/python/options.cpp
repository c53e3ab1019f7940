#include "python/options.hpp"

#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <stdexcept>

#include "python/runtime.hpp"

namespace snugbatch::python {
namespace {

template <class T>
constexpr const char* kWanted = "a 64-bit integer";
template <>
constexpr const char* kWanted<std::uint64_t> = "an integer from 0 to 2**64 - 1";
template <>
constexpr const char* kWanted<bool> = "True or False";
template <>
constexpr const char* kWanted<double> = "a number";
template <>
constexpr const char* kWanted<std::string> = "a column's name";
template <>
constexpr const char* kWanted<std::vector<std::int64_t>> = "a list of integers";
template <>
constexpr const char* kWanted<std::pair<std::int64_t, std::int64_t>> = "two integers, low and high";
template <>
constexpr const char* kWanted<std::variant<std::int64_t, std::string>> = "an integer or a column's name";
template <>
constexpr const char* kWanted<std::map<std::string, std::int64_t>> = "a dict from names to integers";
template <>
constexpr const char* kWanted<std::map<std::string, double>> = "a dict from names to numbers";

std::string complaint(const char* name, nb::handle value, const std::string& wanted) {
  const nb::str shown(nb::module_::import_("reprlib").attr("repr")(value));
  return std::string("snugbatch: ") + name + " is " + shown.c_str() + " but must be " + wanted;
}

class Keywords {
 public:
  // Asking the dict itself would make a Python string of each name.
  explicit Keywords(const nb::dict& keywords) {
    for (const auto& [name, value] : keywords)
      keywords_.emplace_back(nb::cast<std::string>(name), nb::borrow(value));
  }

  // Invalid if it is missing.
  [[nodiscard]] nb::object find(std::string_view name) const {
    const auto found = std::ranges::find(keywords_, name, &Keyword::first);
    return found == keywords_.end() ? nb::object() : found->second;
  }

  [[nodiscard]] bool is_set(const char* name) const { return find(name).is_valid() && !find(name).is_none(); }

  template <class T>
  void read(const char* name, T& field) const {
    const nb::object value = find(name);
    if (value.is_valid() && !nb::try_cast(value, field))
      throw nb::type_error(complaint(name, value, kWanted<T>).c_str());
  }

  template <class T>
  void read(const char* name, std::optional<T>& field) const {
    if (is_set(name)) read(name, field.emplace());
  }

  // For a field that is unset when it is empty.
  template <class T>
  void read_if_set(const char* name, T& field) const {
    if (is_set(name)) read(name, field);
  }

  // One value for all sequences, or a dict.
  template <class T>
  void read(const char* name, T& for_all, std::map<std::string, std::int64_t>& by_sequence) const {
    if (is_set(name) && nb::hasattr(find(name), "keys"))
      read(name, by_sequence);
    else
      read(name, for_all);
  }

  // `words` are in the order of the enumerators.
  template <class Enum>
  void choose(const char* name, Enum& field, std::initializer_list<std::string> words) const {
    const nb::object value = find(name);
    if (!value.is_valid()) return;
    if (const auto* found = std::ranges::find(words, nb::str(value).c_str()); found != words.end()) {
      field = static_cast<Enum>(found - words.begin());
      return;
    }
    std::string list;
    for (const std::string& word : words) list += (list.empty() ? "one of " : ", ") + word;
    throw std::invalid_argument(complaint(name, value, list));
  }

 private:
  using Keyword = std::pair<std::string, nb::object>;

  std::vector<Keyword> keywords_;
};

std::vector<std::int64_t> copy_indices(nb::handle array) {
  const detail::RawArray raw = raw_array(array);
  const auto* first = static_cast<const std::int64_t*>(raw.memory.data);
  return {first, first + raw.shape.front()};
}

Objective read_objective(const nb::object& objective) {
  const nb::module_ objectives = nb::module_::import_("snugbatch._objectives");
  const auto is = [&](const char* name) { return nb::isinstance(objective, objectives.attr(name)); };
  const auto fields = [&] { return Keywords(nb::cast<nb::dict>(objective.attr("__dict__"))); };
  if (is("CausalLM")) {
    CausalLM causal;
    fields().read("shift", causal.shift);
    fields().read_if_set("loss_mask", causal.loss_mask);
    fields().read_if_set("prompt_length", causal.prompt_length);
    return causal;
  }
  if (is("MaskedLM")) {
    MaskedLM masked;
    fields().read("mask_id", masked.mask_id);
    fields().read("vocab_size", masked.vocab_size);
    fields().read("special_ids", masked.special_ids);
    fields().read("probability", masked.probability);
    fields().read_if_set("word_starts", masked.word_starts);
    fields().read("random_ids", masked.random_ids);
    return masked;
  }
  if (is("SpanCorruption")) {
    SpanCorruption spans;
    fields().read("first_sentinel_id", spans.first_sentinel_id);
    fields().read("eos_id", spans.eos_id);
    fields().read("density", spans.density);
    fields().read("mean_span", spans.mean_span);
    fields().read("num_sentinels", spans.num_sentinels);
    return spans;
  }
  if (is("Seq2Seq")) {
    Seq2Seq seq2seq;
    fields().read("decoder_start_id", seq2seq.decoder_start_id);
    return seq2seq;
  }
  throw nb::type_error(
      complaint("objective", objective, "CausalLM(), MaskedLM(...), Seq2Seq() or SpanCorruption(...)")
          .c_str());
}

}  // namespace

Weights read_weights(nb::handle given) {
  Weights weights;
  // An empty dict would pass for no mix at all.
  if (!nb::try_cast(given, weights) || weights.empty())
    throw nb::type_error(complaint("weights", given, "a dict with a number for each source's name").c_str());
  return weights;
}

PlanOptions plan_options(const nb::dict& keywords) {
  const Keywords given(keywords);
  PlanOptions plan;
  if (given.is_set("indices")) plan.indices = copy_indices(given.find("indices"));
  if (given.is_set("weights")) plan.weights = read_weights(given.find("weights"));
  given.choose("weigh_by", plan.weigh_by, {"tokens", "labels", "examples"});
  given.read("epoch_size", plan.epoch_size);
  given.read("batch_size", plan.batch_size);
  given.read("max_tokens", plan.max_tokens, plan.max_tokens_by_sequence);
  given.read("quadratic_length", plan.quadratic_length);
  given.read("batch_size_multiple_of", plan.batch_size_multiple_of);
  given.read("group_by_length", plan.group_by_length);
  given.read("noise", plan.noise);
  given.read("sort_window", plan.sort_window);
  given.read("shuffle", plan.shuffle);
  given.read("seed", plan.seed);
  given.read("largest_first", plan.largest_first);
  given.read("drop_last", plan.drop_last);
  given.read("max_length", plan.max_length.all, plan.max_length.by_sequence);
  given.choose("overlong", plan.overlong, {"error", "truncate", "split", "drop"});
  given.choose("truncation_side", plan.truncation_side, {"right", "left", "random"});
  given.read("truncation_keep", plan.truncation_keep);
  given.read("split_overlap", plan.split_overlap);
  given.read("split_prefix", plan.split_prefix);
  given.read("split_suffix", plan.split_suffix);
  given.read_if_set("buckets", plan.buckets);
  given.read("num_buckets", plan.num_buckets);
  given.read_if_set("bucket_batch_sizes", plan.bucket_batch_sizes);
  given.read("pad_to_bucket", plan.pad_to_bucket);
  given.read("fixed_shapes", plan.fixed_shapes);
  given.read("short_segments", plan.short_segments);
  given.read("pad_to_multiple_of", plan.pad_to_multiple_of, plan.pad_to_multiple_of_by_sequence);
  given.choose("layout", plan.layout, {"padded", "flat", "packed", "concatenated"});
  given.read("max_examples_per_row", plan.max_examples_per_row);
  given.read("rank", plan.rank);
  given.read("world_size", plan.world_size);
  given.read("accumulation", plan.accumulation);
  given.read("attention_break_even", plan.attention_break_even);
  given.read_if_set("context_rank", plan.context_rank);
  given.read("context_size", plan.context_size);
  given.read("same_every_epoch", plan.same_every_epoch);
  return plan;
}

CollateOptions collate_options(const nb::dict& keywords) {
  const Keywords given(keywords);
  CollateOptions collate;
  given.read("pad_id", collate.pad_id);
  given.read_if_set("pad_values", collate.pad_values);
  given.choose("padding_side", collate.padding_side, {"right", "left"});
  given.choose("mask_dtype", collate.mask_dtype,
               {"torch.bool", "torch.uint8", "torch.int32", "torch.int64", "torch.float16", "torch.bfloat16",
                "torch.float32"});
  given.read("position_ids", collate.position_ids);
  given.read("position_offset", collate.position_offset);
  given.read("seq_idx", collate.seq_idx);
  given.read("attend_fillers", collate.attend_fillers);
  given.read("host_lengths", collate.host_lengths);
  if (given.is_set("objective")) collate.objective = read_objective(given.find("objective"));
  return collate;
}

detail::MicroOptions micro_options(const nb::dict& keywords) {
  const Keywords given(keywords);
  detail::MicroOptions options{.plan = plan_options(keywords), .has_seed = given.is_set("seed")};
  options.attention_break_even = std::exchange(options.plan.attention_break_even, std::nullopt);
  given.read("min_batches", options.min_batches);
  return options;
}

BlockMaskOptions block_mask_options(const nb::dict& keywords) {
  const Keywords given(keywords);
  BlockMaskOptions options;
  given.read("causal", options.causal);
  given.read("block_size", options.block_size);
  given.read("sliding_window", options.sliding_window);
  return options;
}

std::optional<std::int64_t> optional_integer(const nb::dict& keywords, const char* name) {
  std::optional<std::int64_t> number;
  Keywords(keywords).read(name, number);
  return number;
}

}  // namespace snugbatch::python

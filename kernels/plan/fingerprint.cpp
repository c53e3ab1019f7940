// Saved states hold these words, so they must never change.
#include "plan/fingerprint.hpp"

#include <algorithm>
#include <array>
#include <charconv>

#include "common/errors.hpp"
#include "plan/check_options.hpp"

namespace snugbatch::detail {
namespace {

constexpr std::string_view kUnset = "unset";

// Unlike a stream, this ignores the locale, and gives a double the shortest digits that tell it apart.
template <class Number, class... Format>
std::string digits(Number value, Format... format) {
  std::array<char, 32> buffer{};
  return {buffer.data(), std::to_chars(buffer.data(), buffer.data() + buffer.size(), value, format...).ptr};
}

template <class Number>
std::string hash_of(const std::vector<Number>& numbers) {
  return digits(checksum(numbers), 16);
}

std::string list(const std::vector<i64>& numbers) {
  std::string words;
  for (const i64 number : numbers) words += (words.empty() ? "" : " ") + digits(number);
  return words;
}

std::string describe(const ColumnData* column) {
  if (column == nullptr) return std::string(kUnset);
  return digits(column->count) + " values with checksum " +
         hash_of<u64>({column->values_checksum.plain, column->values_checksum.weighted,
                       column->offsets_checksum.plain, column->offsets_checksum.weighted});
}

std::string describe_label_rules(const Contents& contents) {
  const auto name = [&](ColumnId id) { return id == kNoColumn ? "none" : contents.columns[id].column->name; };
  std::string words;
  for (const LabelRule& rule : contents.labels) {
    words +=
        text(", of ", contents.spec.sequences[rule.sequence].name, " from position ", int{rule.first},
             " (prompt ", name(rule.prompt), ", stored ", name(rule.labels), ", ignoring ", rule.ignored);
    for (const ColumnId mask : std::span(rule.masks).first(rule.mask_count)) words += ", mask " + name(mask);
    words += ")";
  }
  return words;
}

// Options at their defaults are left out, so that a later release can add one and still accept saved states.
class FingerprintWriter {
 public:
  Fingerprint entries;

  void add(const std::string& name, bool present, const std::string& value = "true") {
    if (present) entries[name] = value;
  }
  void add_number(const std::string& name, std::optional<i64> value, i64 usual = 0) {
    add(name, value.value_or(usual) != usual, digits(value.value_or(usual)));
  }

  void add_pieces(const Collator& collator, const PlanOptions& o) {
    add("examples", true, digits(collator.corpus->size));
    for (const ColumnData& column : collator.corpus->columns)
      add("column " + column.name, true, describe(&column));
    add("sequences", true, list_names(collator.contents->spec.sequences));
    if (o.indices)
      add("indices", true, digits(o.indices->size()) + " entries with checksum " + hash_of(*o.indices));
    for (u32 i = 0; i < collator.schema.stored_size(); ++i) {
      add_number("max_length of " + collator.contents->spec.sequences[i].name,
                 collator.sources.sequences.each[i].limit, kMaxStoredLength);
    }
    constexpr std::array kOverlong = {"error", "truncate", "split", "drop"};
    add("overlong", o.overlong != Overlong::error, kOverlong[static_cast<std::size_t>(o.overlong)]);
    add("truncation_side", o.truncation_side != Side::right, crops(o) ? "random" : "left");
    add_number("split_overlap", o.split_overlap);
    add_number("split_suffix", o.split_suffix);
    if (const auto* name = std::get_if<std::string>(&o.split_prefix)) add("split_prefix", true, *name);
    if (const i64* prefix = std::get_if<i64>(&o.split_prefix)) add_number("split_prefix", *prefix);
    const Corruption& corruption = collator.contents->corruption;
    add("span corruption", corruption.any(),
        text("of density ", corruption.density, " and mean_span ", corruption.mean_span));
    add_number("truncation_keep", o.truncation_keep);
  }

  void add_sources(const CorpusData& corpus, const PlanOptions& o) {
    std::vector<i64> numbers;
    for (const auto& [name, size] : corpus.sources) {
      for (const char letter : name) numbers.push_back(static_cast<u8>(letter));
      numbers.push_back(-1 - size);
    }
    constexpr std::size_t kNamed = 5;
    std::string names = list_names(std::span(corpus.sources).first(std::min(corpus.sources.size(), kNamed)));
    std::ranges::replace_if(names, [](char letter) { return letter == '\t' || letter == '\n'; }, ' ');
    add("sources", true,
        text(corpus.sources.size(), " (", names, corpus.sources.size() > kNamed ? ", ..." : "",
             ") with checksum ", hash_of(numbers)));
    add("weigh_by", true, std::string(name_of(o.weigh_by)));
  }

  [[nodiscard]] std::string as_key(std::string key) const {
    for (const auto& [name, value] : entries) key += text("; ", name, ": ", value);
    return key;
  }
};

}  // namespace

Fingerprint make_fingerprint(const Collator& collator, const PlanOptions& o) {
  FingerprintWriter writer;
  writer.add_pieces(collator, o);
  writer.add_number("batch_size", o.batch_size);
  writer.add_number("max_tokens", o.max_tokens);
  writer.add_number("quadratic_length", o.quadratic_length);
  writer.add_number("batch_size_multiple_of", o.batch_size_multiple_of, 1);
  writer.add("group_by_length", true, *o.group_by_length ? "true" : "false");
  writer.add("noise", *o.group_by_length, digits(o.noise));
  writer.add_number("sort_window", o.sort_window);
  writer.add("shuffle", true, o.shuffle ? "true" : "false");
  writer.add("seed", true, digits(o.seed));
  writer.add("largest_first", o.largest_first);
  writer.add("drop_last", o.drop_last);
  writer.add("buckets", !o.buckets.empty(), list(o.buckets));
  writer.add_number("num_buckets", o.num_buckets);
  writer.add("bucket_batch_sizes", !o.bucket_batch_sizes.empty(), list(o.bucket_batch_sizes));
  writer.add("pad_to_bucket", o.pad_to_bucket);
  writer.add("fixed_shapes", o.fixed_shapes);
  writer.add_number("pad_to_multiple_of", o.pad_to_multiple_of, 1);
  constexpr std::array kLayouts = {"padded", "flat", "packed", "concatenated"};
  writer.add("layout", true, kLayouts[static_cast<std::size_t>(o.layout)]);
  if (cuts_afresh(o)) writer.add_number("max_length", only_max_length(o));
  writer.add_number("max_examples_per_row", o.max_examples_per_row);
  writer.add("same_every_epoch", o.same_every_epoch);
  if (is_mix(o)) writer.add_sources(*collator.corpus, o);
  if (const Contents& contents = *collator.contents; o.weigh_by == WeighBy::labels)
    writer.add(
        "labels to weigh", true,
        "those beside the special ids " + hash_of(contents.special_ids) + describe_label_rules(contents));
  writer.add_number("epoch_size", o.epoch_size);
  for (const auto& [name, cells] : o.max_tokens_by_sequence)
    writer.add_number("max_tokens of " + name, cells);
  for (const auto& [name, multiple] : o.pad_to_multiple_of_by_sequence)
    writer.add_number("pad_to_multiple_of of " + name, multiple);
  writer.add("short_segments", o.short_segments);
  writer.add_number("attention_break_even", o.attention_break_even);
  writer.add_number("context_size", o.context_size, 1);
  return writer.entries;
}

std::string value_in(const Fingerprint& entries, const std::string& name) {
  return entries.contains(name) ? entries.at(name) : std::string(kUnset);
}

void require_same(const Fingerprint& saved, const Fingerprint& own, std::string_view advice) {
  if (saved == own) return;
  Fingerprint both = saved;
  both.insert(own.begin(), own.end());
  std::string differences;
  for (const auto& [name, ignored] : both) {
    if (value_in(saved, name) == value_in(own, name)) continue;
    differences += text("; ", name, " was ", value_in(saved, name), " and is ", value_in(own, name));
  }
  refuse("this state is from another corpus or plan", differences, advice);
}

std::string describe_labels(const Collator& collator) {
  const Contents& contents = *collator.contents;
  std::string words =
      text("objective ", collator.objective.index(), " with special ids ", hash_of(contents.special_ids));
  const auto add_draws = [&]<class Objective>(const Objective& objective) {
    if constexpr (DrawsLabels<Objective>)
      words += text(", drawing ", objective.drawn_labels(0, 1'000'000), " in a million");
    if constexpr (std::is_same_v<Objective, Masked>)
      words += objective.whole_words ? text(", of ", objective.chosen_words(0, 1'000'000), " words") : "";
  };
  std::visit(add_draws, collator.objective);
  return words + describe_label_rules(contents);
}

std::string label_counts_key(const Collator& collator, const PlanOptions& options) {
  FingerprintWriter writer;
  writer.add_pieces(collator, options);
  return writer.as_key("labels for " + describe_labels(collator));
}

std::string census_key(const Collator& collator, const PlanOptions& options) {
  FingerprintWriter writer;
  writer.add_pieces(collator, options);
  writer.add_sources(*collator.corpus, options);
  writer.add_number("num_buckets", options.num_buckets);
  writer.add_number("pad_to_multiple_of", greatest_multiple(options), 1);
  if (cuts_afresh(options)) writer.add_number("max_length", only_max_length(options));
  writer.add_number("the multiple of pieces", piece_multiple(options), 1);
  return writer.as_key("census of a mix for " + describe_labels(collator));
}

}  // namespace snugbatch::detail

#include "mix/members.hpp"

#include <cstring>
#include <map>
#include <unordered_set>

namespace snugbatch::detail {
namespace {

// How many parts follow the first, and the last one's length.
std::pair<u32, u32> later_parts(const HostLengths& lengths, u32 example) {
  const u32 stored = lengths.stored(example);
  if (stored <= lengths.limit()) return {0, stored};
  const u32 step = lengths.repeats().step(example, lengths.limit());
  const u32 parts = divide_up(stored - lengths.limit(), step);
  return {parts, stored - (parts * step)};
}

// Examples with equal signatures give pieces of the same sizes, and are alike in being overlong.
u64 signature(const HostLengths& lengths, u32 example, const PlanOptions& options) {
  u64 hash = 0;
  for (u32 i = 0; i < lengths.sequences().size(); ++i) {
    const u32 stored = lengths.stored(example, i);
    const u32 limit = cuts_afresh(options) ? static_cast<u32>(only_max_length(options)) : lengths.limit(i);
    const u32 last_part =
        options.overlong == Overlong::split && stored > limit ? later_parts(lengths, example).second : 0;
    if (stored > limit && lengths.repeats().added(example) >= limit) return kNone;  // It will be refused.
    hash = draw(hash, stored <= limit ? stored : u64{limit} + 1 + last_part);
  }
  return hash;
}

// Counts the pieces of an example that is not dropped.
void add_sizes(const HostLengths& lengths, u32 example, bool split, std::map<u32, i64>& counts) {
  u32 size = 0;
  for (u32 i = 0; i < lengths.sequences().size(); ++i)
    size = greater(size, lesser(lengths.stored(example, i), lengths.limit(i)));
  const auto count = [&](u32 tokens, u32 pieces) {
    const Corruption& corruption = lengths.corruption();
    counts[corruption.any() ? greater(corruption.length(0, tokens), corruption.length(1, tokens)) : tokens] +=
        pieces;
  };
  const auto [parts, last] = split ? later_parts(lengths, example) : std::pair{0U, size};
  if (parts > 0) count(size, parts);
  count(last, 1);
}

// Scaled down if there are more pieces than a histogram can count.
std::vector<i64> choose_widths(const std::map<u32, i64>& counts, const PlanOptions& options) {
  if (!options.num_buckets || counts.empty()) return {};
  i64 total = 0;
  std::map<u32, i64> with_gaps;
  for (const auto& [size, count] : counts) {
    total += count;
    with_gaps[with_gap(size, piece_multiple(options))] += count;
  }
  Histogram histogram;
  u32 start = 0;
  for (const auto& [size, count] : with_gaps) {
    histogram.push_back({size, start, static_cast<u32>(divide_up(count, divide_up(total, kMaxExamples)))});
    start += histogram.back().count;
  }
  return optimal_widths(histogram, *options.num_buckets, greatest_multiple(options));
}

Census scan(const Members& members, const PlanOptions& options) {
  const HostLengths& lengths = members.lengths();
  const bool split = options.overlong == Overlong::split;
  Census census{.sizes = {.mean = kNone}};
  std::unordered_set<u64> seen;
  std::map<u32, i64> counts;
  for (u32 source = 0; source < members.sources(); ++source) {
    i64& total = census.totals.emplace_back();
    i64 tokens = 0;
    i64 pieces = 0;
    for (u32 i = 0; i < members.count(source); ++i) {
      const Piece whole = lengths.whole(members.example(source, i));
      if (lengths.is_dropped(whole)) continue;
      const i64 amount = members.amount(whole);
      total += amount;
      census.largest_amount = greater(census.largest_amount, amount);
      tokens += lengths.kept_tokens(whole);
      pieces += split && whole.length > lengths.limit() ? divide_up(whole.length, lengths.limit()) : 1;
      const bool fresh = seen.insert(signature(lengths, whole.example, options)).second;
      if (fresh) census.specimens.push_back(whole.example);
      if (fresh || options.num_buckets) add_sizes(lengths, whole.example, split, counts);
    }
    if (pieces > 0)
      census.sizes.mean = static_cast<u32>(std::clamp<i64>(tokens / pieces, 1, census.sizes.mean));
  }
  if (!counts.empty()) census.shortest = counts.begin()->first;
  census.sizes.widths = choose_widths(counts, options);
  return census;
}

// The shortest and the mean size, the largest amount, the number of widths, and then the totals, the widths
// and the specimens.
std::vector<i64> flatten(const Census& census) {
  std::vector<i64> numbers{census.shortest, census.sizes.mean, census.largest_amount,
                           std::ssize(census.sizes.widths)};
  for (const auto* part : {&census.totals, &census.sizes.widths, &census.specimens})
    numbers.insert(numbers.end(), part->begin(), part->end());
  return numbers;
}

Census parse(std::span<const std::byte> bytes, u32 sources) {
  std::vector<i64> numbers(bytes.size() / sizeof(i64));
  std::memcpy(numbers.data(), bytes.data(), bytes.size());
  const auto widths = numbers.begin() + 4 + sources;
  const auto specimens = widths + numbers[3];
  return {{numbers.begin() + 4, widths},
          {specimens, numbers.end()},
          {{widths, specimens}, static_cast<u32>(numbers[1])},
          static_cast<u32>(numbers[0]),
          numbers[2]};
}

}  // namespace

Members::Members(const Collator& collator, const PlanOptions& options, Runtime& home)
    : lengths_(collator, options, home), unit_(options.weigh_by), starts_{0} {
  const CorpusData& corpus = *collator.corpus;
  for (const NamedSource& source : corpus.sources)
    starts_.push_back(starts_.back() + static_cast<u32>(source.size));
  if (corpus.sources.empty()) starts_.push_back(static_cast<u32>(corpus.size));
  if (options.indices) {
    const auto source_of = [starts = starts_](u32 example) {
      return static_cast<u32>(std::ranges::upper_bound(starts, example) - starts.begin() - 1);
    };
    chosen_.assign(options.indices->begin(), options.indices->end());
    std::ranges::stable_sort(chosen_, {}, std::cref(source_of));
    for (u32 i = 0; i < starts_.size(); ++i)
      starts_[i] =
          static_cast<u32>(std::ranges::lower_bound(chosen_, i, {}, std::cref(source_of)) - chosen_.begin());
  }
  if (unit_ != WeighBy::labels) return;
  if (collator.contents->labels.empty())
    refuse("weigh_by is labels, but no token has a label; set an objective, or weigh by tokens or examples");
  labels_ = backend_for(home).count_example_labels(home, collator, options);
}

Census take_census(const Members& members, const Collator& collator, const PlanOptions& options) {
  const ScanCache* cache = collator.corpus->cache.get();
  if (cache == nullptr) return scan(members, options);
  const std::string key = census_key(collator, options);
  if (const auto found = cache->find(key)) return parse(*found, members.sources());
  Census census = scan(members, options);
  const std::vector<i64> numbers = flatten(census);
  cache->store(key, std::as_bytes(std::span(numbers)));
  return census;
}

}  // namespace snugbatch::detail

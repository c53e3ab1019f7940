// Says, in words that an error can quote, what a plan depends on.
#pragma once

#include <map>
#include <string>

#include "collate/collator.hpp"

namespace snugbatch::detail {

using Fingerprint = std::map<std::string, std::string>;

// `options` are from `resolve_options`. Leaves out what a resumed job may change: the rank, the world size,
// the accumulation and the device.
Fingerprint make_fingerprint(const Collator& collator, const PlanOptions& o);

template <class Number>
u64 checksum(const std::vector<Number>& numbers) {
  u64 hash = 0;
  for (const Number number : numbers) hash = draw(hash, static_cast<u64>(number));
  return hash;
}

// "unset" if there is no such entry.
std::string value_in(const Fingerprint& entries, const std::string& name);

// Throws std::invalid_argument, naming each entry that differs.
void require_same(const Fingerprint& saved, const Fingerprint& own, std::string_view advice = {});

// The rules by which labels are counted, in words.
std::string describe_labels(const Collator& collator);

// All that the label counts of pieces depend on.
std::string label_counts_key(const Collator& collator, const PlanOptions& options);

// Likewise for a mix's census.
std::string census_key(const Collator& collator, const PlanOptions& options);

}  // namespace snugbatch::detail

#pragma once

#include "runs/jobs.hpp"

namespace snugbatch::test {

/// Sources with the same kind of lengths.
struct Sources {
  explicit Sources(const Ints& sizes, Int longest = 60)
      : lengths(skewed_lengths(sum(sizes), longest)), corpus(in_sources({tokens(lengths)}, sizes)) {
    for (Int source = 0; source < std::ssize(sizes); ++source) {
      const Int first = std::ssize(source_of);
      source_of.insert(source_of.end(), sizes[source], source);
      totals.push_back(sum(Ints(lengths.begin() + first, lengths.begin() + first + sizes[source])));
    }
  }

  [[nodiscard]] Ints tokens_in(const HostBatch& batch) const {
    Ints counts(totals.size());
    for (Int i = 0; i < batch.num_examples; ++i)
      counts[source_of[batch.example_ids[i]]] += batch.lengths.at("input_ids")[i];
    return counts;
  }

  Ints lengths;
  Corpus corpus;
  Ints source_of;
  Ints totals;
};

}  // namespace snugbatch::test

// The binding's way into the public classes.
#pragma once

#include "snugbatch/detail/batcher.hpp"
#include "snugbatch/detail/stages.hpp"
#include "snugbatch/loader.hpp"

namespace snugbatch::detail {

struct Access {
  static const CorpusData& data(const Corpus& corpus) { return *corpus.data_; }
  static Corpus corpus(CorpusData data);
  static CorpusData ingest(const std::vector<Column>& columns, const Roles& roles);

  static Batch batch(BatchOfRun source);
  static BatchOfRun source(const Batch& batch);
  static void rebind(Batch& batch, BatchOfRun source);  // To a run in the same memory.

  static Batcher& batcher(const Loader& loader);
  static Batch take(Loader& loader);  // Within a pass.
};

}  // namespace snugbatch::detail

// What the tests of ranks, resume and streaming share.
#pragma once

#include <functional>
#include <vector>

#include "support/backend.hpp"

namespace snugbatch::test {

/// Calls `check` with each of the first `count` random recipes that no rule refuses, ready for the oracle and
/// with a world size and a rank. Half as many feature recipes follow. An exception fails the test.
/// SNUGBATCH_TEST_ROUNDS multiplies the count.
void for_random_jobs(Int count, Int scale, const std::function<void(const Recipe&, Random&)>& check);

/// From 1 to 64, most often small.
Int random_world_size(Random& random);

PlanOptions on_rank(PlanOptions plan, Int rank, Int world_size);

/// One epoch of every rank, round after round.
/// @throws Violation if the ranks disagree on its length or its report.
Epoch read_all_ranks(const Corpus& corpus, const Recipe& recipe, Int epoch = 0);

/// Starts a pass, and breaks off after `count` batches.
std::vector<HostBatch> take(Loader& loader, Int count);

std::vector<HostBatch> without_first(std::vector<HostBatch> batches, Int count);

/// The examples of these batches, one after another.
Ints examples_in(const std::vector<HostBatch>& batches);

/// Examples from `first` up to `end`.
Table slice(const Table& table, Int first, Int end);

/// The table's examples as sources of these sizes, named "0", "1" and so on.
Corpus in_sources(const Table& table, const Ints& sizes);

/// Streams to `device`, even if that is the CPU.
StreamOptions streaming_to(at::Device device, Int bytes = Int{64} << 20);

/// @throws Violation with the result's message.
void require_success(const testing::AssertionResult& result, const char* what);

}  // namespace snugbatch::test

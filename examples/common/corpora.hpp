// The corpora that the examples train on: generated ones, and folders checked for the task.
#pragma once

#include <cstdint>
#include <string>

#include "snugbatch/corpus.hpp"

namespace examples {

/// `input_ids` and a `label` of 0 or 1. Some words lean towards a class, as in reviews. The lengths are
/// skewed like those of real phrases: 13 on average, and up to 64.
snugbatch::Corpus generate_reviews(std::int64_t count, std::uint64_t seed);

/// `input_ids` and `prompt_length`. A prompt is noise. In the answer, each token is one of three that can
/// follow the token before it, so the best possible loss is ln 3, about 1.1.
snugbatch::Corpus generate_dialogues(std::int64_t count, std::uint64_t seed);

/// The folder's `input_ids`, and its `label` or `labels` under the name `label`.
/// @throws std::invalid_argument naming the folder, unless it has one class number for each example.
snugbatch::Corpus load_classified(const std::string& folder);

/// The folder's `input_ids`, and its `prompt_length` and per-token `labels` if it has them.
/// @throws std::invalid_argument naming the folder.
snugbatch::Corpus load_text(const std::string& folder);

bool has_column(const snugbatch::Corpus& corpus, const std::string& name);

}  // namespace examples

// What the fuzzers share.
#pragma once

#include <filesystem>
#include <functional>
#include <initializer_list>
#include <limits>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/host_runtime.hpp"
#include "snugbatch/detail/batcher.hpp"

namespace snugbatch::detail {

/// Each fuzzer defines this. Any exception that leaves it is a finding.
void try_input(std::string_view input);

void require(bool holds, std::string_view what);

/// Whether `action` refuses its input as it should: with std::invalid_argument, in a message with `word`.
bool is_refused(const std::function<void()>& action, std::string_view word = "snugbatch: ");

/// Removes the first byte, and returns it. 0 at the end.
std::uint8_t take_byte(std::string_view& input);

/// Mostly below 32. Otherwise a power of two, or a neighbour or the negative of one.
Int take_number(std::string_view& input);

/// Cuts `input` at each "<cut>", and makes the parts the only files of a folder. Returns the folder.
std::filesystem::path write_parts(std::string_view input, std::initializer_list<std::string_view> names);

/// Empties the folder that `write_parts` uses, and returns it.
std::filesystem::path empty_folder();

/// Starts a pass, and returns the examples of its first `most` batches. Checks their tokens if `corpus` is
/// given.
Ints take_examples(Batcher& batcher, Int most = std::numeric_limits<Int>::max(),
                   const CorpusData* corpus = nullptr);

/// Starts a pass, and returns the bytes of the tensors of its first `most` batches.
std::vector<std::string> take_batches(Batcher& batcher, Int most = std::numeric_limits<Int>::max());

/// Either the files are refused by name, or an epoch has each of their examples once. `choice` picks options.
void load_and_batch(const std::filesystem::path& path, std::uint8_t choice,
                    std::optional<Int> end_of_text_id = {}, std::optional<DType> dtype = {});

}  // namespace snugbatch::detail

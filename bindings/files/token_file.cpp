#include "files/token_file.hpp"

#include <algorithm>
#include <cstring>
#include <string>
#include <utility>
#include <vector>

#include "files/mapped_file.hpp"
#include "files/npy.hpp"

namespace snugbatch::detail {
namespace {

using Offsets = std::vector<std::int64_t>;

// Ids are not negative, so the width of a token is all that matters.
template <class T>
Offsets offsets_after(const RawArray& tokens, std::int64_t end_id) {
  Offsets offsets{0};
  if (!std::in_range<T>(end_id)) return offsets;
  const T* first = static_cast<const T*>(tokens.memory.data);
  const T* last = first + tokens.shape.front();
  const auto end = static_cast<T>(end_id);
  for (const T* at = std::find(first, last, end); at != last; at = std::find(at + 1, last, end))
    offsets.push_back(at + 1 - first);
  return offsets;
}

Offsets find_ends(const RawArray& tokens, std::int64_t end_id, const ScanCache* cache) {
  const std::string key = "offsets after the id " + std::to_string(end_id) + " among " +
                          std::string(name_of(tokens.dtype)) + " in " + tokens.identity;
  Offsets offsets;
  if (const auto found = cache != nullptr ? cache->find(key) : std::nullopt;
      found && found->size() >= sizeof(std::int64_t)) {
    offsets.resize(found->size() / sizeof(std::int64_t));
    std::memcpy(offsets.data(), found->data(), offsets.size() * sizeof(std::int64_t));
    return offsets;
  }
  switch (size_of(tokens.dtype)) {
    case sizeof(std::uint8_t):
      offsets = offsets_after<std::uint8_t>(tokens, end_id);
      break;
    case sizeof(std::uint16_t):
      offsets = offsets_after<std::uint16_t>(tokens, end_id);
      break;
    case sizeof(std::uint32_t):
      offsets = offsets_after<std::uint32_t>(tokens, end_id);
      break;
    default:
      offsets = offsets_after<std::uint64_t>(tokens, end_id);
  }
  if (cache != nullptr) cache->store(key, std::as_bytes(std::span(offsets)));
  return offsets;
}

RawArray map_tokens(const std::filesystem::path& path, std::optional<DType> dtype) {
  if (path.extension() != ".npy") {
    if (!dtype) refuse_path(path, "does not say what type its tokens have; set dtype");
    return map_bare_values(path, *dtype);
  }
  RawArray tokens = read_npy(path);
  if (tokens.shape.size() != 1)
    refuse_path(path, "must have 1 dimension, not " + std::to_string(tokens.shape.size()));
  if (dtype && *dtype != tokens.dtype) {
    refuse_path(path, "holds " + std::string(name_of(tokens.dtype)) + ", but dtype is " +
                          std::string(name_of(*dtype)));
  }
  return tokens;
}

}  // namespace

RawColumn read_token_file(const std::filesystem::path& path, std::int64_t end_id, std::optional<DType> dtype,
                          const ScanCache* cache) {
  RawArray tokens = map_tokens(path, dtype);
  if (!is_integer(tokens.dtype))
    refuse_path(path,
                "is read as " + std::string(name_of(tokens.dtype)) + ", but token ids must be integers");
  const auto offsets = std::make_shared<Offsets>(find_ends(tokens, end_id, cache));
  const std::int64_t count = tokens.shape.front();
  if (offsets->size() == 1 && count > 0) {
    refuse_path(path, "never has the end_of_text_id " + std::to_string(end_id) + " among its " +
                          std::to_string(count) + " " + std::string(name_of(tokens.dtype)) +
                          " tokens; is the id or the dtype wrong?");
  }
  if (offsets->back() < count) offsets->push_back(count);
  return {.name = "input_ids",
          .values = std::move(tokens),
          .bounds = immutable_array(DType::int64, {std::ssize(*offsets)}, {offsets, offsets->data()}),
          .file = path.string()};
}

}  // namespace snugbatch::detail

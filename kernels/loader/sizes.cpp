#include "loader/sizes.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <sstream>

#include "layouts/layout.hpp"

namespace snugbatch::detail {
namespace {

constexpr std::string_view kLimitOf = "max_length of ";
constexpr std::string_view kBudgetOf = "max_tokens of ";

bool is_size(const Fingerprint::value_type& entry) {
  constexpr std::array kSizes = {
      "batch_size",         "max_tokens", "quadratic_length", "batch_size_multiple_of",
      "bucket_batch_sizes", "buckets",    "max_length"};
  return std::ranges::count(kSizes, entry.first) > 0 || entry.first.starts_with(kLimitOf) ||
         entry.first.starts_with(kBudgetOf);
}

std::vector<i64> numbers_in(const Fingerprint& sizes, const std::string& name) {
  std::vector<i64> numbers;
  std::istringstream words(sizes.contains(name) ? sizes.at(name) : "");
  for (std::string word; words >> word;) {
    const auto [end, error] = std::from_chars(word.data(), word.data() + word.size(), numbers.emplace_back());
    if (error != std::errc{} || end != word.data() + word.size())
      refuse("the state's ", name, " is damaged: ", word);
  }
  return numbers;
}

std::optional<i64> number_in(const Fingerprint& sizes, const std::string& name) {
  const std::vector<i64> numbers = numbers_in(sizes, name);
  return numbers.empty() ? std::nullopt : std::optional(numbers.front());
}

}  // namespace

Fingerprint sizes_in(Fingerprint fingerprint) {
  std::erase_if(fingerprint, std::not_fn(is_size));
  return fingerprint;
}

Fingerprint without_sizes(Fingerprint fingerprint) {
  std::erase_if(fingerprint, is_size);
  return fingerprint;
}

PlanOptions with_sizes(PlanOptions options, const Fingerprint& sizes) {
  options.batch_size = number_in(sizes, "batch_size");
  options.max_tokens = number_in(sizes, "max_tokens");
  options.quadratic_length = number_in(sizes, "quadratic_length");
  options.batch_size_multiple_of = number_in(sizes, "batch_size_multiple_of").value_or(1);
  options.bucket_batch_sizes = numbers_in(sizes, "bucket_batch_sizes");
  options.buckets = numbers_in(sizes, "buckets");
  options.max_length = {};
  options.max_tokens_by_sequence = {};
  options.max_length.all = number_in(sizes, "max_length");
  for (const auto& [name, value] : sizes) {
    if (name.starts_with(kBudgetOf))
      options.max_tokens_by_sequence[name.substr(kBudgetOf.size())] = number_in(sizes, name).value_or(0);
    if (name.starts_with(kLimitOf))
      options.max_length.by_sequence[name.substr(kLimitOf.size())] = number_in(sizes, name).value_or(0);
  }
  // `resolve_options` sets this itself, and refuses it from a user who has no buckets.
  options.pad_to_bucket &= !options.fixed_shapes;
  return resolve_options(std::move(options));
}

}  // namespace snugbatch::detail

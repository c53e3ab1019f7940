#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "snugbatch/detail/runtime.hpp"

namespace snugbatch::detail {

/// Keeps the results of passes over a corpus's tokens from one process to the next.
class ScanCache {
 public:
  virtual ~ScanCache() = default;

  /// `key` spells out all that the result depends on.
  [[nodiscard]] virtual std::optional<std::vector<std::byte>> find(const std::string& key) const = 0;
  virtual void store(const std::string& key, std::span<const std::byte> result) const = 0;

  /// For results that grow with the corpus. They are mapped, so processes share them and read only what they
  /// use.
  [[nodiscard]] virtual std::optional<Buffer> map(const std::string& key) const = 0;
  virtual void store_to_map(const std::string& key, std::span<const std::byte> result) const = 0;
};

}  // namespace snugbatch::detail

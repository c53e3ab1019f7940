// Collated batches, described so that a binding only has to wrap memory in tensors.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "snugbatch/detail/dtype.hpp"
#include "snugbatch/detail/runtime.hpp"

namespace snugbatch::detail {

/// What an output has one entry for.
enum class Extent : std::uint8_t { cells, examples, bounds };

struct OutputSpec {
  std::string name{};
  DType dtype = DType::int64;
  Extent extent = Extent::cells;
  std::size_t sequence = 0;
  std::vector<std::int64_t> trailing_shape{};
  std::int64_t entry_size = 1;  ///< The product of `trailing_shape`.
};

struct SequenceSpec {
  std::string name{};
  std::string prefix{};
  std::size_t lengths_output = 0;
  std::size_t bounds_output = 0;  ///< If rows are shared.
  std::size_t tokens_output = 0;  ///< The real tokens in each segment, at least up to the last example's.
  bool pad_left = false;
};

/// What every batch of a loader consists of.
struct BatchSpec {
  bool shares_rows = false;        ///< Whether examples lie end to end, as when flat or packed.
  std::uint32_t context_size = 1;  ///< A process has this part of each row's cells.
  bool host_lengths = false;
  std::int64_t least_length = 0;  ///< 1 with `attend_fillers`.
  std::vector<OutputSpec> outputs{};
  std::vector<std::size_t> named_outputs{};  ///< Those in a batch's mapping, in its order.
  std::vector<SequenceSpec> sequences{};
  std::size_t example_ids_output = 0;
  std::optional<std::size_t> starts_output{};  ///< Unset if every piece begins where its example does.

  /// Throws std::invalid_argument under context parallelism.
  void require_whole_examples(std::string_view function) const;

  /// The first sequence for an empty name. Throws std::out_of_range for an unknown one.
  [[nodiscard]] std::size_t sequence_named(std::string_view name) const;
  /// Likewise, but throws std::invalid_argument for an empty name if there are several sequences.
  [[nodiscard]] std::size_t sequence_for(std::string_view function, std::string_view name) const;
};

/// One sequence of one batch: where it is in the plan, its shape, and where it goes in the run. Two examples
/// of 3 and 2 tokens, from slot 40, in one flat row that is rounded up to 8 cells:
///
///     a a a b b . . .     first_slot 40, examples 2, segments 2, covered 5, width 8, cells 8, bounds 4
struct Matrix {
  std::uint32_t sequence = 0;
  std::uint32_t first_slot = 0;
  std::uint32_t examples = 0;      ///< Real ones.
  std::uint32_t example_rows = 0;  ///< With fillers.
  std::uint32_t first_segment = 0;
  std::uint32_t segments = 0;  ///< Those whose starts the arrangement has. Later ones have `tail_step` cells.
  std::uint32_t covered = 0;   ///< The cells of those segments.
  std::uint32_t tail_step = 0;  ///< 0 for a whole row.
  std::uint32_t width = 0;
  std::uint32_t cells = 0;
  std::uint32_t bounds = 0;  ///< Entries of cu_seq_lens.
  std::uint32_t longest_segment = 0;
  std::uint32_t tokens = 0;
  std::uint32_t cells_at = 0;  ///< These three are its first entries in the run's outputs.
  std::uint32_t examples_at = 0;
  std::uint32_t bounds_at = 0;

  [[nodiscard]] std::uint32_t entries(Extent extent) const {
    if (extent == Extent::cells) return cells;
    return extent == Extent::examples ? example_rows : bounds;
  }
  [[nodiscard]] std::uint32_t first_entry(Extent extent) const {
    if (extent == Extent::cells) return cells_at;
    return extent == Extent::examples ? examples_at : bounds_at;
  }
};

struct BatchCounts {
  std::size_t bucket = 0;
  std::int64_t tokens = 0;  ///< Over all sequences.
  std::int64_t labels = 0;
  std::int64_t labels_in_step = 0;
  bool ends_step = true;
  std::int64_t examples_in_step = 0;
};

/// Consecutive batches that one launch collated.
struct Run {
  struct Region {
    std::size_t slab = 0;
    std::int64_t first = 0;  ///< In elements.
  };

  std::shared_ptr<const BatchSpec> spec{};
  std::vector<BatchCounts> batches{};
  std::vector<Matrix> matrices{};                         ///< Batch after batch.
  std::vector<Buffer> slabs{};                            ///< Each holds one dtype.
  std::vector<Region> regions{};                          ///< For each output.
  std::vector<std::vector<std::int64_t>> host_lengths{};  ///< For each matrix, if the spec asks for them.

  [[nodiscard]] const Matrix& matrix(std::size_t batch, std::size_t sequence) const {
    return matrices[(batch * spec->sequences.size()) + sequence];
  }

  /// The shape of a batch's output, in a vector of the binding's choice.
  template <class Sizes>
  [[nodiscard]] Sizes shape(std::size_t batch, std::size_t output) const {
    const OutputSpec& out = spec->outputs[output];
    const Matrix& own = matrix(batch, out.sequence);
    const std::uint32_t width = spec->context_size == 1 ? own.width : own.width / spec->context_size;
    Sizes sizes =
        out.extent == Extent::cells ? Sizes{own.cells / own.width, width} : Sizes{own.entries(out.extent)};
    if (!out.trailing_shape.empty())
      sizes.insert(sizes.end(), out.trailing_shape.begin(), out.trailing_shape.end());
    return sizes;
  }

  /// Where a batch's output starts in its slab, in elements.
  [[nodiscard]] std::int64_t offset(std::size_t batch, std::size_t output) const {
    const OutputSpec& out = spec->outputs[output];
    return regions[output].first + (matrix(batch, out.sequence).first_entry(out.extent) * out.entry_size);
  }
};

struct BatchOfRun {
  std::shared_ptr<const Run> run{};
  std::size_t index = 0;

  [[nodiscard]] const BatchCounts& counts() const { return run->batches[index]; }
};

}  // namespace snugbatch::detail

#include "support/oracle.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <set>
#include <string>
#include <utility>
#include <variant>

#include "support/require.hpp"

namespace snugbatch::test {
namespace {

struct Cell {
  Int slot = -1;  // The piece's number in the batch; -1 on padding.
  Int example = 0;
  Int token = 0;  // In the stored example.
  Int rank = 0;   // In the segment.
  Int segment = 0;

  [[nodiscard]] bool real() const { return slot >= 0; }
};

/// Where the tokens of one sequence go.
struct Grid {
  Sequence sequence;
  Ints shape;
  std::vector<Cell> cells{};
  Ints bounds = {0};
  Ints lengths{};

  template <class Rule>
  [[nodiscard]] Array map(c10::ScalarType dtype, Rule rule) const {
    Array array{.dtype = dtype, .shape = shape};
    array.values.reserve(cells.size());
    for (const Cell& cell : cells) array.values.push_back(rule(cell));
    return array;
  }

  void pad(Int count) {
    for (Int rank = 0; rank < count; ++rank)
      cells.push_back({.rank = rank, .segment = std::ssize(bounds) - 1});
  }

  void append(const PlanOptions& plan, Piece piece) {
    const Int length = sequence.length(plan, piece);
    for (Int rank = 0; rank < length; ++rank) {
      cells.push_back({.slot = std::ssize(lengths),
                       .example = piece.example,
                       .token = sequence.source(plan, piece, rank),
                       .rank = rank,
                       .segment = std::ssize(bounds) - 1});
    }
    lengths.push_back(length);
    end_segment();
  }

  void end_segment() { bounds.push_back(std::ssize(cells)); }
};

Grid lay_out(const Recipe& recipe, const Sequence& sequence, const Placement& placement, Int width) {
  Grid grid{.sequence = sequence, .shape = {std::ssize(placement), width}};
  grid.cells.reserve(placement.size() * width);
  const bool left = recipe.collate.padding_side == Side::left;
  for (const std::vector<Piece>& row : placement) {
    Int room = width;
    for (const Piece piece : row) room -= sequence.length(recipe.plan, piece);
    require(room >= 0, "a row of ", sequence.name, " overruns its width of ", width, " by ", -room);
    if (left) grid.pad(room);
    for (const Piece piece : row) grid.append(recipe.plan, piece);
    if (!left && room > 0) {
      grid.pad(room);
      grid.end_segment();
    }
  }
  return grid;
}

c10::ScalarType output_dtype(const TableColumn& column) {
  return c10::isIntegralType(column.data.dtype, /*includeBool=*/false) ? c10::kLong : column.data.dtype;
}

c10::ScalarType mask_dtype(const CollateOptions& collate) {
  constexpr std::array kTypes = {c10::kBool, c10::kByte,     c10::kInt,  c10::kLong,
                                 c10::kHalf, c10::kBFloat16, c10::kFloat};
  return kTypes.at(static_cast<std::size_t>(collate.mask_dtype));
}

Int fill_of(const CollateOptions& collate, const TableColumn& column) {
  const std::string& name = column.name;
  if (collate.pad_values.contains(name)) return encode(column.data.dtype, collate.pad_values.at(name));
  if (name.ends_with("input_ids")) return collate.pad_id;
  const bool labels = name == "label" || name == "labels" || name.ends_with("_labels");
  return labels && output_dtype(column) == c10::kLong ? kIgnore : 0;
}

class Oracle {
 public:
  Oracle(const Recipe& recipe, const Placement& placement, const HostBatch& actual)
      : recipe_(recipe), actual_(actual), labels_(actual.num_examples) {
    for (const Sequence& sequence : sequences_of(recipe)) {
      grids_.push_back(lay_out(recipe, sequence, placement, actual[sequence.name].shape.at(1)));
    }
    for (const std::vector<Piece>& row : placement) {
      for (const Piece piece : row) out_.example_ids.push_back(piece.example);
    }
    out_.num_examples = std::ssize(out_.example_ids);
    out_.labels_in_step = actual.labels_in_step;
    out_.ends_step = actual.ends_step;
    if (out_.num_examples == 0) out_.example_ids = {-1};  // A rank's filler.
    if (recipe.plan.fixed_shapes) {
      const std::size_t slots = padded() ? placement.size() : actual.example_ids.size();
      out_.example_ids.resize(std::max(slots, out_.example_ids.size()), -1);
    }
  }

  Expected build() && {
    for (const TableColumn& column : recipe_.table) add_column(column);
    for (const Grid& grid : grids_) {
      add_counts(grid);
      if (grid.sequence.name == "labels") continue;  // A target has no mask and no positions.
      add_mask_or_segments(grid);
      add_positions(grid);
    }
    std::visit([this](const auto& objective) { add_labels(objective); }, recipe_.collate.objective);
    out_.num_labels = sum(labels_);
    return {.batch = std::move(out_), .labels = token_labels_ ? labels_ : Ints{}};
  }

 private:
  [[nodiscard]] bool padded() const { return recipe_.plan.layout == Layout::padded; }

  [[nodiscard]] const Grid& grid_of(const std::string& column) const {
    const Grid* best = nullptr;
    for (const Grid& grid : grids_) {
      if (grid.sequence.name == column) return grid;
      if (!column.starts_with(grid.sequence.prefix)) continue;
      if (best == nullptr || grid.sequence.prefix.size() > best->sequence.prefix.size()) best = &grid;
    }
    if (best == nullptr) throw Violation(column + " has no sequence");
    return *best;
  }

  void add_column(const TableColumn& column) {
    const Int fill = fill_of(recipe_.collate, column);
    Array& array = out_.tensors[column.name == "label" ? "labels" : column.name];
    if (column.is_ragged()) {
      array = grid_of(column.name).map(output_dtype(column), [&](const Cell& cell) {
        return cell.real() ? column.value(cell.example, cell.token) : fill;
      });
      return;
    }
    array = {.dtype = output_dtype(column), .shape = column.data.shape};
    array.shape[0] = std::ssize(out_.example_ids);
    const Int size = std::ssize(column.data.values) / column.examples();
    for (const Int example : out_.example_ids) {
      for (Int i = 0; i < size; ++i) {
        array.values.push_back(example < 0 ? fill : column.data.values[(example * size) + i]);
      }
    }
  }

  void add_counts(const Grid& grid) {
    out_.num_tokens += sum(grid.lengths);
    Ints& lengths = out_.lengths[grid.sequence.name] = grid.lengths;
    lengths.resize(out_.example_ids.size(), 0);
    Int& longest = out_.max_length[grid.sequence.name];
    for (std::size_t i = 1; i < grid.bounds.size(); ++i) {
      longest = std::max(longest, grid.bounds[i] - grid.bounds[i - 1]);
    }
    if (padded() || recipe_.plan.fixed_shapes) longest = grid.shape[1];
  }

  void add_mask_or_segments(const Grid& grid) {
    const std::string& prefix = grid.sequence.prefix;
    out_.tensors.erase(prefix + "attention_mask");
    if (padded()) {
      const c10::ScalarType dtype = mask_dtype(recipe_.collate);
      out_.tensors[prefix + "attention_mask"] =
          grid.map(dtype, [dtype](const Cell& cell) { return encode(dtype, cell.real() ? 1 : 0); });
      return;
    }
    Ints bounds = grid.bounds;
    if (recipe_.plan.fixed_shapes) {
      bounds.resize(std::max(bounds.size(), actual_[prefix + "cu_seq_lens_q"].values.size()),
                    grid.bounds.back());
    }
    const Array array{.dtype = c10::kInt, .shape = {std::ssize(bounds)}, .values = bounds};
    out_.tensors[prefix + "cu_seq_lens_q"] = array;
    out_.tensors[prefix + "cu_seq_lens_k"] = array;
    if (recipe_.collate.seq_idx) {
      out_.tensors[prefix + "seq_idx"] = grid.map(c10::kInt, [](const Cell& cell) { return cell.segment; });
    }
  }

  /// How many positions a tail may use.
  [[nodiscard]] Int tail_positions(const Sequence& sequence) const {
    if (recipe_.plan.layout == Layout::packed) return sequence.limit.value_or(1);
    Int longest = 1;
    const std::vector<Sequence> sequences = sequences_of(recipe_);
    for (const Piece piece : pieces_of(recipe_)) {
      longest = std::max(longest, longest_of(recipe_.plan, sequences, piece));
    }
    return longest;
  }

  void add_positions(const Grid& grid) {
    const CollateOptions& collate = recipe_.collate;
    if (!collate.position_ids.value_or(!padded() || collate.padding_side == Side::left)) return;
    const bool has_tail = !padded() && sum(grid.lengths) < std::ssize(grid.cells);
    const Int stop = has_tail ? tail_positions(grid.sequence) - 1 : 0;
    out_.tensors[grid.sequence.prefix + "position_ids"] = grid.map(c10::kLong, [&](const Cell& cell) -> Int {
      if (cell.real()) return collate.position_offset + cell.rank;
      return padded() ? 0 : collate.position_offset + std::min(cell.rank, stop);
    });
  }

  void count_labels(const Grid& grid, const Array& labels) {
    token_labels_ = true;
    for (std::size_t i = 0; i < grid.cells.size(); ++i) {
      if (grid.cells[i].real() && labels.values[i] != kIgnore) ++labels_[grid.cells[i].slot];
    }
  }

  void add_labels(std::monostate /*none*/) {
    for (const TableColumn& column : recipe_.table) {
      if (column.is_ragged() && (column.name == "labels" || column.name == "label"))
        count_labels(grid_of(column.name), out_["labels"]);
    }
    if (!token_labels_) std::ranges::fill(labels_, 1);
  }

  [[nodiscard]] Array causal_labels(const CausalLM& causal, const Grid& grid) const {
    const std::string& prefix = grid.sequence.prefix;
    const TableColumn* given = find_column(recipe_.table, prefix + "labels");
    const TableColumn* mask = find_column(recipe_.table, prefix + causal.loss_mask);
    const TableColumn* prompt = find_column(recipe_.table, prefix + causal.prompt_length);
    if (prompt == nullptr) prompt = find_column(recipe_.table, causal.prompt_length);
    return grid.map(c10::kLong, [&](const Cell& cell) {
      if (!cell.real() || (!padded() && cell.rank == 0)) return kIgnore;
      if (mask != nullptr && mask->value(cell.example, cell.token) == 0) return kIgnore;
      if (prompt != nullptr && cell.token < prompt->data.values[cell.example]) return kIgnore;
      return (given != nullptr ? given : grid.sequence.column)->value(cell.example, cell.token);
    });
  }

  void add_labels(const CausalLM& causal) {
    out_.tensors.erase(causal.prompt_length);
    for (const Grid& grid : grids_) {
      const std::string& prefix = grid.sequence.prefix;
      out_.tensors.erase(prefix + causal.loss_mask);
      out_.tensors.erase(prefix + causal.prompt_length);
      const Array& labels = out_.tensors[prefix + "labels"] = causal_labels(causal, grid);
      Array shifted = grid.map(c10::kLong, [](const Cell& /*cell*/) { return kIgnore; });
      for (std::size_t i = 1; i < grid.cells.size(); ++i) {
        if (grid.cells[i].slot == grid.cells[i - 1].slot) shifted.values[i - 1] = labels.values[i];
      }
      count_labels(grid, shifted);
      if (causal.shift || recipe_.collate.padding_side == Side::left) {
        out_.tensors[prefix + "shift_labels"] = std::move(shifted);
      }
    }
  }

  void add_labels(const MaskedLM& masked) {
    const Grid& grid = grids_.front();
    const std::set<Int> special(masked.special_ids.begin(), masked.special_ids.end());
    Array& ids = out_.tensors[grid.sequence.name];
    Array labels = grid.map(c10::kLong, [](const Cell& /*cell*/) { return kIgnore; });
    const Ints& drawn_ids = actual_[grid.sequence.name].values;
    const Ints& drawn_labels = actual_["labels"].values;
    Ints eligible(labels_.size());
    for (std::size_t i = 0; i < grid.cells.size(); ++i) {
      if (!grid.cells[i].real() || special.contains(ids.values[i])) continue;
      ++eligible[grid.cells[i].slot];
      if (drawn_labels.at(i) == kIgnore) continue;
      labels.values[i] = ids.values[i];
      const Int drawn = drawn_ids[i];
      if (drawn == masked.mask_id || (drawn >= 0 && drawn < masked.vocab_size)) ids.values[i] = drawn;
    }
    count_labels(grid, labels);
    out_.tensors["labels"] = std::move(labels);
    for (std::size_t slot = 0; slot < eligible.size(); ++slot) {
      const auto count = static_cast<double>(eligible[slot]);
      const double mean = std::min(count, std::max(1.0, masked.probability * count));
      require(std::abs(static_cast<double>(labels_[slot]) - mean) < 1, "slot ", slot, " has ", labels_[slot],
              " of ", eligible[slot], " tokens chosen");
    }
  }

  void add_labels(const Seq2Seq& seq2seq) {
    const Array& labels = out_["labels"];
    count_labels(grid_of("labels"), labels);
    if (!seq2seq.decoder_start_id) return;
    Array& inputs = out_.tensors["decoder_input_ids"] = labels;
    for (Int i = 0; i < std::ssize(labels.values); ++i) {
      inputs.values[i] = i % labels.shape[1] == 0 ? *seq2seq.decoder_start_id : labels.values[i - 1];
      if (inputs.values[i] == kIgnore) inputs.values[i] = recipe_.collate.pad_id;
    }
  }

  const Recipe& recipe_;
  const HostBatch& actual_;
  std::vector<Grid> grids_;
  Ints labels_;  // Terms in the loss, by slot.
  bool token_labels_ = false;
  HostBatch out_;
};

}  // namespace

Expected expected_batch(const Recipe& recipe, const Placement& placement, const HostBatch& actual) {
  return Oracle(recipe, placement, actual).build();
}

}  // namespace snugbatch::test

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
  bool is_new = false;  // Whether this piece has the token's label.

  [[nodiscard]] bool real() const { return slot >= 0; }
};

/// Where the tokens of one sequence go.
struct Grid {
  Sequence sequence;
  Ints shape;
  std::vector<Cell> cells{};
  Ints bounds = {0};
  Ints bounds_without_gaps = {0};
  Int gaps = 0;
  Ints lengths{};
  std::vector<Piece> pieces{};
  Ints first_cells{};  // Of each piece.

  template <class Rule>
  [[nodiscard]] Array map(c10::ScalarType dtype, Rule rule) const {
    Array array{.dtype = dtype, .shape = shape};
    array.values.reserve(cells.size());
    for (const Cell& cell : cells) array.values.push_back(rule(cell));
    return array;
  }

  void pad(Int count, Int first_rank = 0) {
    for (Int rank = first_rank; rank < first_rank + count; ++rank)
      cells.push_back({.rank = rank, .segment = std::ssize(bounds) - 1});
  }

  void append(const PlanOptions& plan, Piece piece) {
    const Int length = sequence.length(plan, piece);
    pieces.push_back(piece);
    first_cells.push_back(std::ssize(cells));
    for (Int rank = 0; rank < length; ++rank) {
      cells.push_back({.slot = std::ssize(lengths),
                       .example = piece.example,
                       .token = sequence.source(plan, piece, rank),
                       .rank = rank,
                       .segment = std::ssize(bounds) - 1,
                       .is_new = sequence.is_new(plan, piece, rank)});
    }
    lengths.push_back(length);
    pad(with_gap(plan, length) - length, length);
    gaps += with_gap(plan, length) - length;
    end_segment();
  }

  void end_segment() {
    bounds.push_back(std::ssize(cells));
    bounds_without_gaps.push_back(std::ssize(cells) - gaps);
  }
};

Grid lay_out(const Recipe& recipe, const Sequence& sequence, const Placement& placement, Int width,
             Int longest_tail) {
  Grid grid{.sequence = sequence, .shape = {std::ssize(placement), width}};
  grid.cells.reserve(placement.size() * width);
  const bool left = sequence.pad_left;
  for (const std::vector<Piece>& row : placement) {
    Int room = width;
    for (const Piece piece : row) room -= with_gap(recipe.plan, sequence.length(recipe.plan, piece));
    require(room >= 0, "a row of ", sequence.name, " overruns its width of ", width, " by ", -room);
    if (left) grid.pad(room);
    for (const Piece piece : row) grid.append(recipe.plan, piece);
    for (; !left && room > 0; room -= longest_tail) {
      grid.pad(std::min(room, longest_tail));
      grid.end_segment();
    }
  }
  return grid;
}

/// Each cell has the token that follows its own in the example, if there is one.
Grid next_tokens(Grid grid) {
  for (Cell& cell : grid.cells) {
    if (!cell.real()) continue;
    ++cell.rank;
    if (++cell.token == grid.sequence.column->length(cell.example)) cell.slot = -1;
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

bool is_labels(const TableColumn& column) {
  return column.role == Role::labels || column.name == "label" || column.name == "labels";
}

Int fill_of(const CollateOptions& collate, const TableColumn& column) {
  const std::string& name = column.name;
  if (collate.pad_values.contains(name)) return encode(column.data.dtype, collate.pad_values.at(name));
  const bool is_sequence = name.ends_with("input_ids") || name == "input_features" ||
                           name == "input_values" || column.role == Role::sequence;
  if (is_sequence && output_dtype(column) == c10::kLong) return collate.pad_id;
  const bool labels = is_labels(column) || name.ends_with("_labels");
  return labels && output_dtype(column) == c10::kLong ? kIgnore : 0;
}

/// A negative fill of labels is their ignore index.
Int ignore_index(const CollateOptions& collate, const std::string& name) {
  const auto given = collate.pad_values.find(name);
  return given != collate.pad_values.end() && given->second < 0 ? static_cast<Int>(given->second) : kIgnore;
}

class Oracle {
 public:
  Oracle(const Recipe& recipe, const Placement& placement, const HostBatch& actual)
      : recipe_(recipe), actual_(actual), labels_(actual.num_examples) {
    for (const Sequence& sequence : sequences_of(recipe)) {
      const Int width = actual[sequence.name].shape.at(1);
      grids_.push_back(lay_out(recipe, sequence, placement, width,
                               recipe.plan.short_segments ? short_segment(width) : width));
    }
    for (const std::vector<Piece>& row : placement) {
      for (const Piece piece : row) out_.example_ids.push_back(piece.example);
    }
    out_.num_examples = std::ssize(out_.example_ids);
    out_.labels_in_step = actual.labels_in_step;
    out_.examples_in_step = actual.examples_in_step;
    out_.ends_step = actual.ends_step;
    if (out_.num_examples == 0) out_.example_ids = {-1};  // A rank's filler.
    if (recipe.plan.fixed_shapes) {
      const std::size_t slots = padded() ? placement.size() : actual.example_ids.size();
      out_.example_ids.resize(std::max(slots, out_.example_ids.size()), -1);
    }
    add_starts();
  }

  Expected build() && {
    for (const TableColumn& column : recipe_.table) {
      if (&column != grids_.front().sequence.prefixes) add_column(column);
    }
    for (const Grid& grid : grids_) {
      add_counts(grid);
      if (grid.sequence.name == "labels") continue;  // A target has no mask and no positions.
      add_mask_or_segments(grid);
      add_positions(grid);
    }
    std::visit([this](const auto& objective) { add_labels(objective); }, recipe_.collate.objective);
    for (auto& [name, array] : out_.tensors) {
      const std::string unshifted =
          name.ends_with("shift_labels") ? grid_of(name).sequence.prefix + "labels" : name;
      if (unshifted.ends_with("labels") || unshifted.ends_with("tags"))
        std::ranges::replace(array.values, kIgnore, shown_ignore_index(unshifted));
    }
    if (recipe_.collate.attend_fillers && padded())
      std::ranges::for_each(grids_, [this](const Grid& grid) { attend_fillers(grid); });
    out_.num_labels = sum(labels_);
    return {.batch = std::move(out_), .labels = counted_ ? labels_ : Ints{}};
  }

 private:
  [[nodiscard]] bool padded() const { return recipe_.plan.layout == Layout::padded; }

  [[nodiscard]] Int short_segment(Int width) const {
    const Sequence sequence = sequences_of(recipe_).front();
    return std::min(rounded_width(plan_for(recipe_.plan, sequence), round_up(tail_positions(sequence), 128)),
                    width);
  }

  /// Those of parts and crops, where cell p between the kept ends holds token `starts + p`.
  void add_starts() {
    const PlanOptions& plan = recipe_.plan;
    if (plan.overlong != Overlong::split && plan.truncation_side != Side::random) return;
    const Grid& grid = grids_.front();
    for (const Piece piece : grid.pieces) {
      const Int cut = piece.length >= 0 ? piece.start : piece.part * grid.sequence.step(plan, piece.example);
      out_.starts.push_back(cut + piece.crop);
    }
    out_.starts.resize(out_.example_ids.size());
  }

  [[nodiscard]] const Grid& grid_of(const std::string& column) const {
    return grids_[sequence_of(sequences_of(recipe_), column)];
  }

  /// Of labels, by their name in the batch.
  [[nodiscard]] Int shown_ignore_index(const std::string& name) const {
    const bool renamed = name == "labels" && find_column(recipe_.table, "label") != nullptr;
    return name.ends_with("aux_labels") ? kIgnore : ignore_index(recipe_.collate, renamed ? "label" : name);
  }

  /// What the batch shows of a value of the piece in `slot`. Labels are -100 until `build` ends.
  [[nodiscard]] Int shown(const TableColumn& column, Int slot, Int value) const {
    if (is_labels(column) && value == ignore_index(recipe_.collate, column.name)) return kIgnore;
    if (column.role != Role::position || value < 0) return value;
    const Grid& grid = grid_of(column.name);
    const Int example = grid.pieces[slot].example;
    if (value > grid.sequence.column->length(example))
      return value + (column.pad_before.empty() ? 0 : column.pad_before[example]);
    const Int first = grid.first_cells[slot] - (padded() ? slot * grid.shape[1] : 0);
    return first + rank_of_position(recipe_, grid.sequence, column, grid.pieces[slot], value).value_or(0);
  }

  [[nodiscard]] Array ragged_values(const TableColumn& column, Int fill) const {
    const Grid& grid = grid_of(column.name);
    Array array{.dtype = output_dtype(column), .shape = grid.shape};
    array.shape.insert(array.shape.end(), column.data.shape.begin() + 1, column.data.shape.end());
    const bool once =
        column.data.shape.size() == 1 && (is_labels(column) || column.name.ends_with("_labels"));
    const Int size = column.frame_size();
    for (const Cell& cell : grid.cells) {
      if (once && cell.real() && !cell.is_new) {
        array.values.push_back(is_labels(column) || fill >= 0 ? kIgnore : fill);
        continue;
      }
      const bool stored = cell.real() && grid.sequence.corruption == nullptr;
      for (Int i = 0; i < size; ++i) {
        const Int at = stored ? ((column.offsets[cell.example] + cell.token) * size) + i : 0;
        array.values.push_back(stored ? shown(column, cell.slot, column.data.values[at]) : fill);
      }
    }
    return array;
  }

  void add_column(const TableColumn& column) {
    const Int fill = fill_of(recipe_.collate, column);
    Array& array = out_.tensors[column.name == "label" ? "labels" : column.name];
    if (column.is_ragged()) {
      array = ragged_values(column, fill);
      return;
    }
    array = {.dtype = output_dtype(column), .shape = column.data.shape};
    array.shape[0] = std::ssize(out_.example_ids);
    for (Int slot = 0; slot < array.shape[0]; ++slot) {
      const Int example = out_.example_ids[slot];
      for (const Int value : column.entries(std::max<Int>(example, 0)))
        array.values.push_back(example < 0 ? fill : shown(column, slot, value));
    }
  }

  void attend_fillers(const Grid& grid) {
    const auto mask = out_.tensors.find(grid.sequence.prefix + "attention_mask");
    Ints& lengths = out_.lengths[grid.sequence.name];
    for (Int row = 0; row < std::ssize(lengths); ++row) {
      if (lengths[row] > 0) continue;
      lengths[row] = 1;
      const Int cell = (row * grid.shape[1]) + (grid.sequence.pad_left ? grid.shape[1] - 1 : 0);
      if (mask != out_.tensors.end()) mask->second.values[cell] = encode(mask->second.dtype, 1);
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
    if (recipe_.plan.short_segments) longest = short_segment(longest);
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
    const auto add = [&](const std::string& suffix, Ints bounds) {
      if (const Int last = bounds.back(); recipe_.plan.fixed_shapes)
        bounds.resize(std::max(bounds.size(), actual_[prefix + "cu_seq_lens_q"].values.size()), last);
      for (const char* name : {"cu_seq_lens_q", "cu_seq_lens_k"})
        out_.tensors[(prefix + name).append(suffix)] = {
            .dtype = c10::kInt, .shape = {std::ssize(bounds)}, .values = bounds};
    };
    add("", grid.bounds_without_gaps);
    if (recipe_.plan.context_size > 1) add("_padded", grid.bounds);
    if (recipe_.collate.seq_idx) {
      out_.tensors[prefix + "seq_idx"] = grid.map(c10::kInt, [](const Cell& cell) { return cell.segment; });
    }
  }

  /// How many positions a tail may use.
  [[nodiscard]] Int tail_positions(const Sequence& sequence) const {
    if (has_full_rows(recipe_.plan)) return sequence.limit.value_or(1);
    Int longest = 1;
    const std::vector<Sequence> sequences = sequences_of(recipe_);
    for (const Piece piece : pieces_of(recipe_)) {
      const Int widest_gap = with_gap(recipe_.plan, 1) - 1;
      longest =
          std::max(longest, with_gap(recipe_.plan, longest_of(recipe_.plan, sequences, piece)) - widest_gap);
    }
    return longest;
  }

  void add_positions(const Grid& grid) {
    const CollateOptions& collate = recipe_.collate;
    if (!collate.position_ids.value_or(!padded() || grid.sequence.pad_left || recipe_.plan.context_size > 1))
      return;
    const bool has_tail = !padded() && sum(grid.lengths) < std::ssize(grid.cells);
    const Int stop = has_tail ? tail_positions(grid.sequence) - 1 : 0;
    out_.tensors[grid.sequence.prefix + "position_ids"] = grid.map(c10::kLong, [&](const Cell& cell) -> Int {
      if (cell.real()) return collate.position_offset + cell.rank;
      return padded() ? 0 : collate.position_offset + std::min(cell.rank, stop);
    });
  }

  void count_labels(const Grid& grid, const Array& labels) {
    counted_ = true;
    for (std::size_t i = 0; i < grid.cells.size(); ++i) {
      if (grid.cells[i].real() && labels.values[i] != kIgnore) ++labels_[grid.cells[i].slot];
    }
  }

  void add_labels(std::monostate /*none*/) {
    const TableColumn* per_example = nullptr;
    for (const TableColumn& column : recipe_.table) {
      if (!is_labels(column)) continue;
      if (!column.is_ragged()) per_example = &column;
      if (column.is_ragged())
        count_labels(grid_of(column.name), out_[column.name == "label" ? "labels" : column.name]);
    }
    if (counted_) return;
    std::ranges::fill(labels_, 1);
    if (per_example == nullptr ||
        per_example->data.values.size() != static_cast<std::size_t>(per_example->examples()))
      return;
    counted_ = true;
    for (Int slot = 0; slot < std::ssize(labels_); ++slot)
      labels_[slot] = out_["labels"].values[slot] != kIgnore ? 1 : 0;
  }

  /// Of the column that `CausalLM` predicts, or else of the one that it makes.
  [[nodiscard]] std::string causal_name(const Grid& grid) const {
    const auto declared = std::ranges::find_if(recipe_.table, [&](const TableColumn& column) {
      return column.role == Role::labels && grid_of(column.name).sequence.name == grid.sequence.name;
    });
    return declared != recipe_.table.end() ? declared->name : grid.sequence.prefix + "labels";
  }

  [[nodiscard]] Array causal_labels(const CausalLM& causal, const Grid& grid) const {
    const std::string& prefix = grid.sequence.prefix;
    const TableColumn* given = find_column(recipe_.table, causal_name(grid));
    std::vector<const TableColumn*> masks;
    for (const TableColumn& column : recipe_.table) {
      const bool declared =
          column.role == Role::loss_mask && grid_of(column.name).sequence.name == grid.sequence.name;
      if (declared || column.name == prefix + causal.loss_mask) masks.push_back(&column);
    }
    const std::string prompt_name = prompt_of(causal);
    const TableColumn* prompt = find_column(recipe_.table, prefix + prompt_name);
    if (prompt == nullptr) prompt = find_column(recipe_.table, prompt_name);
    return grid.map(c10::kLong, [&](const Cell& cell) {
      if (!cell.real() || !cell.is_new || (!padded() && cell.rank == 0)) return kIgnore;
      for (const TableColumn* mask : masks) {
        if (mask->value(cell.example, cell.token) == 0) return kIgnore;
      }
      if (prompt != nullptr && cell.token < prompt->data.values[cell.example]) return kIgnore;
      const TableColumn& from = given != nullptr ? *given : *grid.sequence.column;
      return shown(from, cell.slot, from.value(cell.example, cell.token));
    });
  }

  /// The name of the prompt lengths without a prefix. Declared ones are all called "prompt" in the tests.
  [[nodiscard]] std::string prompt_of(const CausalLM& causal) const {
    return std::ranges::count(recipe_.table, Role::prompt_length, &TableColumn::role) > 0
               ? "prompt"
               : causal.prompt_length;
  }

  void add_labels(const CausalLM& causal) {
    out_.tensors.erase(prompt_of(causal));
    for (const TableColumn& column : recipe_.table) {
      if (column.role == Role::loss_mask) out_.tensors.erase(column.name);
    }
    for (const Grid& grid : grids_) {
      if (grid.sequence.column->role == Role::sequence) continue;  // Audio beside the text.
      const std::string& prefix = grid.sequence.prefix;
      out_.tensors.erase(prefix + causal.loss_mask);
      out_.tensors.erase(prefix + prompt_of(causal));
      const Array& labels = out_.tensors[causal_name(grid)] = causal_labels(causal, grid);
      Array shifted = grid.map(c10::kLong, [](const Cell& /*cell*/) { return kIgnore; });
      for (std::size_t i = 1; i < grid.cells.size(); ++i) {
        if (grid.cells[i].slot == grid.cells[i - 1].slot) shifted.values[i - 1] = labels.values[i];
      }
      const bool carries = recipe_.plan.layout == Layout::concatenated;
      if (carries) shifted = causal_labels(causal, next_tokens(grid));
      count_labels(grid, shifted);
      if (causal.shift || grid.sequence.pad_left || carries || recipe_.plan.context_size > 1) {
        out_.tensors[prefix + "shift_labels"] = std::move(shifted);
      }
    }
  }

  /// The cells of each word of each piece. Without `word_starts`, each token that is not special is a word.
  [[nodiscard]] std::vector<Rows> words_of(const MaskedLM& masked, const Grid& grid) const {
    const std::set<Int> special(masked.special_ids.begin(), masked.special_ids.end());
    const TableColumn* starts = find_column(recipe_.table, masked.word_starts);
    std::vector<Rows> words(labels_.size());
    for (Int i = 0; i < std::ssize(grid.cells); ++i) {
      const Cell& cell = grid.cells[i];
      if (!cell.is_new || special.contains(grid.sequence.column->value(cell.example, cell.token))) continue;
      Rows& own = words[cell.slot];
      if (starts == nullptr || starts->value(cell.example, cell.token) == 1) own.emplace_back();
      if (!own.empty()) own.back().push_back(i);
    }
    return words;
  }

  void add_labels(const MaskedLM& masked) {
    const Grid& grid = grids_.front();
    out_.tensors.erase(masked.word_starts);
    Ints& ids = out_.tensors[grid.sequence.name].values;
    Array labels = grid.map(c10::kLong, [](const Cell& /*cell*/) { return kIgnore; });
    const Ints& drawn = actual_[grid.sequence.name].values;
    const std::pair<Int, Int> range = masked.random_ids.value_or(std::pair{Int{0}, masked.vocab_size});
    const auto is_masked = [&](Int i) { return drawn[i] == masked.mask_id; };
    const auto is_random = [&](Int i) { return drawn[i] >= range.first && drawn[i] < range.second; };
    const auto stays = [&](Int i) { return drawn[i] == ids[i]; };
    for (const Rows& words : words_of(masked, grid)) {
      double chosen = 0;
      for (const Ints& word : words) {
        if (actual_["labels"].values.at(word.front()) < 0) continue;
        ++chosen;
        require(std::ranges::all_of(word, is_masked) || std::ranges::all_of(word, is_random) ||
                    std::ranges::all_of(word, stays),
                "the word in cell ", word.front(), " is neither masked, nor random, nor kept");
        for (const Int i : word) labels.values[i] = std::exchange(ids[i], drawn[i]);
      }
      const auto count = static_cast<double>(words.size());
      const double mean = std::min(count, std::max(1.0, masked.probability * count));
      require(std::abs(chosen - mean) < 1, "a piece has ", chosen, " of ", count, " words chosen");
    }
    count_labels(grid, labels);
    out_.tensors["labels"] = std::move(labels);
  }

  /// Takes the lengths of the runs from the batch, and all else from the stored text.
  void add_labels(const SpanCorruption& corruption) {
    const Sequence& sequence = grids_.front().sequence;
    out_.tensors["labels"] = grids_.back().map(c10::kLong, [](const Cell& /*cell*/) { return kIgnore; });
    const std::array<const Ints*, 2> drawn = {&actual_[sequence.name].values, &actual_["labels"].values};
    const std::array<Ints*, 2> made = {&out_.tensors[sequence.name].values, &out_.tensors["labels"].values};
    const auto is_token = [&](Int id) {
      return id <= corruption.first_sentinel_id - corruption.num_sentinels;
    };
    for (std::size_t slot = 0; slot < labels_.size(); ++slot) {
      const Piece piece = grids_.front().pieces[slot];
      const Int tokens = sequence.kept(recipe_.plan, piece);
      std::array<Int, 2> next = {grids_[0].first_cells[slot], grids_[1].first_cells[slot]};
      const std::array<Int, 2> last = {next[0] + grids_[0].lengths[slot] - 1,
                                       next[1] + grids_[1].lengths[slot] - 1};
      Int rank = 0;
      const auto copy_run = [&](std::size_t side) {
        do {
          require(rank < tokens, "slot ", slot, " has more tokens than its text");
          made[side]->at(next[side]++) =
              sequence.column->value(piece.example, sequence.source(recipe_.plan, piece, rank++));
        } while (next[side] < last[side] && is_token(drawn[side]->at(next[side])));
      };
      if (tokens == 1) copy_run(0);
      for (Int span = 0; span < noise_and_spans(corruption, tokens).second; ++span) {
        copy_run(0);
        made[0]->at(next[0]++) = made[1]->at(next[1]++) = corruption.first_sentinel_id - span;
        copy_run(1);
      }
      require(rank == tokens && next == last, "the spans of slot ", slot, " do not restore its text");
      made[0]->at(next[0]) = made[1]->at(next[1]) = corruption.eos_id;
    }
    count_labels(grids_.back(), out_["labels"]);
  }

  void add_labels(const Seq2Seq& seq2seq) {
    const Array& labels = out_["labels"];
    count_labels(grid_of("labels"), labels);
    if (!seq2seq.decoder_start_id) return;
    Array& inputs = out_.tensors["decoder_input_ids"] = labels;
    for (Int i = 0; i < std::ssize(labels.values); ++i) {
      inputs.values[i] = i % labels.shape[1] == 0 ? *seq2seq.decoder_start_id : labels.values[i - 1];
      if (inputs.values[i] < 0) inputs.values[i] = recipe_.collate.pad_id;
    }
  }

  const Recipe& recipe_;
  const HostBatch& actual_;
  std::vector<Grid> grids_;
  Ints labels_;  // Terms in the loss, by slot.
  bool counted_ = false;
  HostBatch out_;
};

}  // namespace

Expected expected_batch(const Recipe& recipe, const Placement& placement, const HostBatch& actual) {
  return Oracle(recipe, placement, actual).build();
}

}  // namespace snugbatch::test

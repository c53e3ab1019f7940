#include "support/varied_recipe.hpp"

#include <algorithm>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "support/random_recipe.hpp"

namespace snugbatch::test {
namespace {

class Variation {
 public:
  Variation(Recipe recipe, std::uint64_t seed) : random_(~seed), recipe_(std::move(recipe)) {
    recipe_.table.reserve(64);  // The sequences point into it.
    sequences_ = sequences_of(recipe_);
  }

  Recipe vary() && {
    if (count() == 0 || random_.chance(0.2)) return std::move(recipe_);
    if (auto* causal = std::get_if<CausalLM>(&recipe_.collate.objective)) declare_masks(*causal);
    if (std::holds_alternative<std::monostate>(recipe_.collate.objective)) vary_labels();
    if (random_.chance(0.3)) change_ignore_index();
    if (random_.chance(0.4)) add_positions();
    if (random_.chance(0.5)) pad();
    if (random_.chance(0.1)) recipe_.collate.padding_side = Side::left;
    recipe_.collate.attend_fillers = random_.chance(0.4);
    recipe_.plan.same_every_epoch = random_.chance(0.1);
    return std::move(recipe_);
  }

 private:
  [[nodiscard]] Int count() const { return recipe_.table.front().examples(); }

  const Sequence& any_sequence() { return sequences_[random_.between(0, std::ssize(sequences_) - 1)]; }

  TableColumn& add_ragged(const Sequence& sequence, const std::string& name, Int low, Int high) {
    TableColumn& column =
        recipe_.table.emplace_back(tokens(sequence.column->lengths(), sequence.prefix + name));
    for (Int& value : column.data.values) value = random_.between(low, high);
    return column;
  }

  void declare_masks(CausalLM& causal) {
    const bool declares = random_.chance(0.6);
    for (TableColumn& column : recipe_.table) {
      if (declares && column.name.ends_with("completion")) column.role = Role::loss_mask;
      if (declares && column.name.ends_with("prompt")) column.role = Role::prompt_length;
    }
    if (declares && random_.chance(0.8)) causal = {.shift = causal.shift};
    for (Int more = random_.pick<Int>({0, 0, 1, 2}); more > 0; --more) {
      TableColumn& mask = add_ragged(any_sequence(), "turns" + std::to_string(more), 0, 1);
      mask.data.dtype = random_.pick({c10::kBool, c10::kLong});
      mask.role = Role::loss_mask;
    }
  }

  void vary_labels() {
    if (random_.chance(0.4)) add_ragged(any_sequence(), "tags", 0, 9).role = Role::labels;
    for (TableColumn& column : recipe_.table) {
      if (column.name != "label" && column.name != "labels" && column.role != Role::labels) continue;
      const double ignored = random_.pick({0.0, 0.3});
      for (Int& value : column.data.values) value = random_.chance(ignored) ? kIgnore : value;
    }
  }

  // Some stored labels get the new index, and the others keep -100.
  void change_ignore_index() {
    const double changed = random_.pick({0.0, 0.5, 1.0});
    for (TableColumn& column : recipe_.table) {
      if (column.name != "label" && column.name != "labels" && column.role != Role::labels) continue;
      recipe_.collate.pad_values[column.name] = -1;
      for (Int& value : column.data.values) value = value == kIgnore && random_.chance(changed) ? -1 : value;
    }
    const Objective& objective = recipe_.collate.objective;
    const bool makes_labels =
        std::holds_alternative<CausalLM>(objective) || std::holds_alternative<MaskedLM>(objective);
    if (makes_labels && sequences_.front().prefix.empty()) recipe_.collate.pad_values["labels"] = -1;
  }

  // From "no token" to beyond the example.
  void add_positions() {
    const Sequence& sequence = any_sequence();
    const bool per_token = random_.chance(0.3);
    const Int each = random_.pick<Int>({1, 1, 2});
    TableColumn& column = add_ragged(sequence, "answers", 0, 0);
    column.role = Role::position;
    column.data.values.clear();
    for (const Int length : sequence.column->lengths()) {
      for (Int i = 0; i < (per_token ? length : each); ++i)
        column.data.values.push_back(random_.between(-1, length + 1));
    }
    if (per_token) return;
    column.offsets.clear();
    column.data.shape = each == 1 ? Ints{count()} : Ints{count(), each};
  }

  void pad() {
    // A mask of zeros alone is refused.
    if (std::ranges::any_of(sequences_,
                            [](const Sequence& each) { return each.column->data.values.empty(); }))
      return;
    for (std::size_t index = 0; index < sequences_.size(); ++index) {
      const Sequence& sequence = sequences_[index];
      const bool is_target = sequence.name == "labels";
      const bool has_mask = !is_target || random_.chance(0.5);
      if (has_mask) {
        TableColumn& mask = add_ragged(sequence, "attention_mask", 1, 1);
        mask.data.dtype = random_.pick({c10::kBool, c10::kLong, c10::kFloat});
        std::ranges::fill(mask.data.values, encode(mask.data.dtype, 1));
      }
      const auto [before, after] = draw_padding(sequence.column->lengths());
      for (TableColumn& column : recipe_.table) {
        if (!column.is_ragged() && column.role != Role::position) continue;
        if (sequence_of(sequences_, column.name) != index) continue;
        column.pad_before = before;
        column.pad_after = after;
        const bool is_labels = column.name == sequence.prefix + "labels" || column.role == Role::labels;
        if (is_labels || column.name == "labels")
          column.pad_value = has_mask && random_.chance(0.5) ? 1 : kIgnore;
        if (!has_mask && &column == sequence.column) label_both_ends(column);
      }
    }
  }

  // To one width on either side, or by any amount on both. There is always some.
  std::pair<Ints, Ints> draw_padding(const Ints& lengths) {
    const Int width = largest(lengths) + 1;
    const Int style = random_.between(0, 2);
    Ints before;
    Ints after;
    for (const Int length : lengths) {
      const Int room = style == 2 ? random_.between(before.empty() ? 1 : 0, 5) : width - length;
      // An example without tokens has no padding that could be told to come before them.
      before.push_back(style == 0 || length == 0 ? 0 : random_.between(style == 1 ? room : 0, room));
      after.push_back(room - before.back());
    }
    return {before, after};
  }

  Random random_;
  Recipe recipe_;
  std::vector<Sequence> sequences_;
};

}  // namespace

void label_both_ends(TableColumn& target) {
  for (Int example = 0; example < target.examples(); ++example) {
    if (target.length(example) == 0) continue;
    target.data.values[target.offsets[example]] = 7;
    target.data.values[target.offsets[example + 1] - 1] = 8;
  }
}

Recipe varied_recipe(std::uint64_t seed, Int scale) {
  return Variation(random_recipe(seed, scale), seed).vary();
}

}  // namespace snugbatch::test

#include "corpus/roles.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "common/errors.hpp"
#include "common/fill.hpp"

namespace snugbatch::detail {
namespace {

constexpr std::array<std::string_view, 7> kRoleNames = {
    "sequence", "labels", "loss_mask", "prompt_length", "position", "per_token", "per_example"};

// The prefix that a sequence has beside others. Its columns may keep it when those are left out.
std::string own_prefix(const ColumnData& sequence) {
  const std::string& name = sequence.name;
  return name.ends_with(kIds) ? name.substr(0, name.size() - kIds.size()) : name + "_";
}

Role usual_role(const CorpusData& corpus, const ColumnData& column) {
  const auto labels_its_tokens = [&](const ColumnData& each) {
    return is_sequence(each) &&
           (column.name == prefix_of(corpus, each) + "labels" || column.name == own_prefix(each) + "labels");
  };
  const auto has_no_prefix = [&](const ColumnData& each) {
    return is_sequence(each) && prefix_of(corpus, each).empty();
  };
  if (column.name.ends_with(kIds)) return Role::sequence;
  if (name_in_batch(column) == "labels") return Role::labels;
  if (column.ragged) {
    const bool labels = names_labels(column.name) && std::ranges::any_of(corpus.columns, labels_its_tokens);
    return labels ? Role::labels : Role::per_token;
  }
  const bool is_answer = column.name == "start_positions" || column.name == "end_positions";
  const auto sequences = std::ranges::count_if(corpus.columns, is_sequence<ColumnData>);
  return is_answer && is_integer(column.dtype()) &&
                 (sequences == 1 || std::ranges::any_of(corpus.columns, has_no_prefix))
             ? Role::position
             : Role::per_example;
}

// What the column must be, if it is not. Empty if it suits its role.
std::string_view unmet_need(const ColumnData& column, Role role) {
  const bool integers = is_integer(column.dtype());
  if (is_named_as_ids(column) && (!column.ragged || has_frames(column)))
    return "ragged integers that are not negative";
  if (role == Role::sequence && !column.ragged) return "a list of tokens or frames for each example";
  const bool has_vectors = column.ragged && !column.trailing_shape.empty();
  if (has_vectors && (role == Role::labels || role == Role::position)) return "one value for each token";
  if (role == Role::loss_mask && (!column.ragged || has_vectors || column.dtype() > DType::int64))
    return "integers or booleans, one for each token";
  if (role == Role::prompt_length &&
      (column.ragged || !column.trailing_shape.empty() || !integers || column.least < 0))
    return "one integer for each example, and not negative";
  if (role == Role::position && !integers) return "integers";
  if (role == Role::per_token && !column.ragged) return "a list for each example";
  return {};
}

std::string_view remedy(const ColumnData& column, Role role) {
  if (column.ragged && !column.trailing_shape.empty())
    return "; to pass it on, give it another name and no role";
  return role == Role::loss_mask && column.ragged ? "; convert it to booleans" : "";
}

}  // namespace

void declare_audio(CorpusData& corpus, bool also_padded) {
  for (ColumnData& column : corpus.columns) {
    if (std::exchange(column.role_is_inferred, false)) column.declared.reset();
  }
  const auto feeds_encoder = [](const ColumnData& each) {
    return is_sequence(each) && !each.name.starts_with(kDecoderPrefix);
  };
  const bool owns_mask = also_padded && std::ranges::none_of(corpus.columns, feeds_encoder);
  const ColumnData* mask = owns_mask ? corpus.find("attention_mask") : nullptr;
  for (ColumnData& column : corpus.columns) {
    if (column.declared || !names_audio(column.name)) continue;
    const auto has_its_lengths = [&](const ColumnData& each) {
      return is_sequence(each) && each.offsets.data == column.offsets.data;
    };
    const bool is_padded = mask != nullptr && !column.trailing_shape.empty() &&
                           mask->count == corpus.size * column.trailing_shape.front();
    column.role_is_inferred =
        column.ragged ? std::ranges::none_of(corpus.columns, has_its_lengths) : is_padded;
    if (column.role_is_inferred) column.declared = Role::sequence;
  }
}

std::string_view name_of(Role role) { return kRoleNames[static_cast<std::size_t>(role)]; }

Role role_named(std::string_view name, std::string_view where) {
  const auto* found = std::ranges::find(kRoleNames, name);
  if (found != kRoleNames.end()) return static_cast<Role>(found - kRoleNames.begin());
  std::string names;
  for (const std::string_view each : kRoleNames) names.append(names.empty() ? "" : ", ").append(each);
  refuse(where, " has the role '", name.substr(0, 100), "', but a role is one of ", names);
}

std::optional<Role> role_suggested_by(std::string_view name) {
  const auto is = [&](std::string_view word) { return name == word || name.ends_with(text("_", word)); };
  if (is("prompt_length")) return Role::prompt_length;
  if (is("loss_mask") || is("assistant_masks") || is("completion_mask")) return Role::loss_mask;
  return std::nullopt;
}

std::optional<Role> suggested_role(const ColumnData& column) {
  if (column.declared) return std::nullopt;
  // These two of reinforcement learning get a warning, but the Trainer does not apply them.
  return column.name == "response_mask" || column.name == "action_mask" ? Role::loss_mask
                                                                        : role_suggested_by(column.name);
}

std::string prefix_of(const CorpusData& corpus, const ColumnData& sequence) {
  const bool alone =
      !sequence.name.ends_with(kIds) && std::ranges::count_if(corpus.columns, is_sequence<ColumnData>) == 1;
  return alone ? "" : own_prefix(sequence);
}

std::string mask_name_of(const ColumnData& column) { return own_prefix(column) + "attention_mask"; }

const ColumnData* mask_of(const CorpusData& corpus, const ColumnData& column) {
  if (const ColumnData* own = corpus.find(mask_name_of(column))) return own;
  return corpus.find(
      text(is_sequence(column) ? prefix_of(corpus, column) : kDecoderPrefix, "attention_mask"));
}

bool marks_padding(const ColumnData* mask) {
  if (mask == nullptr || mask->count == 0) return false;
  return mask->least != mask->greatest || mask->least != bits_of(1, mask->dtype(), "a mask");
}

const ColumnData* padding_mask_of(const CorpusData& corpus, const ColumnData& column) {
  const ColumnData* mask =
      is_sequence(column) || is_labels(corpus, column) ? mask_of(corpus, column) : nullptr;
  if (mask == nullptr || !marks_padding(mask) ||
      mask->count != (column.ragged ? column.entries() : column.count))
    return nullptr;
  return mask->least == 0 ? mask : nullptr;
}

Role role_of(const CorpusData& corpus, const ColumnData& column) {
  return column.declared ? *column.declared : usual_role(corpus, column);
}

bool is_labels(const CorpusData& corpus, const ColumnData& column) {
  const bool only_shaped = column.declared == Role::per_token || column.declared == Role::per_example;
  return (only_shaped ? usual_role(corpus, column) : role_of(corpus, column)) == Role::labels;
}

void check_roles(const CorpusData& corpus) {
  for (const ColumnData& column : corpus.columns) {
    const Role role = role_of(corpus, column);
    const std::string_view need = unmet_need(column, role);
    if (need.empty()) continue;
    if (is_named_as_ids(column)) refuse("'", column.name, "' names token ids, which must be ", need);
    refuse("'", column.name, "' has the role ", name_of(role), ", so it must be ", need, ", but it is ",
           describe_kind(column), is_integer(column.dtype()) ? text(" from ", column.least) : "",
           remedy(column, role));
  }
}

Roles CorpusData::roles() const {
  Roles all;
  for (const ColumnData& column : columns) all[column.name] = role_of(*this, column);
  return all;
}

}  // namespace snugbatch::detail

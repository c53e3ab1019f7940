// States of version 2. An input is a recipe, a run that changes its weights and sizes, and then damage to the
// state that this run saves.
#include <array>
#include <cmath>
#include <string>

#include "fuzz/harness.hpp"
#include "fuzz/recipes.hpp"

namespace snugbatch::detail {
namespace {

// Null if the recipe is refused.
std::unique_ptr<Batcher> make_loader(const Recipe& recipe) {
  static HostRuntime runtime(1);
  static const CorpusData corpus = with_sources(corpus_of(14, 200, runtime), {{"a", 3}, {"b", 11}});
  std::unique_ptr<Batcher> loader;
  is_refused([&] {
    loader = std::make_unique<Batcher>(corpus, recipe.plan, recipe.collate, Device{}, recipe.stream_bytes,
                                       host_runtimes());
  });
  return loader;
}

// Adds the first entry, if there is none.
template <class List>
auto& take_entry(List& list, std::string_view& input) {
  if (list.empty()) list.resize(1);
  return list[take_byte(input) % list.size()];
}

template <class List>
void change_size(List& list, std::string_view& input) {
  const auto copy = take_entry(list, input);
  list.resize(take_byte(input) % 8, copy);
}

void damage_sizes(std::map<std::string, std::string>& sizes, std::string_view& input) {
  constexpr std::array kNames = {"batch_size",         "max_tokens",
                                 "max_length",         "max_length of input_ids",
                                 "max_length of none", "max_tokens of input_ids",
                                 "quadratic_length",   "batch_size_multiple_of",
                                 "bucket_batch_sizes", "buckets"};
  const std::string name = kNames[take_byte(input) % kNames.size()];
  const std::uint8_t kind = take_byte(input) % 4;
  if (kind == 0) sizes[name] = std::to_string(take_number(input));
  if (kind == 1) sizes[name] += " " + std::to_string(take_number(input));
  if (kind == 2) sizes[name] = input.substr(0, take_byte(input) % 24);
  if (kind == 3) sizes.erase(name);
}

void damage_progress(std::vector<LoaderState::Stretch>& progress, std::string_view& input) {
  LoaderState::Stretch& stretch = take_entry(progress, input);
  const std::array fields = {&stretch.world_size, &stretch.accumulation, &stretch.batches};
  const std::uint8_t field = take_byte(input) % 4;
  if (field == 3) {
    change_size(progress, input);
  } else {
    *fields[field] = take_number(input);
  }
}

double take_weight(std::string_view& input) {
  using Limits = std::numeric_limits<double>;
  constexpr std::array kOdd = {Limits::quiet_NaN(), Limits::infinity(), Limits::max(), Limits::denorm_min(),
                               -0.0};
  const std::uint8_t kind = take_byte(input) % 16;
  return kind < kOdd.size() ? kOdd[kind] : static_cast<double>(take_number(input));
}

void damage(LoaderState& state, std::string_view& input) {
  const std::uint8_t kind = take_byte(input) % 12;
  if (kind == 0) state.epoch = take_number(input);
  if (kind == 1) damage_progress(state.progress, input);
  if (kind == 2) damage_sizes(state.fingerprint, input);
  if (kind == 3) change_size(state.resizes, input);
  if (kind == 4) damage_sizes(take_entry(state.resizes, input).sizes, input);
  if (kind == 5) damage_progress(take_entry(state.resizes, input).progress, input);
  if (kind == 6) change_size(state.weights, input);
  if (kind == 7) take_entry(state.weights, input).epoch = take_number(input);
  if (kind == 8) change_size(take_entry(state.weights, input).weights, input);
  if (kind == 9) take_entry(take_entry(state.weights, input).weights, input) = take_weight(input);
  if (kind == 10) change_size(state.walk, input);
  if (kind == 11) take_entry(state.walk, input) = take_number(input);
}

// Takes a byte for the run, and one for each resize in it. Leaves the last sizes in `recipe`.
std::unique_ptr<Batcher> run_and_resize(Recipe& recipe, std::string_view& input) {
  const std::uint8_t run = take_byte(input);
  if (run % 2 == 1) recipe.plan.weights = {{"a", 2}, {"b", 1}};
  auto loader = make_loader(recipe);
  if (!loader) return nullptr;
  if (run % 4 == 3) loader->set_weights({{"a", run / 128}, {"b", 3}}, 1);
  loader->set_epoch(run / 4 % 3);
  take_batches(*loader, 1);
  for (int resizes = run / 12 % 3; resizes > 0; --resizes) {
    const LoaderState state = loader->state();
    take_sizes(recipe.plan, input);
    recipe.plan.world_size = resizes;
    loader = make_loader(recipe);
    if (!loader || is_refused([&] { loader->load(state, {.resize = true}); })) return nullptr;
    take_batches(*loader, 1);
  }
  return loader;
}

}  // namespace

void try_input(std::string_view input) {
  Recipe recipe = take_recipe(input);
  const auto saver = run_and_resize(recipe, input);
  if (!saver) return;
  const LoaderState saved = saver->state();
  const auto loader = make_loader(recipe);
  loader->load(saved);
  require(loader->state() == saved, "the loaded state is saved differently");

  const ResumeOptions resume{.resize = take_byte(input) % 2 == 1};
  LoaderState state = saved;
  for (int i = 0; i < 4 && !input.empty(); ++i) damage(state, input);
  if (is_refused([&] { loader->load(state, resume); })) {
    require(loader->state() == saved, "a refused state moved the loader");
    saver->load(saved);
    require(take_batches(*loader) == take_batches(*saver), "a refused state changed the batches");
    return;
  }
  std::ignore = loader->report();
  std::ignore = loader->describe_rank();
  const Int promised = loader->next_pass_size();
  require(std::ssize(take_batches(*loader)) == promised, "the pass has another size than it should");
  const bool refused = is_refused([&] { take_batches(*loader); });
  require(!refused || loader->epoch() == std::numeric_limits<Int>::max(), "the next epoch was refused");
}

}  // namespace snugbatch::detail

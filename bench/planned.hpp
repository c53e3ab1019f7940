#pragma once

#include "backend.hpp"
#include "loader/epoch.hpp"

namespace snugbatch::bench {

/// A loader's first epoch, taken apart so that a benchmark can run one stage alone.
struct Planned {
  Planned(detail::CorpusData data, const PlanOptions& plan, const CollateOptions& collate,
          detail::Runtime& runtime)
      : corpus(std::move(data)),
        recipe(detail::make_recipe(corpus, plan, collate, runtime)),
        blueprint(detail::backend_for(runtime).set_up(recipe, plan, /*streamed=*/false, runtime)),
        epoch(blueprint, 0, {}, runtime) {
    recipe.task.last_position = static_cast<detail::i32>(blueprint.longest_position);
    epoch.aim(recipe.task);
  }
  Planned(const Planned&) = delete;
  Planned(Planned&&) = delete;
  Planned& operator=(const Planned&) = delete;
  Planned& operator=(Planned&&) = delete;
  ~Planned() = default;

  detail::CorpusData corpus;
  detail::Recipe recipe;
  detail::Blueprint blueprint;
  detail::Epoch epoch;
};

}  // namespace snugbatch::bench

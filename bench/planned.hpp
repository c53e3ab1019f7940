#pragma once

#include "loader/epoch.hpp"

namespace snugbatch::bench {

/// A loader's first epoch, taken apart so that a benchmark can run one stage alone.
struct Planned {
  Planned(const detail::CorpusData& corpus, const PlanOptions& plan, const CollateOptions& collate,
          detail::Runtime& runtime)
      : collator(detail::backend_for(runtime).make_collator(runtime, corpus, plan, collate,
                                                            detail::choice_of(collate.objective),
                                                            /*streamed=*/false)),
        planner(
            detail::backend_for(runtime).make_planner(runtime, collator, detail::resolve_options(plan), {})),
        epoch({std::make_shared<detail::Planner>(planner),
               detail::backend_for(runtime).draw_plan(
                   runtime, planner, 0, detail::deals_by_cost(planner.setup.options, plan.world_size), {})},
              {}, runtime) {}
  Planned(const Planned&) = delete;
  Planned& operator=(const Planned&) = delete;

  detail::Collator collator;
  detail::Planner planner;
  detail::Epoch epoch;
};

}  // namespace snugbatch::bench

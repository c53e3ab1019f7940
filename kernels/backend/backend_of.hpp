#pragma once

#include "backend/backend.hpp"
#include "corpus/concat.hpp"
#include "corpus/copy.hpp"

namespace snugbatch::detail {

template <class Exec, class Result, class... Arguments>
auto on_runtime(Result (*step)(Exec&, Arguments...)) {
  return [step](Runtime& runtime, Arguments... arguments) {
    Exec exec(runtime);
    return step(exec, std::forward<Arguments>(arguments)...);
  };
}

template <Executor Exec>
Backend backend_of() {
  return {.allocate = [](Runtime& runtime, std::size_t bytes,
                         std::string_view purpose) { return Exec(runtime).allocate(bytes, purpose); },
          .send = [](Runtime& runtime, const void* from,
                     std::size_t bytes) { return Exec(runtime).send(from, bytes); },
          .fetch = [](Runtime& runtime, const Buffer& buffer) { return Exec(runtime).fetch(buffer); },
          .is_capturing = [](Runtime& runtime) { return Exec(runtime).is_capturing(); },
          .ingest_corpus = on_runtime(ingest_corpus<Exec>),
          .ingest_lengths = on_runtime(ingest_lengths<Exec>),
          .join_as_shards = on_runtime(join_as_shards<Exec>),
          .merge_shards = on_runtime(merge_shards<Exec>),
          .upload_corpus = on_runtime(upload_corpus<Exec>),
          .download_corpus = on_runtime(download_corpus<Exec>),
          .declare_roles = on_runtime(declare_roles<Exec>),
          .list_lengths = on_runtime(list_lengths<Exec>),
          .make_collator = on_runtime(make_collator<Exec>),
          .arrange_chosen_rows = on_runtime(arrange_chosen_rows<Exec>),
          .collate = on_runtime(collate<Exec>),
          .write_segment_mask = on_runtime(write_segment_mask<Exec>),
          .write_block_mask = on_runtime(write_block_mask<Exec>),
          .count_example_labels = on_runtime(count_example_labels<Exec>),
          .make_planner = on_runtime(make_planner<Exec>),
          .draw_plan = on_runtime(draw_plan<Exec>),
          .measure_plan = on_runtime(measure_plan<Exec>),
          .count_plan_positions = on_runtime(count_plan_positions<Exec>),
          .measure_parts = on_runtime(measure_parts<Exec>),
          .list_example_ids = on_runtime(list_example_ids<Exec>),
          .outline_step = on_runtime(outline_step<Exec>),
          .survey_step = on_runtime(survey_step<Exec>),
          .warn_of_stray_columns = on_runtime(warn_of_stray_columns<Exec>),
          .run_moves = on_runtime(+[](Exec& exec, const MoveTask& task) { run_moves(exec, task); }),
          .run_unpad = on_runtime(+[](Exec& exec, const UnpadTask& task) { run_unpad(exec, task); })};
}

}  // namespace snugbatch::detail

add_executable(snugbatch_tests
  support/backend.cpp
  support/context.cpp
  support/feature_recipe.cpp
  support/files.cpp
  support/host_batch.cpp
  support/invariants.cpp
  support/invariants_test.cpp
  support/oracle.cpp
  support/placement.cpp
  support/random_recipe.cpp
  support/recipe.cpp
  support/refusals.cpp
  support/table.cpp
  support/tensors.cpp
  support/varied_recipe.cpp
  collate/block_mask_test.cpp
  collate/golden_test.cpp
  collate/label_test.cpp
  collate/layout_test.cpp
  collate/masked_lm_test.cpp
  corpus/bad_column_test.cpp
  corpus/concat_test.cpp
  corpus/corpus_test.cpp
  corpus/padded_test.cpp
  corpus/role_test.cpp
  files/cached_offsets_test.cpp
  files/npy_test.cpp
  files/rewritten_test.cpp
  files/token_file_test.cpp
  files/writing_test.cpp
  micro/balance_test.cpp
  micro/property_test.cpp
  micro/use_test.cpp
  micro/way_back_test.cpp
  pieces/draws_test.cpp
  pieces/frames_test.cpp
  pieces/parts_test.cpp
  pieces/refusal_test.cpp
  plan/bucket_test.cpp
  plan/budget_test.cpp
  plan/concatenated_test.cpp
  plan/efficiency_test.cpp
  plan/options_test.cpp
  plan/order_test.cpp
  plan/packing_test.cpp
  plan/pinned_jobs_test.cpp
  plan/pinned_test.cpp
  plan/property_test.cpp
  plan/size_test.cpp
  runs/buffer_test.cpp
  runs/check_ranks_test.cpp
  runs/checkpoint_test.cpp
  runs/crossing_test.cpp
  runs/fault_test.cpp
  runs/heap_fault_test.cpp
  runs/jobs.cpp
  runs/long_context_test.cpp
  runs/mix_test.cpp
  runs/mix_weights_test.cpp
  runs/place_test.cpp
  runs/rank_test.cpp
  runs/resize_test.cpp
  runs/resume_test.cpp
  runs/scale_test.cpp
  runs/stored_test.cpp
  runs/streaming_test.cpp
  runs/training.cpp
  runs/training_test.cpp
  torch/batch_test.cpp
  torch/data_loader_test.cpp
  torch/device_test.cpp
  torch/loader_test.cpp
  torch/stages_test.cpp
  torch/stream_test.cpp)
target_include_directories(snugbatch_tests PRIVATE .)
target_link_libraries(snugbatch_tests PRIVATE snugbatch::torch GTest::gtest GTest::gtest_main)
target_compile_definitions(snugbatch_tests PRIVATE
  SNUGBATCH_TEST_CUDA=$<BOOL:${SNUGBATCH_WITH_CUDA}>
  SNUGBATCH_STORED="${CMAKE_CURRENT_SOURCE_DIR}/stored"
  SNUGBATCH_FLATTEN_JSON="${CMAKE_CURRENT_SOURCE_DIR}/support/flatten_json.py")
# Test bodies compile much faster at -O1, and the oracle is fast enough there.
target_compile_options(snugbatch_tests PRIVATE $<$<NOT:$<CONFIG:Debug>>:-O1>)
target_precompile_headers(snugbatch_tests PRIVATE <ATen/core/Tensor.h> <gtest/gtest.h> <filesystem> <random>)
snugbatch_warnings(snugbatch_tests)

if(SNUGBATCH_WITH_CUDA)
  target_sources(snugbatch_tests PRIVATE torch/launch_test.cpp)
  target_link_libraries(snugbatch_tests PRIVATE snugbatch_cudart)
endif()

# A few entries rather than one for each case, since every process has to load Torch.
function(snugbatch_add_test name filter)
  add_test(NAME ${name} COMMAND snugbatch_tests --gtest_filter=${filter})
endfunction()

snugbatch_add_test(cpu "-*cuda*:*Large*")
snugbatch_add_test(cpu_large "*Large*-*cuda*")
snugbatch_add_test(cuda "*cuda*-*Large*")
snugbatch_add_test(cuda_large "*Large*cuda*")
set_tests_properties(cuda cuda_large PROPERTIES SKIP_REGULAR_EXPRESSION "no usable GPU")

add_subdirectory(docs)
add_subdirectory(model)
